//! What a handler is sent in each format, and with `push.headers` and `push.token_file`.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;

#[derive(Clone, Debug)]
struct Post {
    group: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Post {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("absent", |value| value.to_str().unwrap())
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

struct App {
    port: u16,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl App {
    async fn listen(answer: fn(&Post) -> StatusCode) -> Self {
        let (listener, posts) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let app = Self { port: listener.local_addr().unwrap().port(), posts: posts.clone() };
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let post = Post { group: uri.path()[1..].into(), headers, body };
            posts.lock().push(post.clone());
            answer(&post)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        app
    }

    async fn until(&self, group: &str, enough: impl Fn(&[Post]) -> bool) -> Vec<Post> {
        let of_group = || self.posts.lock().iter().filter(|post| post.group == group).cloned().collect::<Vec<_>>();
        eventually("the POSTs", async || Some(of_group()).filter(|posts| enough(posts))).await
    }
}

fn binary_event(value: &str) -> Record {
    let record = Record::new("k", value);
    BINARY.iter().fold(record, |record, (name, value)| record.with_header(&name.replace('-', "_"), value))
}

#[tokio::test]
async fn no_bytes_of_a_record_break_or_add_a_header_and_its_value_arrives_whole() {
    let (topic, app) = (Kafka::shared().topic(1).await, App::listen(|_| StatusCode::NO_CONTENT).await);
    let injected = "a\r\nx-added: 1";
    topic
        .produce([
            Record::new(b"\xff k\n", b"\0\xff")
                .with_header("authorization", injected)
                .with_header("a&b", "=")
                .at_time(1 << 40),
            binary_event("1.10")
                .with_header("ce_subject", injected)
                .with_header("ce_x\r\ny", "1")
                .with_header("content-type", injected),
            binary_event("<a/>").with_header("ce_long", "é".repeat(9000)).with_header("content-type", "text/xml"),
            Record::tombstone("k".repeat(9000)),
        ])
        .await;
    let [raw, events, batches] = ["raw", "events", "batches"].map(unique);
    let group = |name, more| pushing(name, &topic, app.port, &format!("ordering = 'partition'\n{more}"));
    let config = group(&raw, "push.format = 'raw'\npush.headers = { X-Team = 'billing' }")
        + &group(&events, "push.format = 'cloudevents'")
        + &group(&batches, "push.format = 'cloudevents'\npush.max_records = 10");
    let _gateway = Gateway::start(&config).await;

    let (raw, events) = (app.until(&raw, |it| it.len() == 4).await, app.until(&events, |it| it.len() == 4).await);
    for post in raw.iter().chain(&events) {
        let attributes = ["ce-specversion", "ce-id", "ce-source", "ce-type", "ce-subject"];
        let usual = ["host", "content-type", "content-length", "x-team"];
        let known = |name: &str| name.starts_with("postern-") || attributes.contains(&name) || usual.contains(&name);
        assert!(post.headers.keys().all(|name| known(name.as_str())), "{post:?}");
        assert_eq!(
            [post.header("postern-topic"), post.header("postern-partition"), post.header("postern-attempt")],
            [topic.name(), "0", "1"]
        );
    }
    let column = |name| raw.iter().map(|post| post.header(name)).collect::<Vec<_>>();
    assert_eq!(raw.iter().map(|post| &post.body[..]).collect::<Vec<_>>(), [&b"\0\xff"[..], b"1.10", b"<a/>", b""]);
    assert_eq!(column("content-type"), ["application/octet-stream", "application/json", "text/xml", "absent"]);
    assert_eq!(column("postern-offset"), ["0", "1", "2", "3"]);
    assert_eq!(column("postern-key"), ["%FF%20k%0A", "k", "k", "absent"]);
    assert_eq!(column("postern-omitted"), ["absent", "absent", "postern-headers", "postern-key"]);
    assert_eq!(column("postern-tombstone"), ["absent", "absent", "absent", "true"]);
    assert_eq!(column("x-team"), ["billing"; 4]);
    assert_eq!(raw[0].header("postern-headers"), "authorization=a%0D%0Ax-added:%201&a%26b=%3D");

    let made = json!({
        "specversion": "1.0", "id": "0-0", "source": format!("/topics/{topic}"), "type": "postern.record",
        "time": "2004-11-03T19:53:47.776Z", "datacontenttype": "application/octet-stream", "data_base64": "AP8=",
    });
    assert_eq!(events[0].json(), made);
    assert_eq!((events[1].header("ce-subject"), &events[1].body[..]), ("a%0D%0Ax-added:%201", &b"1.10"[..]));
    assert_eq!([&events[2].json()["long"], &events[2].json()["data"]], [&json!("é".repeat(9000)), &json!("<a/>")]);
    assert_eq!(events[3].json().get("data"), None);

    let all = |posts: &[Post]| posts.iter().flat_map(|it| it.json().as_array().unwrap().clone()).collect::<Vec<_>>();
    let batches = app.until(&batches, |posts| all(posts).len() == 4).await;
    assert_eq!(batches[0].header("content-type"), "application/cloudevents-batch+json");
    let batched = all(&batches);
    assert_eq!([&batched[0], &batched[1]["subject"], &batched[2]], [&made, &json!(injected), &events[2].json()]);
}

#[tokio::test]
async fn an_event_on_a_topic_with_a_serializer_is_pushed_with_the_type_that_its_data_then_has() {
    let (topic, app) = (Kafka::shared().topic(1).await, App::listen(|_| StatusCode::NO_CONTENT).await);
    let (schema, group) = (tempfile::NamedTempFile::new().unwrap(), unique("group"));
    std::fs::write(&schema, r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}"#).unwrap();
    topic.produce(["\x02", ""].map(|avro| binary_event(avro).with_header("content-type", "application/avro"))).await;
    let serializer =
        format!("[serializers.a]\ntopics = ['{topic}']\nvalue = {{ format = 'avro', file = {:?} }}", schema.path());
    let _gateway =
        Gateway::start(&(pushing(&group, &topic, app.port, "push.format = 'cloudevents'") + &serializer)).await;
    let posts = app.until(&group, |posts| posts.len() == 2).await;
    assert_eq!((posts[0].header("content-type"), posts[0].json()), ("application/json", json!({"id": 1})));
    assert_eq!(posts[1].header("content-type"), "application/avro");
    assert!(posts[1].headers.contains_key("postern-decode-error"));
}

#[tokio::test]
async fn a_rotated_token_is_sent_without_a_restart_and_the_wait_for_it_uses_no_attempt() {
    let app = App::listen(|post| match post.header("authorization") {
        "Bearer hunter2-new" => StatusCode::OK,
        _ => StatusCode::UNAUTHORIZED,
    });
    let (app, topic, group) = (app.await, Kafka::shared().topic(1).await, unique("group"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hunter2-old\n").unwrap();
    topic.produce(Record::numbered(1, 1)).await;
    let gateway =
        Gateway::start(&pushing(&group, &topic, app.port, &format!("push.token_file = {:?}", file.path()))).await;
    assert_eq!(app.until(&group, |posts| !posts.is_empty()).await[0].header("authorization"), "Bearer hunter2-old");

    std::fs::write(&file, "hunter2-new\n").unwrap();
    let posts = app.until(&group, |posts| posts.iter().any(|it| it.header("authorization").ends_with("new"))).await;
    assert!(posts.iter().all(|post| post.json()["attempt"] == 1) && !gateway.log().contains("hunter2"));
}

#[tokio::test]
async fn a_refused_event_is_kept_where_the_group_has_no_dead_letter_topic() {
    let answer = |post: &Post| {
        if post.header("postern-attempt") == "1" { StatusCode::BAD_REQUEST } else { StatusCode::ACCEPTED }
    };
    let (topic, app, group) = (Kafka::shared().topic(1).await, App::listen(answer).await, unique("group"));
    topic.produce([binary_event("1")]).await;
    let _gateway = Gateway::start(&pushing(&group, &topic, app.port, "push.format = 'cloudevents'")).await;
    assert_eq!(app.until(&group, |posts| posts.len() == 2).await[1].header("postern-attempt"), "2");
}

#[tokio::test]
async fn settings_of_push_that_cannot_work_are_refused_with_their_cause_and_no_secret() {
    let cases = [
        ("format = 'xml'", "expected one of: record, raw, cloudevents"),
        ("format = 'raw', max_records = 2", "remove push.max_records"),
        (r#"headers = { x-key = "hunter2\r\nx: 1" }"#, "the value of x-key must be one line"),
        ("headers = { 'a b' = 'hunter2' }", "a name has a character"),
        ("headers = { Content-Length = '1' }", "may not have content-length"),
        ("headers = { ce-id = '1' }", "may not have ce-id"),
        ("headers = { content-type = 'text/xml' }", "content-type only with"),
        ("token_file = '/nowhere', headers = { authorization = 'hunter2' }", "remove that from push.headers"),
        ("token_file = '/nowhere'", "push.token_file (/nowhere)"),
        ("reply_topic = 'replies'", "push.reply_topic needs push.format"),
        ("format = 'cloudevents', reply_topic = 'orders'", "each reply would cause another"),
        ("dapr_pubsub = 'bus'", "push.dapr_pubsub needs push.format"),
    ];
    let group = |(at, (push, _))| {
        format!("[groups.g{at}]\ntopics = ['orders']\npush = {{ url = 'http://127.0.0.1:1', {push} }}\n")
    };
    let far = "[groups.far]\ntopics = ['orders']\npush = { url = 'http://app.invalid', token_file = '/nowhere' }";
    let config = cases.into_iter().enumerate().map(group).collect::<String>() + far;
    let said = Gateway::builder().config(config).refusal().await.stderr;
    for cause in cases.map(|(_, cause)| cause).into_iter().chain(["[groups.far] push's token would cross the network"])
    {
        assert!(said.contains(cause), "{cause:?} is not in: {said}");
    }
    assert!(!said.contains("hunter2"), "{said}");
}
