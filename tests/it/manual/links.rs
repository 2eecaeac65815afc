//! Links between pages, and mentions of pages in the code.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::Page;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Every file below `folder`, less what tools have put there.
fn files(folder: &Path) -> Vec<PathBuf> {
    let is_ours = |name: &str| !name.starts_with('.') && name != "target" && name != "node_modules";
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let paths = entries.filter(|entry| is_ours(&entry.file_name().to_string_lossy())).map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|it| it.is_alphanumeric() || matches!(it, '-' | '_')).collect()
}

/// The file that a link leads to, if it exists and has the link's anchor.
fn resolve(from: &Path, link: &str) -> Option<PathBuf> {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.parent()?.join(file) }.canonicalize().ok()?;
    let has_anchor = || Page::read(&target).prose().any(|line| line.starts_with('#') && anchor(line) == wanted);
    (wanted.is_empty() || has_anchor()).then_some(target)
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_linked_to() {
    let link = Regex::new(r#"(?:\]\(|src=")([^)"]+)"#).unwrap();
    let (mut broken, mut unlinked) = (Vec::new(), files(&root().join("docs").canonicalize().unwrap()));
    for path in files(root()).into_iter().filter(|path| is_page(path)) {
        let page = Page::read(&path);
        for found in page.prose().flat_map(|line| link.captures_iter(line)).filter(|it| !it[1].contains("://")) {
            match resolve(&path, &found[1]) {
                Some(_) if found[1].starts_with('#') => {}
                Some(target) => unlinked.retain(|page| *page != target),
                None => broken.push(format!("{}: {}", path.display(), &found[1])),
            }
        }
    }
    assert!(broken.is_empty() && unlinked.is_empty(), "broken: {broken:#?}, not linked to: {unlinked:#?}");
}

#[test]
fn every_page_that_the_code_names_exists() {
    let mention = Regex::new(r"docs/[a-z-]+\.md(#[a-z0-9_-]+)?").unwrap();
    let (readme, mut mentions, mut broken) = (root().join("README.md"), 0, Vec::new());
    for path in files(root()).into_iter().filter(|path| !is_page(path)) {
        let Ok(text) = fs::read_to_string(&path) else { continue };
        for found in mention.find_iter(&text) {
            mentions += 1;
            if resolve(&readme, found.as_str()).is_none() {
                broken.push(format!("{}: {}", path.display(), found.as_str()));
            }
        }
    }
    assert!(mentions > 0 && broken.is_empty(), "{broken:#?}");
}
