//! Wrong credentials: what the log, the probe, a call and `postern check` say, and that fixing a file is enough.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use super::site::Site;
use crate::consuming::calls::{Api, Group};
use crate::consuming::scene::dealt;
use crate::consuming::state_topic::{RECORDS, fail_half, troubled};
use crate::security::relay::Relay;
use crate::security::{AWS, Secrets, assert_says, check};
use crate::support::*;

pub async fn all(site: &Site) {
    tokio::join!(password(site), authority(site), host_name(site), client_certificate(site));
    tokio::join!(oidc(site), extensions_and_msk(site), acls(site), no_state_topic(site), redrive_without_rights(site));
}

/// Returns the gateway, for the test to put right.
async fn refused(brokers: &str, auth: &str, said: &[&str]) -> Gateway {
    let config = format!("[kafka_auth]\n{auth}");
    let builder = AWS.iter().fold(Gateway::builder(), |builder, (name, value)| builder.env(name, *value));
    let gateway = builder.brokers(brokers).config(&config).start_unready().await;
    assert_says(gateway.logged("KAFKA_AUTHENTICATION").await, said);
    for answer in [gateway.ops("/readyz").await, gateway.post("/v1/topics/ok/records", json!({"value": 1})).await] {
        assert_says(answer.problem(503, "KAFKA_AUTHENTICATION").to_string(), said);
    }
    let (code, printed) = check(&config, &["--brokers", brokers]).await;
    assert_says(&printed, &[said, &["FAIL  brokers"]].concat());
    assert_eq!(code, 1);
    assert_says(gateway.log(), &[]);
    gateway
}

fn trust(site: &Site) -> String {
    format!("ca_file = {:?}", site.authority.certificate())
}

async fn password(site: &Site) {
    let secrets = Secrets::new();
    for (mechanism, user, right) in [("plain", "plain", "hunter2"), ("scram-sha-512", "scram", "hunter2-new")] {
        let file = secrets.put("password", "hunter2-wrong");
        let auth = format!("{}\nmechanism = '{mechanism}'\nusername = '{user}'\npassword_file = {file:?}", trust(site));
        let gateway = refused(&site.address("SASL"), &auth, &["check the username and password"]).await;
        secrets.put("password", right);
        gateway.ready().await;
    }
}

async fn authority(site: &Site) {
    let (secrets, said) = (Secrets::new(), ["not from a trusted CA", "kafka_auth.ca_file"]);
    refused(&site.address("TLS"), "tls = true", &said).await;
    let file = secrets.copy("ca.crt", &Authority::generate().certificate());
    let gateway = refused(&site.address("TLS"), &format!("ca_file = {file:?}"), &said).await;
    secrets.copy("ca.crt", &site.authority.certificate());
    gateway.ready().await;
}

async fn host_name(site: &Site) {
    let alias = Relay::on("127.0.0.2").await;
    alias.target.set(site.address("TLS")).unwrap();
    refused(&alias.address, &trust(site), &["another host name"]).await;
}

async fn client_certificate(site: &Site) {
    let (stranger, said) = (Authority::generate(), ["refused the client certificate", "kafka_auth.certificate_file"]);
    refused(&site.address("MUTUAL"), &trust(site), &said).await;
    let Identity { certificate, key } = stranger.issue("after");
    let auth = format!("{}\ncertificate_file = {certificate:?}\nkey_file = {key:?}", trust(site));
    refused(&site.address("MUTUAL"), &auth, &said).await;
}

async fn oidc(site: &Site) {
    let (secrets, right) = (Secrets::new(), site.issuer.secret.lock().clone());
    let file = secrets.put("secret", "hunter2-wrong");
    let auth =
        |audience| site.oidc(&format!("{}\nclient_secret_file = {file:?}\naudience = '{audience}'", trust(site)));
    let gateway = refused(&site.address("SASL"), &auth("kafka"), &["401", "invalid_client", "client_secret"]).await;
    secrets.put("secret", right);
    gateway.ready().await;
    refused(&site.address("SASL"), &auth("another"), &["refuses the token", "audience"]).await;
}

/// This broker makes nothing of either, so the witness is what was sent to it.
async fn extensions_and_msk(site: &Site) {
    let relay = Relay::on("127.0.0.1").await;
    relay.target.set(site.address("CLEAR")).unwrap();
    let more = format!("tls = false\naudience = 'kafka'\nclient_secret = '{}'", site.issuer.secret.lock());
    let config = format!("[kafka_auth]\n{}\nextensions = {{ logicalCluster = 'lkc-1' }}", site.oidc(&more));
    drop(Gateway::builder().brokers(&relay.address).config(config).start().await);
    assert!(relay.heard().contains("\x01logicalCluster=lkc-1\x01"));

    let auth = "tls = false\nmechanism = 'aws-msk-iam'\nregion = 'eu-west-1'";
    refused(&relay.address, auth, &["kafka-cluster:Connect"]).await;
    let heard = relay.heard();
    let token = heard.split('\x01').filter_map(|field| field.strip_prefix("auth=Bearer ")).find(|it| !it.contains('.'));
    let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token.unwrap()).unwrap()).unwrap();
    assert_says(url, &["https://kafka.eu-west-1.amazonaws.com/?Action=", "X-Amz-Credential=AKIDEXAMPLE%2F"]);
}

