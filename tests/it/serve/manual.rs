//! What the demo and the API reference tell a user to do, done.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

const REFERENCE: &str = include_str!("../../../docs/api.md");

fn commands<'a>(text: &'a str, program: &str) -> Vec<&'a str> {
    text.lines().map(str::trim).filter(|line| line.starts_with(program)).collect()
}

/// Runs each curl command, with the last receipt that came back in place of `RECEIPT`, and returns what each printed.
async fn follow(text: &str, gateway: &Gateway) -> Vec<String> {
    let (mut printed, mut receipt) = (Vec::new(), String::new());
    for line in commands(text, "curl ") {
        let line = line.replace("localhost:8082", &gateway.addresses().http).replace("RECEIPT", &receipt);
        let output = run(Command::new("sh").arg("-c").arg(&line).env("no_proxy", "*"), "").await.ok();
        let answer: Value = serde_json::from_str(&output).unwrap();
        assert!(answer.get("reason").is_none(), "{line}: {answer}");
        receipt = answer["records"][0]["receipt"].as_str().unwrap_or(&receipt).to_owned();
        printed.push(output.trim().to_owned());
    }
    printed
}

#[track_caller]
fn assert_round_trip(printed: &[String]) {
    assert!(printed[0].contains(r#""offset":0"#), "{printed:?}");
    assert!(printed[1].contains(r#""key":"alice","value":{"total":42.50}"#), "{printed:?}");
    assert_eq!(printed[2], r#"{"stale":[]}"#);
}

#[tokio::test]
async fn the_demo_prints_commands_that_work_and_says_that_it_keeps_nothing() {
    let directory = tempfile::tempdir().unwrap();
    for address in ["127.0.0.1:0".to_owned(), format!("unix:{}/it's here", directory.path().display())] {
        let gateway = Gateway::builder().demo().env("POSTERN_HTTP", address).start_unready().await;
        gateway.logged("Ctrl-C").await;
        let welcome = gateway.process().stdout();
        assert!(welcome.contains("keeps nothing"));
        assert_round_trip(&follow(&welcome, &gateway).await);
        gateway.process().signal("INT");
        assert!(gateway.exited().await.success());
    }
}

#[tokio::test]
async fn the_reference_has_every_path_and_its_commands_work() {
    let gateway = Gateway::builder().demo().start().await;
    for path in gateway.get("/openapi.json").await.ok()["paths"].as_object().unwrap().keys() {
        assert!(REFERENCE.contains(&format!(" {path}`")), "{path} is not in docs/api.md");
    }
    assert!(!follow(REFERENCE, &gateway).await.is_empty());
}
