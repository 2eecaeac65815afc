//! Schemas from local files, and the settings' checks.

use prost::Message;

use super::*;

const PROTO: &str = "syntax = \"proto3\";\r\npackage shop;\r\nimport \"money.proto\";\r\n\
                     message Other {}\r\nmessage Order { int32 id = 1; Money total = 2; }\r\n";

#[tokio::test]
async fn a_local_file_needs_no_registry_and_adds_no_frame() {
    let (folder, imports) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let write = |name: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let money = "syntax = 'proto3'; package shop; message Money { int64 cents = 1; }";
    std::fs::write(imports.path().join("money.proto"), money).unwrap();
    let source = write("order.proto", PROTO.as_bytes());
    let set =
        write("order.binpb", &protox::compile([&source], [folder.path(), imports.path()]).unwrap().encode_to_vec());
    write("order.proto", format!("\u{feff}{PROTO}").as_bytes());
    let (avro, checked) = (write("order.avsc", ORDER.as_bytes()), write("order.json", br#"{"required": ["id"]}"#));

    let protobuf = (r#"{"id":1,"total":{"cents":"2"}}"#, &[8, 1, 18, 2, 8, 2][..]);
    let cases = [
        (format!("'protobuf', record = 'shop.Order', file = {source:?}, include = [{:?}]", imports.path()), protobuf),
        (format!("'protobuf', record = 'shop.Order', file = {set:?}"), protobuf),
        (format!("'avro', file = {avro:?}"), (r#"{"id":1,"region":"eu"}"#, b"\x02\x04eu")),
        (format!("'json_schema', file = {checked:?}"), (r#"{"id": 1.10}"#, br#"{"id": 1.10}"#)),
    ];
    for (settings, (json, stored)) in cases {
        let topic = Kafka::shared().topic(1).await;
        let gateway =
            Gateway::start(&format!("[serializers.a]\ntopics = ['{topic}']\nvalue = {{ format = {settings} }}")).await;
        let path = format!("/v1/topics/{topic}/raw");
        gateway.post(&path, json).await.ok();
        gateway.post(&path, r#"{"other": 1}"#).await.problem(422, "SCHEMA_MISMATCH");
        assert_eq!(topic.read().await[0].value.as_deref(), Some(stored));
        let page = gateway.post(&format!("/v1/topics/{topic}/read"), "{}").await.text();
        assert!(page.contains(&format!(r#""value":{json}}}"#)), "{page}");
    }
}

#[tokio::test]
async fn every_fault_in_the_settings_and_their_files_is_named_before_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let broken = folder.path().join("broken.proto");
    std::fs::write(&broken, "syntax = 'proto3';\nmessage A { strin a = 1; }").unwrap();
    let config = format!(
        "[schema_registry]\nurl = 'https://app:s3cret@localhost'\ntoken_file = '/nowhere'\n\
         [serializers.a]\ntopics = ['a']\nvalue = {{ format = 'protobuf', file = {broken:?} }}\n\
         key = {{ format = 'avro', strategy = 'record_name' }}\n\
         [serializers.b]\ntopics = ['a']\nvalue = {{ format = 'afro' }}"
    );
    let said = Gateway::builder().config(config).refusal().await.stderr;
    for fault in [
        "no password or query",
        "token_file (/nowhere)",
        "broken.proto:2:13",
        "serializers.a.key needs a record",
        "serializers.b.topics lists \"a\"",
        "serializers.b.value.format",
    ] {
        assert!(said.contains(fault) && !said.contains("s3cret"), "{fault}: {said}");
    }
}