async fn acls(site: &Site) {
    let _topics = tokio::join!(site.cluster.topic_named("ro.in", 1, &[]), site.cluster.topic_named("ro.dead", 1, &[]));
    let config = format!(
        "[kafka_auth]\n{}\nmechanism = 'plain'\nusername = 'plain'\npassword = 'hunter2'\n\
         [groups.ok]\ntopics = ['ro.in']\ndead_letter_topic = 'ro.dead'\n[groups.other]\ntopics = ['hidden']",
        trust(site)
    );
    let (code, printed) = check(&config, &["--brokers", &site.address("SASL")]).await;
    let good = ["ok    topic ro.in: 1 partitions, Read allowed, Write denied", "ok    group ok"];
    assert_says(&printed, &good);
    assert_says(&printed, &["FAIL  topic ro.dead", "lacks the Write ACL", "FAIL  topic hidden", "FAIL  group other"]);
    assert_eq!(code, 1);

    let gateway = Gateway::builder().brokers(site.address("SASL")).config(config).start().await;
    let refusal = gateway.post("/v1/topics", json!({"name": "ro.new"})).await.problem(403, "KAFKA_DENIED");
    assert_says(refusal.to_string(), &["ro.new", "Create ACL"]);
    gateway.post("/v1/topics", json!({"name": "ok.new"})).await.ok();

    let (code, printed) = check("", &["--brokers", &site.address("SASL")]).await;
    assert_says(&printed, &["FAIL  brokers", "tls and mechanism are what its listener expects"]);
    assert_eq!(code, 1);
}

async fn no_state_topic(site: &Site) {
    let (name, said) = ("ok-state", ["__postern.ok-state", "ACLs Create, Read and Write"]);
    let topic = site.cluster.topic_named("ok-state.in", 1, &[]).await;
    let config = format!(
        "[kafka_auth]\n{}\nmechanism = 'plain'\nusername = 'plain'\npassword = 'hunter2'\n\
         [groups.{name}]\ntopics = ['{topic}']\nlease = '10m'\nidle_timeout = '10m'",
        trust(site)
    );
    let (code, printed) = check(&config, &["--brokers", &site.address("SASL")]).await;
    assert_says(&printed, &[&["warn  state of group ok-state"], &said[..]].concat());
    assert_eq!(code, 0);

    topic.produce(dealt(0..RECORDS, 1)).await;
    let gateway = Gateway::builder().brokers(site.address("SASL")).config(config).start().await;
    let group = Group { client: gateway.client(), name: name.into(), api: Api::Rest };
    group.settle(json!({"ack": fail_half(&group, RECORDS).await})).await;
    troubled(&group, &said).await;
    let has_snapshot = async || {
        let commit = topic.commits(name).await.remove(0);
        commit.filter(Commit::has_acks).map(|commit| commit.has(Section::Pointer))
    };
    eventually("a commit within its metadata", async || has_snapshot().await == Some(false)).await;

    let refusal = gateway.post(&format!("/v1/groups/{name}/pause"), json!({"scope": "group"})).await;
    assert_says(refusal.problem(403, "KAFKA_DENIED").to_string(), &said);

    let grant = "--add --allow-principal User:plain --operation Create --operation Read --operation Write --topic";
    site.cluster.java().tool("AclCommand", &grant.split(' ').chain([said[0]]).collect::<Vec<_>>()).await;
    eventually("a snapshot", async || has_snapshot().await == Some(true)).await;
    eventually("the trouble to end", async || group.describe().await["trouble"].is_null()).await;
}

/// With the ACLs that 0.1.0 needed: none on the state topic, and none on a transactional id.
async fn redrive_without_rights(site: &Site) {
    let name = unique("ok");
    let topic = async |suffix| site.cluster.topic_named(&format!("{name}.{suffix}"), 1, &[]).await;
    let (topic, dead) = tokio::join!(topic("in"), topic("dead"));
    let config = format!(
        "[kafka_auth]\n{}\nmechanism = 'plain'\nusername = 'plain'\npassword = 'hunter2'\n\
         [groups.{name}]\ntopics = ['{topic}']\ndead_letter_topic = '{dead}'",
        trust(site)
    );
    let gateway = Gateway::builder().brokers(site.address("SASL")).config(config).start().await;
    let group = Group { client: gateway.client(), name, api: Api::Rest };
    topic.produce(dealt(0..1, 1)).await;
    group.settle(json!({"reject": [{"receipt": group.next().await["receipt"]}]})).await;
    dead.read_at_least(1).await;
    assert_eq!(group.call("redrive", json!({})).await, json!({"redriven": 1, "copied": true}));
    assert_says(gateway.logged("redriving by copies").await, &["__postern.", "ACLs"]);
    gateway.logged("redriving without a transaction").await;
    assert_eq!(group.next().await["offset"], 1);
}
