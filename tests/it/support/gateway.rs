//! The built binary, running as a user would run it.

use std::ffi::OsStr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use serde_json::Value;
use tempfile::TempDir;

use super::client::{Addresses, Client};
use super::kafka::Kafka;
use super::process::{Output, Process, Usage, free_port, run};
use super::wait::until;

/// A command for the built binary, or for the one in `POSTERN_TEST_BINARY`, free of the `POSTERN_` and `OTEL_` variables
/// of whoever runs the tests.
pub fn postern() -> Command {
    without_settings(std::env::var_os("POSTERN_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_postern").into()))
}

fn without_settings(binary: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(binary);
    let is_setting = |name: &[u8]| name.starts_with(b"POSTERN_") || name.starts_with(b"OTEL_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(name.as_encoded_bytes())) {
        command.env_remove(name);
    }
    // The tests may themselves run in a pod.
    command.env_remove("KUBERNETES_SERVICE_HOST");
    command
}

/// How to run `postern serve`. The brokers and ports are passed as variables, which `env` and `arg` can override.
#[derive(Clone, Default)]
pub struct GatewayBuilder {
    binary: Option<PathBuf>,
    config: String,
    brokers: Option<String>,
    variables: Vec<(String, Option<String>)>,
    arguments: Vec<String>,
}

impl GatewayBuilder {
    /// Another release, or a program that embeds Postern, in place of the built binary.
    pub fn binary(mut self, path: PathBuf) -> Self {
        self.binary = Some(path);
        self
    }

    /// The text of the TOML file.
    pub fn config(mut self, toml: impl Into<String>) -> Self {
        self.config = toml.into();
        self
    }

    /// Brokers other than the shared one: a `Cluster`'s or a `Proxy`'s.
    pub fn brokers(mut self, brokers: impl Into<String>) -> Self {
        self.brokers = Some(brokers.into());
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.variables.push((name.to_owned(), Some(value.into())));
        self
    }

    /// Leaves out a variable that is set by default, such as `POSTERN_BROKERS`.
    pub fn without_env(mut self, name: &str) -> Self {
        self.variables.push((name.to_owned(), None));
        self
    }

    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub fn demo(self) -> Self {
        self.brokers("").without_env("POSTERN_BROKERS").arg("--demo")
    }

    /// Keeps the same ports across restarts, for callers in other processes.
    pub fn fixed_ports(self) -> Self {
        PORT_VARIABLES.iter().fold(self, |builder, name| builder.env(name, format!("127.0.0.1:{}", free_port())))
    }

    /// Starts the gateway and waits until it is ready.
    pub async fn start(self) -> Gateway {
        let gateway = self.start_unready().await;
        gateway.ready().await;
        gateway
    }

    /// Waits only until it listens: for tests in which Kafka does not answer.
    pub async fn start_unready(self) -> Gateway {
        let directory = TempDir::new().unwrap();
        let process = self.spawn(directory.path());
        let client = Client::new(listening(&process).await);
        Gateway { builder: self, client, process, earlier: Vec::new(), directory }
    }

    /// Runs a gateway that must refuse to start, and returns what it said.
    pub async fn refusal(self) -> Output {
        let directory = TempDir::new().unwrap();
        let output = run(&self.command(directory.path()), "").await;
        assert!(!output.status.success(), "the gateway did not refuse: {output:?}");
        output
    }

    /// Starts the process without waiting for anything. Its config file is written into `directory`.
    pub fn spawn(&self, directory: &Path) -> Process {
        Process::spawn("postern", &self.command(directory))
    }

    fn command(&self, directory: &Path) -> Command {
        let file = directory.join("postern.toml");
        std::fs::write(&file, &self.config).unwrap();
        let mut command = self.binary.as_ref().map_or_else(postern, without_settings);
        command.arg("serve").args(&self.arguments).env("POSTERN_CONFIG", file);
        command.env("POSTERN_BROKERS", self.brokers.as_deref().unwrap_or_else(|| Kafka::shared().brokers()));
        command.envs(PORT_VARIABLES.map(|name| (name, "127.0.0.1:0")));
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

const PORT_VARIABLES: [&str; 3] = ["POSTERN_HTTP", "POSTERN_GRPC", "POSTERN_OPS"];

async fn listening(process: &Process) -> Addresses {
    let line: Value = serde_json::from_str(&process.line_with(r#""listening""#).await).unwrap();
    serde_json::from_value(line.get("fields").unwrap_or(&line).clone()).unwrap()
}

/// A running gateway, killed on drop. It has every method of its [`Client`].
pub struct Gateway {
    builder: GatewayBuilder,
    client: Client,
    /// The processes before each restart, kept for their logs.
    earlier: Vec<Process>,
    process: Process,
    directory: TempDir,
}

impl Gateway {
    /// A ready gateway on the shared broker, with this TOML file.
    pub async fn start(config: &str) -> Self {
        Self::builder().config(config).start().await
    }

    pub fn builder() -> GatewayBuilder {
        GatewayBuilder::default()
    }

    /// A handle for other tasks. It follows the gateway to its new ports after a restart.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub async fn ready(&self) {
        until("the gateway to be ready", || async {
            self.process.assert_running();
            self.ops("/readyz").await.status == 200
        })
        .await
    }

    /// Everything logged so far, before restarts too.
    pub fn log(&self) -> String {
        self.earlier.iter().chain([&self.process]).map(Process::stderr).collect()
    }

    /// Waits for the current process to log a line that contains `text`.
    pub async fn logged(&self, text: &str) -> String {
        self.process.line_with(text).await
    }

    pub fn usage(&self) -> Usage {
        self.process.usage()
    }

    /// Sends SIGTERM and returns at once, so that a test can act during the drain; then see `exited`.
    pub fn sigterm(&self) {
        self.process.signal("TERM");
    }

    pub async fn exited(&self) -> ExitStatus {
        self.process.exited().await
    }

    /// SIGTERM, then waits for the exit.
    pub async fn terminate(&self) -> ExitStatus {
        self.process.terminate().await
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.process.kill();
    }

    pub fn freeze(&self) {
        self.process.freeze();
    }

    pub fn thaw(&self) {
        self.process.thaw();
    }

    /// Starts a new process with the same settings and waits until it is ready. One that still runs gets SIGTERM
    /// first, and must exit with 0.
    pub async fn restart(&mut self) {
        if self.process.exit_status().is_none() {
            let status = self.terminate().await;
            assert!(status.success(), "the gateway stopped with {status}");
        }
        let next = self.builder.spawn(self.directory.path());
        self.earlier.push(std::mem::replace(&mut self.process, next));
        self.client.move_to(listening(&self.process).await);
        self.ready().await;
    }

    /// The same with another program, or with the built binary again.
    pub async fn restart_as(&mut self, binary: Option<PathBuf>) {
        self.builder.binary = binary;
        self.restart().await;
    }
}

impl Deref for Gateway {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
