use super::*;

#[tokio::test]
async fn what_cannot_work_is_refused_with_its_cause_and_no_browser_polls() {
    let (topic, group) = (topic_of(1).await, unique("group"));
    let gateway = Gateway::start("limits.consumer_instances = 8\n[groups.once]\ncommit = 'at_most_once'").await;
    let path = format!("/consumers/{group}");
    for (settings, cause) in [
        (json!({"format": "xml"}), "format"),
        (json!({"format": "avro"}), "schema_registry"),
        (json!({"auto.offset.reset": "none"}), "earliest or latest"),
        (json!({"auto.commit.enabled": false}), "auto.commit.enabled"),
        (json!({"auto.commit.enable": "no"}), "true or false"),
        (json!({"auto.commit.enable": true, "enable.auto.commit": true}), "not both"),
        (json!({"isolation.level": "read_uncommitted"}), "read_committed"),
        (json!({"fetch.min.bytes": -10}), "fetch.min.bytes"),
        (json!({"name": "x".repeat(250)}), "name"),
    ] {
        assert!(fault(&gateway.post(&path, settings).await, 42204).contains(cause), "{cause}");
    }
    let once = Instance::create(&gateway, "once", json!({})).await;
    assert!(fault(&once.post("/subscription", json!({"topics": [topic]})).await, 40903).contains("at_most_once"));

    let settings = json!({"name": "a b/c", "format": "BINARY", "consumer.request.timeout.ms": "500"});
    let instance = Instance::create(&gateway, &group, settings.clone()).await;
    fault(&gateway.post(&path, settings).await, 40902);
    let headers = [("forwarded", "host=kafka.example;proto=https"), ("x-forwarded-path", "/bridge/consumers/g")];
    let created = gateway.post_with(&path, &headers, r#"{"name":"far"}"#).await.ok();
    assert_eq!(created["base_uri"], "https://kafka.example/bridge/consumers/g/instances/far");

    fault(&instance.get("/records").await, 40903);
    let crowd: Vec<_> = (0..4_000).map(|number| json!({"topic": topic, "partition": number})).collect();
    let commit = json!({"offsets": [{"topic": topic, "partition": 0, "offset": 0, "metadata": "mine"}]});
    for (path, body, code) in [
        ("/subscription", json!({}), 422),
        ("/subscription", json!({"topics": topic}), 422),
        ("/subscription", json!({"topics": [topic], "topic_pattern": "a"}), 40903),
        ("/subscription", json!({"topics": [format!("{topic}-typo")]}), 40401),
        ("/subscription", json!({"topic_pattern": "("}), 400),
        ("/subscription", json!({"topic_pattern": "(a{999}){999}"}), 400),
        ("/assignments", json!({"partitions": crowd}), 429),
        ("/offsets", commit, 422),
        ("/nothing", json!({}), 404),
    ] {
        fault(&instance.post(path, body).await, code);
    }

    instance.tell("/assignments", partitions(&topic, &[0])).await;
    let records = format!("{}/records", instance.path);
    for (name, value, code) in [
        ("sec-fetch-site", "cross-site", 40301),
        ("sec-fetch-site", "none", 40301),
        ("origin", "https://example.com", 40301),
        ("user-agent", "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0", 40301),
        ("accept", "application/vnd.kafka.json.v2+json", 40601),
    ] {
        fault(&Response::of(gateway.request(Method::GET, &records).header(name, value)).await, code);
    }
    assert_eq!(Response::of(gateway.request(Method::HEAD, &records)).await.status, 405);
    fault(&instance.get("/records?timeout=soon").await, 400);
    assert_eq!(instance.offsets(1).await, [0]);
}

#[tokio::test]
async fn an_instance_is_its_callers_alone_and_reads_only_what_the_rules_allow() {
    let (own, other, group) = (topic_of(1).await, topic_of(1).await, unique("group"));
    let directory = tempfile::tempdir().unwrap();
    let token = |caller: &str| format!("the-long-token-of-{caller}");
    let rules = |(caller, read): (&str, &str)| {
        let file = directory.path().join(caller);
        std::fs::write(&file, token(caller)).unwrap();
        format!("[callers.{caller}]\ntoken_file = {file:?}\nread = [{read:?}]\ngroups = [{group:?}]\n")
    };
    let gateway = Gateway::start(&[("app", own.name()), ("audit", "*")].map(rules).concat()).await;
    let call = async |caller, method, path: &str, body: Value| {
        Response::of(gateway.request(method, path).bearer_auth(token(caller)).body(body.to_string())).await
    };
    let (create, instance) =
        (format!("/consumers/{group}"), |path: &str| format!("/consumers/{group}/instances/one{path}"));

    fault(&gateway.post(&create, "").await, 40101);
    fault(&call("app", Method::POST, "/consumers/another", json!({})).await, 40301);
    call("app", Method::POST, &create, json!({"name": "one"})).await.ok();
    fault(&call("audit", Method::GET, &instance("/records"), json!({})).await, 40403);
    for (method, path, body) in [
        (Method::POST, "/subscription", json!({"topics": [own, other]})),
        (Method::POST, "/subscription", json!({"topic_pattern": format!("{own}.*")})),
        (Method::POST, "/assignments", partitions(&other, &[0])),
        (Method::POST, "/offsets", at(&other, 1)),
        (Method::GET, "/offsets", partitions(&other, &[0])),
        (Method::GET, format!("/topics/{other}").as_str(), json!({})),
    ] {
        fault(&call("app", method, &instance(path), body).await, 40301);
    }

    // Another caller's pattern matches only what this one may read, but might match more tomorrow.
    call("audit", Method::POST, &create, json!({"name": "one"})).await.ok();
    let pattern = json!({"topic_pattern": format!("{own}.*")});
    assert_eq!(call("audit", Method::POST, &instance("/subscription"), pattern).await.status, 204);
    call("app", Method::POST, &format!("/v1/groups/{group}/receive"), json!({})).await.problem(403, "FORBIDDEN");
}
