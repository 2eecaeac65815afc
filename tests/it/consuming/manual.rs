//! The pages about consuming and the guarantees, held against the code.

use std::fs;
use std::path::Path;

fn sources(directory: &Path) -> String {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| match path.extension() {
        Some(extension) if extension == "rs" => fs::read_to_string(path).unwrap(),
        _ if path.is_dir() => sources(path),
        _ => String::new(),
    };
    paths.map(|path| read(&path)).collect()
}

#[test]
fn each_guarantee_names_tests_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let code = sources(&root.join("tests")) + &sources(&root.join("src"));
    let is_a_test = |name: &str| {
        let before = code.match_indices(&format!("fn {name}(")).map(|(at, _)| &code[..at]).collect::<Vec<_>>();
        before
            .iter()
            .any(|before| before.lines().rev().take(2).any(|line| line.contains("#[") && line.contains("test")))
    };
    let sections = include_str!("../../../docs/testing.md").split("\n## ");
    let promises: Vec<_> = sections.filter(|it| it.starts_with(|first: char| first.is_ascii_digit())).collect();
    assert_eq!(promises.len(), 8);
    for promise in promises {
        let (_, held_by) = promise.split_once("\nHeld by").expect("a promise has no tests");
        let names: Vec<_> = held_by.split('`').skip(1).step_by(2).collect();
        assert!(!names.is_empty(), "{promise}");
        names.into_iter().for_each(|name| assert!(is_a_test(name), "there is no test {name}"));
    }
}
