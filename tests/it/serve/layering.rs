//! The shape that `docs/architecture.md` draws, held against the source.

use std::path::Path;

use regex::Regex;

/// From the top down. A module may import only from the layers below its own.
const LAYERS: &[&[&str]] = &[
    &["main", "lib"],
    &["cli"],
    &["server"],
    &["ops"],
    &["api"],
    &["gateway"],
    &["consume", "outbox"],
    &["produce"],
    &["kafka", "postgres", "ledger", "schema"],
    &["memory"],
    &["telemetry"],
    &["https"],
    &["config", "secrets"],
    &["record"],
    &["error", "simulation"],
];

struct Source {
    /// Under `src`.
    path: String,
    module: String,
    /// Without comments.
    code: String,
}

fn sources(directory: &Path) -> Vec<Source> {
    let read = |path: &Path| {
        let code = Regex::new("(?m)^ *//.*").unwrap().replace_all(&std::fs::read_to_string(path).unwrap(), "").into();
        let path = path.strip_prefix(root()).unwrap().to_str().unwrap().to_owned();
        Source { module: path.split(['/', '.']).next().unwrap().into(), path, code }
    };
    let entries = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let entries = entries.filter(|path| path.is_dir() || path.extension().is_some_and(|it| it == "rs"));
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![read(&path)] }).collect()
}

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

/// The files whose code matches.
fn naming(pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    sources(root()).into_iter().filter(|it| pattern.is_match(&it.code)).map(|it| it.path).collect()
}

#[test]
fn imports_point_down() {
    let depth = |module: &str| {
        LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} has no layer"))
    };
    let import = Regex::new(r"\bcrate::(\w+)").unwrap();
    let mut upward = Vec::new();
    for Source { path, module, code } in sources(root()) {
        let imported = import.captures_iter(&code).map(|found| found[1].to_owned()).filter(|other| *other != module);
        upward.extend(imported.filter(|other| depth(other) <= depth(&module)).map(|other| format!("{path}: {other}")));
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn each_client_library_and_all_unsafe_code_stay_in_their_module() {
    for (pattern, homes) in [
        (r"\b(rdkafka(_sys)?|kafka_protocol)::", &["kafka"][..]),
        (r"\btokio_postgres::", &["postgres"]),
        // The static binary has one call to glibc, which is no part of the library.
        (r"\bunsafe(_code)?\b", &["kafka/ffi", "main.rs"]),
    ] {
        let is_at_home = |path: &String| homes.iter().any(|home| path.starts_with(home));
        assert_eq!(naming(pattern).into_iter().find(|path| !is_at_home(path)), None, "{pattern}");
    }
    assert!(!naming(r"\brdkafka::").is_empty());
}

#[test]
fn the_ledger_and_the_clients_machines_have_no_runtime_clock_thread_or_io() {
    let impure =
        naming(r"\btokio\b|\basync\b|\b(Instant|SystemTime|Timestamp)::now\b|\.elapsed\(\)|\bstd::(thread|net|fs)\b");
    let pure = ["ledger", "produce/accumulator", "produce/transaction.rs", "kafka/batch"];
    let fetching = ["position", "epochs", "scan", "session"].map(|file| format!("kafka/fetch/{file}"));
    let pure: Vec<&str> = pure.into_iter().chain(fetching.iter().map(String::as_str)).collect();
    assert_eq!(impure.iter().find(|path| pure.iter().any(|start| path.starts_with(start))), None);
    assert!(!impure.is_empty());
}

/// In a public module, `pub` reaches embedders, who then depend on it.
#[test]
fn the_library_exports_only_what_an_embedder_needs() {
    let public = Regex::new(r"(?m)^pub (?:use [\w:]*::\{?([\w, ]+)|(?:async |const )?\w+ (\w+))").unwrap();
    for (file, names) in [
        ("lib.rs", "cli, error, kafka, produce, record"),
        ("record.rs", "Delay, TopicName, Record, Header"),
        ("cli.rs", "main"),
        ("error.rs", "Error, Result"),
        ("kafka.rs", "PartitionInfo, TopicInfo"),
        ("produce.rs", "BoxError, Extensions, Interceptor, Partitioner, key_partition, Failure, Outcome, Written"),
    ] {
        let code = std::fs::read_to_string(root().join(file)).unwrap();
        let found = public.captures_iter(&code).filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str()));
        assert_eq!(found.collect::<Vec<_>>().join(", "), names, "{file}");
    }
}
