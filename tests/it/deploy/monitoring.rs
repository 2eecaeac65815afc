use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use super::{Checkout, items, of_kind, path, read, text};
use crate::support::*;

const CHART: &str = "helm template postern deploy/monitoring";

fn captures<'a, const N: usize>(pattern: &str, text: &'a str) -> Vec<[&'a str; N]> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.extract().1).collect()
}

/// A scrape of a gateway that has done every kind of work, since some metrics begin with their first use.
async fn scrape() -> String {
    let (topic, group) = (Kafka::shared().topic(1).await, unique("group"));
    let framed = Kafka::shared().topic(1).await;
    let config = format!(
        "producer.interceptors = [{{ type = 'message_id' }}]\nschema_registry.url = 'http://127.0.0.1:{}'\n\
         serializers.avro = {{ topics = ['{framed}'], value = {{ format = 'avro' }} }}",
        free_port()
    );
    let collector = format!("http://127.0.0.1:{}", free_port());
    let builder = Gateway::builder().config(config).env("POSTERN_TRACES__ENDPOINT", collector);
    let database = format!("postgres://nobody@127.0.0.1:{}", free_port());
    let gateway = builder.env("POSTERN_POSTGRES__URL", database).env("POSTERN_OUTBOX__TABLE", "outbox").start().await;
    framed.produce([Record::keyless("not Avro")]).await;
    gateway.post(&format!("/v1/topics/{framed}/read"), json!({"from": "earliest", "wait_ms": 60_000})).await.ok();
    gateway.post(&format!("/v1/topics/{topic}/records"), json!({"value": 1})).await.ok();
    let request = json!({"topics": [topic.name()], "wait_ms": 60_000});
    let batch = gateway.post(&format!("/v1/groups/{group}/receive"), request).await.ok();
    let writes = json!([{"topic": topic.name(), "records": [{"value": 2}]}]);
    gateway
        .post("/v1/transactions", json!({"writes": writes, "group": group, "ack": [batch["batch_receipt"]]}))
        .await
        .ok();
    let idle = json!({"from": "latest", "wait_ms": 60_000});
    let hung_up = gateway.request(http::Method::POST, &format!("/v1/topics/{topic}/read")).json(&idle);
    let cancelled = async || gateway.metric("postern_requests_total", &[("outcome", "cancelled")]).await > 0.0;
    eventually("a hang-up to be counted", async || {
        drop(hung_up.try_clone().unwrap().timeout(std::time::Duration::from_millis(200)).send().await);
        cancelled().await
    })
    .await;
    gateway.metrics().await.0
}

fn rules(chart: &[Value]) -> Vec<&Value> {
    items(&of_kind(chart, "PrometheusRule")["spec"]["groups"]).flat_map(|group| items(&group["rules"])).collect()
}

