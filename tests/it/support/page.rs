//! The manual's Markdown, read at run time so that a changed page needs no build.

use std::ops::Deref;
use std::path::Path;

/// A page, or a part of one. It stands for its text.
pub struct Page(String);

impl Page {
    /// `path` is from the repository's root.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        Self(std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())))
    }

    /// What comes before `text`, and what comes after it.
    #[track_caller]
    pub fn around(&self, text: &str) -> (Self, Self) {
        let (before, after) = self.0.split_once(text).unwrap_or_else(|| panic!("the page lacks {text:?}"));
        (Self(before.to_owned()), Self(after.to_owned()))
    }

    /// All that precedes the first section.
    pub fn opening(&self) -> Self {
        Self(self.0.split("\n## ").next().unwrap().to_owned())
    }

    /// The contents of the code blocks in one language.
    pub fn blocks(&self, language: &str) -> Vec<&str> {
        let fenced = self.0.split("```").skip(1).step_by(2);
        fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
    }

    /// The first such block that has this beginning.
    #[track_caller]
    pub fn block(&self, language: &str, beginning: &str) -> &str {
        let found = self.blocks(language).into_iter().find(|block| block.starts_with(beginning));
        found.unwrap_or_else(|| panic!("no {language} block begins with {beginning:?}"))
    }

    /// The lines outside code blocks.
    pub fn prose(&self) -> impl Iterator<Item = &str> {
        self.0.split("```").step_by(2).flat_map(str::lines)
    }
}

impl Deref for Page {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
