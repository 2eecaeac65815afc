//! Settings that are refused, and those that the guides give.

use super::{Secrets, assert_says, check};
use crate::support::*;

async fn offline(config: &str) -> (i32, String) {
    check(config, &["--offline", "--brokers", "127.0.0.1:1"]).await
}

#[tokio::test]
async fn unsafe_or_contradictory_settings_are_refused_by_name() {
    let secrets = Secrets::new();
    let (app, short) = (secrets.caller("app", ""), secrets.put("short", "hunter2"));
    let oidc = "[kafka_auth]\nmechanism = 'oidc'\nclient_id = 'a'\nclient_secret = 'hunter2'";
    for (config, said) in [
        ("http = '0.0.0.0:8082'".into(), "declare [callers.NAME]"),
        ("grpc = '[::]:8083'\n[listeners]\nallow_cleartext = true".into(), "declare [callers.NAME]"),
        (format!("http = '0.0.0.0:8082'\n{app}"), "in the clear"),
        ("[listeners]\nsocket_mode = 0o660".into(), "three octal digits"),
        ("[callers.a]\nread = ['*']".into(), "needs token_file or certificate_names"),
        (format!("{app}read = ['a*b']"), "one * at the end"),
        (format!("{app}groups = ['g']\n[groups.g]\ntopics = ['a']"), "every topic that the group can consume"),
        (format!("[callers.a]\ntoken_file = {short:?}"), "line 1 is no token"),
        (format!("{app}[callers.b]\ntoken_file = {:?}", secrets.path("app")), "also app's"),
        (format!("[callers.a]\ntoken_file = {:?}", secrets.path("missing")), "callers.a.token_file"),
        (format!("[kafka_auth]\nca_file = {short:?}"), "expected PEM certificates"),
        ("[kafka_auth]\npassword = 'hunter2'".into(), "password needs mechanism"),
        ("[kafka_auth]\nmechanism = 'plain'\npassword = 'hunter2'".into(), "username and username_file"),
        ("[kafka_auth]\nmechanism = 'plain'\npassword = hunter2".into(), "not TOML at line 3"),
        ("[kafka_auth]\nmechanism = 'aws-msk-iam'".into(), "needs a region"),
        (format!("{oidc}\ntoken_url = 'http://issuer.invalid/token'"), "needs a token_url: https"),
        ("[kafka_auth]\ntls = true\n[kafka]\n'sasl.password' = 'hunter2'".into(), "beside [kafka_auth]"),
        ("[kafka]\n'sasl.mechanism' = 'OAUTHBEARER'".to_owned(), "would get no token"),
    ] {
        let (code, printed) = offline(&config).await;
        assert_says(&printed, &["FAIL  settings", said]);
        assert_eq!(code, 2);
    }
    assert_eq!(offline(&format!("http = '0.0.0.0:8082'\n[listeners]\nallow_cleartext = true\n{app}")).await.0, 0);
}

#[tokio::test]
async fn every_example_in_the_manual_loads() {
    let (secrets, authority) = (Secrets::new(), Authority::generate());
    let identity = authority.issue("postern");
    let mount = |found: &regex::Captures| {
        let name = found[1].replace('/', "-");
        let path = match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("crt") => secrets.copy(&name, &identity.certificate),
            Some("key") => secrets.copy(&name, &identity.key),
            _ if name.ends_with("url") => secrets.put(&name, "postgres://bank@127.0.0.1:1/bank"),
            _ => secrets.put(&name, super::token(&name)),
        };
        path.display().to_string()
    };
    let files = regex::Regex::new(r#"/var/run/secrets/postern/([^"]+)"#).unwrap();
    let pages = ["hosted-kafka", "security", "exactly-once", "producing"].map(|it| Page::read(format!("docs/{it}.md")));
    // The blocks of an opening are run in full by the manual's own tests.
    let sections = pages.map(|page| page.around("\n## ").1);
    let blocks = sections.iter().flat_map(|page| page.blocks("toml"));
    let examples: Vec<_> = blocks.map(|block| files.replace_all(block, mount)).collect();
    assert!(examples.len() >= 7);
    for example in examples {
        let brokers = if example.starts_with("brokers") { "" } else { "brokers = '127.0.0.1:1'\n" };
        let example = format!("{brokers}{example}");
        assert_eq!(check(&example, &["--offline"]).await, (0, "ok    settings: valid\n".into()), "{example}");
    }
}