/// The metrics that a query names, and the labels and values that it selects them by, which no series has.
fn missing_from(scrape: &str, query: &str) -> Vec<String> {
    let mut missing = Vec::new();
    for [name, selector] in captures(r"\b(postern_\w+)((?:\{[^}]*\})?)", query) {
        let has = |label: &str| Regex::new(&format!(r"(?m)^{name}{label}")).unwrap().is_match(scrape);
        missing.extend((!has("[ {]")).then(|| name.to_owned()));
        // Prometheus adds some labels, and users name their groups.
        let own = |[label, _]: &[&str; 2]| !["namespace", "pod"].contains(label);
        for [label, values] in captures(r#"(\w+)[=!~]+"([^"]*)""#, selector).into_iter().filter(own) {
            let values = values.split('|').map(|value| if label == "group" { ".*" } else { value });
            let absent = values.filter(|value| !has(&format!(r#"\{{(.*,)?{label}="{value}""#)));
            missing.extend(absent.map(|value| format!("{name}{{{label}={value}}}")));
        }
    }
    missing
}

#[tokio::test]
async fn the_rules_the_dashboard_and_the_scaler_ask_only_for_series_that_exist() {
    let (checkout, scrape) = (Checkout::new().await, scrape().await);
    let (chart, scaler) = (checkout.objects(CHART).await, checkout.objects("cat deploy/keda.yaml").await);
    let dashboard: Value = serde_json::from_str(text(&of_kind(&chart, "ConfigMap")["data"]["postern.json"])).unwrap();
    let panels = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<&str> = panels.chain(rules(&chart)).map(|it| text(&it["expr"])).collect();
    queries.push(text(&scaler[0]["spec"]["triggers"][0]["metadata"]["query"]));
    assert!(queries.len() > 30, "{queries:?}");

    let as_rule = |query: &&str| json!({"record": "query", "expr": query.replace("$__rate_interval", "1m")});
    let file = json!({"groups": [{"name": "queries", "rules": queries.iter().map(as_rule).collect::<Vec<_>>()}]});
    checkout.shell("promtool check rules --lint none /dev/stdin", &file.to_string()).await.ok();

    queries.extend(items(&dashboard["templating"]["list"]).map(|variable| text(&variable["query"])));
    for query in queries {
        assert_eq!(missing_from(&scrape, query), [""; 0], "in {query}");
    }
    let mistakes = r#"postern_kafka + postern_group_commits_total{outcome=~"ok|error", topic="a"}"#;
    assert_eq!(missing_from(&scrape, mistakes).len(), 3);
}

#[tokio::test]
async fn the_metrics_pass_promtool_and_are_those_that_the_manual_lists() {
    let (scrape, manual) = (scrape().await, read("docs/metrics.md"));
    run(Command::new("promtool").args(["check", "metrics"]), &scrape).await.ok();

    let describe = |[name, kind]: [&str; 2]| {
        let series = captures(&format!(r"(?m)^{name}(?:_count)?(\{{.*\}}|) "), &scrape)[0];
        let [labels] = series;
        let labels: Vec<_> = captures(r#"(\w+)="[^"]*""#, labels).into_iter().map(|[it]| it).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let unmarked = if name.ends_with("_total") { "counter" } else { "gauge" };
        let mark = if kind == unmarked { String::new() } else { format!(" ({kind})") };
        format!("`{name}{labels}`{mark}")
    };
    let served: BTreeSet<String> = captures(r"(?m)^# TYPE (\w+) (\w+)", &scrape).into_iter().map(describe).collect();
    let cells = captures(r"(?m)^\| (`[^|]*) \|", &manual);
    let listed: BTreeSet<String> = cells.into_iter().flat_map(|[cell]| cell.split(", ")).map(str::to_owned).collect();
    let (unlisted, unserved): (Vec<_>, Vec<_>) =
        (served.difference(&listed).collect(), listed.difference(&served).collect());
    assert!(unlisted.is_empty() && unserved.is_empty(), "docs/metrics.md lacks {unlisted:#?} and has {unserved:#?}");

    // A name with its help text after it: this finds a metric that `scrape` does nothing to bring out.
    let source = run(Command::new("grep").args(["-rh", "", "--include=*.rs"]).arg(path("src")), "").await.ok();
    for [name] in captures(r#""(postern_\w+)",\s*"[A-Z0-9]"#, &source) {
        assert!(listed.iter().any(|it| it.split(['`', '{']).nth(1) == Some(name)), "docs/metrics.md lacks {name}");
    }
}

#[tokio::test]
async fn every_alert_passes_its_unit_tests_and_has_a_runbook() {
    let checkout = Checkout::new().await;
    checkout.shell("promtool test rules deploy/monitoring/alerts.test.yaml", "").await.ok();
    // Compose mounts the rules beside Prometheus's own file.
    let beside = "cp deploy/compose/prometheus.yaml deploy/monitoring && cd deploy/monitoring";
    checkout.shell(&format!("{beside} && promtool check config prometheus.yaml"), "").await.ok();

    let chart = checkout.objects(CHART).await;
    let alerts: BTreeSet<_> = rules(&chart).into_iter().map(|rule| [text(&rule["alert"])]).collect();
    let (tests, manual) = (read("deploy/monitoring/alerts.test.yaml"), read("docs/operations.md"));
    assert_eq!(alerts, captures(r"alertname: (\w+)\s+exp_alerts:", &tests).into_iter().collect());
    assert_eq!(alerts, captures(r"(?m)^### (Postern\w+)", &manual).into_iter().collect());
}

#[tokio::test]
async fn the_pod_monitor_names_the_port_that_sidecars_have_and_the_job_that_rules_expect() {
    let chart = Checkout::new().await.objects(CHART).await;
    let endpoint = &of_kind(&chart, "PodMonitor")["spec"]["podMetricsEndpoints"][0];
    assert!(read("deploy/manifest.yaml").contains(&format!("name: {}, containerPort", text(&endpoint["port"]))));
    let job = format!("up{{job={}}}", endpoint["relabelings"][0]["replacement"]);
    assert!(rules(&chart).iter().any(|rule| text(&rule["expr"]).contains(&job)));
}

#[tokio::test]
async fn the_scaler_counts_a_partition_once_as_it_changes_hands() {
    let checkout = Checkout::new().await;
    let scaler = checkout.objects("cat deploy/keda.yaml").await;
    let pod = |name, values| {
        let series = format!(r#"postern_group_backlog_records{{namespace="default", group="billing", pod="{name}"}}"#);
        json!({"series": series, "values": values})
    };
    // A partition with 3,000 records leaves one pod, is nobody's for a minute, and reaches the other.
    let series = [pod("a", "5000x3 2000x9"), pod("b", "1000x5 4000x7")];
    let query = &scaler[0]["spec"]["triggers"][0]["metadata"]["query"];
    let check = |time| json!({"expr": query, "eval_time": time, "exp_samples": [{"labels": "{}", "value": 6000}]});
    let checks = ["1m", "2m30s", "3m10s", "6m"].map(check);
    let test = json!({"tests": [{"interval": "30s", "input_series": series, "promql_expr_test": checks}]});
    checkout.shell("promtool test rules /dev/stdin", &test.to_string()).await.ok();
}
