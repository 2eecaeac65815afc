//! Someone who follows a page: saves its files in a folder, and types its commands there.
//!
//! In a shell block, the comments below a command are pieces of what it prints, or of what a running program prints.
//! Only names and ports differ from the page, since the broker and the machine are shared.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// Commands that run until they are stopped, which a reader gives a terminal of their own.
const SERVERS: [&str; 2] = ["postern serve", "python3 worker.py"];
/// Commands that a reader would repeat until the answer appears.
const POLLS: [&str; 4] = ["/receive", "/read", "group describe", "group dead-letters"];

pub struct Reader {
    running: Vec<Process>,
    folder: TempDir,
    http: String,
    ops: String,
    /// The last answer that had records, for its receipts.
    batch: Value,
    /// What stands for `billing`.
    pub group: String,
    pub orders: Topic,
    /// What stands for `orders.dead`.
    pub dead: Topic,
}

impl Reader {
    pub async fn new() -> Self {
        let orders = Kafka::shared().topic(1).await;
        let dead = Kafka::shared().topic_named(&format!("{orders}.dead"), 1, &[]).await;
        let folder = TempDir::new().unwrap();
        std::os::unix::fs::symlink(postern().get_program(), folder.path().join("postern")).unwrap();
        fs::write(folder.path().join("postern.toml"), "").unwrap();
        let [http, ops] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        Self { running: Vec::new(), folder, http, ops, batch: Value::Null, group: unique("group"), orders, dead }
    }

    /// Saves the page's settings as `postern.toml`, and its Python under the name in the first line.
    pub fn save(&self, page: &Page) {
        let settings = page.blocks("toml").into_iter().map(|block| ("postern.toml", block));
        let programs = page.blocks("python").into_iter().map(|block| (&block.lines().next().unwrap()[2..], block));
        for (name, text) in settings.chain(programs) {
            fs::write(self.folder.path().join(name), self.localize(text)).unwrap();
        }
    }

    /// Starts the gateway that a guide takes for granted.
    pub async fn serve(&mut self) {
        self.script("postern serve --config postern.toml").await;
    }

    /// Runs the page's shell blocks.
    pub async fn run(&mut self, page: &Page) {
        self.script(&page.blocks("sh").concat()).await;
    }

    pub async fn script(&mut self, script: &str) {
        assert!(!script.is_empty(), "there is nothing to run");
        let mut lines = script.lines().peekable();
        while let Some(line) = lines.next() {
            let comments = std::iter::from_fn(|| lines.next_if(|line| line.starts_with("# ")));
            let expected: Vec<_> = comments.map(|it| self.localize(it[2..].trim_matches(['.', ' ']))).collect();
            self.command(line, expected).await;
        }
    }

    /// The server that was started last.
    pub fn latest(&self) -> &Process {
        self.running.last().unwrap()
    }

    async fn command(&mut self, line: &str, mut expected: Vec<String>) {
        if line.contains("/receive") && expected.is_empty() {
            expected.push("batch_receipt".to_owned());
        }
        let mut printed = String::new();
        if SERVERS.iter().any(|server| line.contains(server)) {
            let shell = self.shell(&format!("exec env {}", line.trim_end_matches('&')));
            self.running.push(Process::spawn(line, &shell));
            if line.contains("postern serve") {
                self.latest().line_with(r#""ready""#).await;
            }
        } else {
            printed = run(&self.shell(line), "").await.ok();
        }
        // curl succeeds whatever the status, and every error has this field.
        assert!(!expected.is_empty() || !printed.contains(r#""retriable""#), "{line}: {printed}");
        eventually(&format!("`{line}` to print {expected:?}"), async || {
            let all = self.running.iter().map(Process::stdout).collect::<String>() + &printed;
            if expected.iter().all(|text| all.contains(text)) {
                return Ok(());
            }
            if POLLS.iter().any(|poll| line.contains(poll)) {
                printed = run(&self.shell(line), "").await.ok();
            }
            Err(all)
        })
        .await;
        if printed.contains("batch_receipt") {
            self.batch = serde_json::from_str(&printed).unwrap();
        }
    }

    fn shell(&self, line: &str) -> Command {
        let line = self
            .localize(line)
            .replace("BATCH_RECEIPT", self.batch["batch_receipt"].as_str().unwrap_or_default())
            .replace("RECEIPT", self.batch["records"][0]["receipt"].as_str().unwrap_or_default());
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", &line]).current_dir(self.folder.path());
        for (name, _) in postern().get_envs() {
            shell.env_remove(name);
        }
        shell.env("PATH", format!("{}:{}", self.folder.path().display(), std::env::var("PATH").unwrap()));
        shell.env("POSTERN_HTTP", &self.http).env("POSTERN_OPS", &self.ops).env("POSTERN_GRPC", "127.0.0.1:0");
        shell.env("POSTERN_BROKERS", Kafka::shared().brokers()).env("no_proxy", "*");
        shell
    }

    fn localize(&self, text: &str) -> String {
        text.replace("localhost:8082", &self.http)
            .replace("localhost:8084", &self.ops)
            .replace("localhost:9092", Kafka::shared().brokers())
            .replace("orders", &self.orders)
            .replace("billing", &self.group)
    }
}
