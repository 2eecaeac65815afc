//! TLS, client certificates and socket permissions on the data listeners, with curl as the caller.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{Secrets, assert_says, token};
use crate::support::*;

/// Returns the headers and the body, or curl's complaint.
async fn curl(trusted: &Authority, identity: Option<&Identity>, url: &str, more: &[&str]) -> String {
    let mut command = Command::new("curl");
    command.args(["-sSi", "--noproxy", "*", "--cacert"]).arg(trusted.certificate()).arg(url).args(more);
    if let Some(Identity { certificate, key }) = identity {
        command.arg("--cert").arg(certificate).arg("--key").arg(key);
    }
    // An empty gRPC message, for `--data-binary @-`.
    let output = run(&command, [0; 5]).await;
    output.stdout + &output.stderr
}

#[tokio::test]
async fn tls_knows_callers_by_certificate_or_token_and_follows_its_files() {
    let (secrets, first, second) = (Secrets::new(), Authority::generate(), Authority::generate());
    let mount = |authority: &Authority| {
        let Identity { certificate, key } = authority.issue("postern");
        [("crt", certificate), ("key", key), ("ca", authority.certificate())]
            .map(|(name, from)| secrets.copy(name, &from))
    };
    let [certificate, key, authorities] = mount(&first);
    let config = format!(
        "[listeners]\ncertificate_file = {certificate:?}\nkey_file = {key:?}\nclient_ca_file = {authorities:?}\n\
         [callers.billing]\ncertificate_names = ['billing']\nread = ['orders']\ngroups = ['g']\n{}",
        secrets.caller("app", "")
    );
    let gateway = Gateway::builder().demo().config(config).start().await;
    let (url, billing) =
        (|path: &str| format!("https://{}/v1/{path}", gateway.addresses().http), first.issue("billing"));
    for version in ["--http1.1", "--http2"] {
        assert_says(curl(&first, Some(&billing), &url("groups"), &[version]).await, &[" 200"]);
    }
    assert_says(curl(&first, Some(&billing), &url("topics/x"), &[]).await, &[" 403", "caller billing"]);
    let bearer = ["--oauth2-bearer", &token("app")];
    assert_says(curl(&first, None, &url("topics/x"), &bearer).await, &[" 403", "caller app"]);
    assert_says(curl(&first, None, &url("groups"), &[]).await, &[" 401"]);
    assert_says(curl(&first, Some(&first.issue("unlisted")), &url("groups"), &[]).await, &[" 401", "unlisted"]);
    assert!(curl(&first, Some(&second.issue("billing")), &url("groups"), &[]).await.starts_with("curl: ("));
    assert_says(gateway.logged("handshake failed").await, &["UnknownIssuer"]);
    assert!(gateway.try_post("/v1/groups", "").await.is_err());
    let grpc = format!("https://{}/postern.v1.TopicService/ListTopics", gateway.addresses().grpc);
    let call = ["--http2", "-H", "content-type: application/grpc", "--data-binary", "@-"];
    assert_says(curl(&first, Some(&billing), &grpc, &call).await, &["grpc-status: 0"]);
    // With no body: a refusal that comes before its end is followed by a reset, which curl takes for an error.
    let call = ["--http2", "-H", "content-type: application/grpc", "--request", "POST"];
    assert_says(curl(&first, None, &grpc, &call).await, &["grpc-status: 16"]);

    let (receive, body) = (url("groups/g/receive"), ["-d", r#"{"topics":["orders"],"wait_ms":100000}"#]);
    let (poll, _) = tokio::join!(curl(&first, Some(&billing), &receive, &body), async {
        let group = async || curl(&first, Some(&billing), &url("groups/g"), &[]).await;
        eventually("the poll", async || group().await.contains(r#""receivers":1"#)).await;
        mount(&second)
    });
    assert_says(poll, &[" 401", "no longer valid"]);
    assert_says(curl(&second, Some(&second.issue("billing")), &url("groups"), &[]).await, &[" 200"]);

    secrets.put("key", "hunter2");
    assert_says(gateway.logged("stay in use").await, &["listeners.key_file"]);
    assert_says(curl(&second, None, &url("groups"), &bearer).await, &[" 200"]);
}

#[tokio::test]
async fn a_socket_has_the_mode_that_was_asked_for() {
    for (config, mode) in [("", 0o660), ("[listeners]\nsocket_mode = '0600'", 0o600)] {
        let directory = Secrets::new();
        let socket = directory.path("http.sock");
        let builder =
            Gateway::builder().demo().config(config).env("POSTERN_HTTP", format!("unix:{}", socket.display()));
        let gateway = builder.start().await;
        gateway.get("/v1/groups").await.ok();
        assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}
