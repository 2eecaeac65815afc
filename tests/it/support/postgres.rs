//! A PostgreSQL server for one test.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tokio_postgres::NoTls;

use super::certificates::Identity;
use super::page::Page;
use super::process::{Process, free_port};

pub(super) const PASSWORD: &str = "test-password-4711";
/// PostgreSQL refuses to run as root, so under root it runs as `nobody`.
const NOBODY: u32 = 65534;

pub struct Postgres {
    port: u16,
    process: Option<Process>,
    directory: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        Self::create(None).await
    }

    /// A server that also offers TLS, with this certificate.
    pub async fn start_with_tls(identity: &Identity) -> Self {
        Self::create(Some(identity)).await
    }

    async fn create(identity: Option<&Identity>) -> Self {
        let mut server = Self { port: free_port(), process: None, directory: TempDir::new().unwrap() };
        hand_over(server.directory.path(), 0o700);
        server.write("password", PASSWORD.as_bytes());
        let initdb =
            server.spawn("initdb -D data -U postern -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N");
        assert!(initdb.exited().await.success(), "initdb failed");

        let mut settings = format!("listen_addresses = '127.0.0.1'\nport = {}\n", server.port);
        settings += "unix_socket_directories = ''\nfsync = off\nshared_buffers = 16MB\n";
        if let Some(identity) = identity {
            server.write("data/server.crt", &fs::read(&identity.certificate).unwrap());
            server.write("data/server.key", &fs::read(&identity.key).unwrap());
            settings += "ssl = on\n";
        }
        server.write("data/postgresql.conf", settings.as_bytes());
        server.restart().await;
        server
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// With the user and password.
    pub fn url(&self) -> String {
        self.url_through(&self.address())
    }

    /// The URL by way of another address, such as a `Proxy`'s.
    pub fn url_through(&self, address: &str) -> String {
        format!("postgres://postern:{PASSWORD}@{address}/postgres")
    }

    pub async fn connect(&self) -> tokio_postgres::Client {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Ends every session and stops.
    pub async fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal("INT");
            process.exited().await;
        }
    }

    /// Starts again on the same data and port, stopping first if it still runs.
    pub async fn restart(&mut self) {
        self.stop().await;
        let process = self.spawn("postgres -D data");
        self.process.insert(process).line_with("ready to accept connections").await;
    }

    fn spawn(&self, command_line: &str) -> Process {
        let (program, arguments) = command_line.split_once(' ').unwrap();
        let mut command = Command::new(locate(program));
        command.args(arguments.split(' ')).current_dir(self.directory.path()).env("LC_ALL", "C");
        launch(program, &command)
    }

    fn write(&self, name: &str, content: &[u8]) {
        let path = self.directory.path().join(name);
        fs::write(&path, content).unwrap();
        hand_over(&path, 0o600);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike `kill -9`, this lets it end its children and free its shared memory.
        let Some(process) = &self.process else { return };
        process.signal("QUIT");
        for _ in (0..1000).take_while(|_| process.exit_status().is_none()) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// A block of SQL in the outbox's guide, counted from 0: the table, an insert, and how to mend a row.
pub fn outbox_sql(block: usize) -> String {
    Page::read("docs/outbox.md").blocks("sql")[block].to_owned()
}

pub(super) fn launch(name: &str, command: &Command) -> Process {
    let nobody = NOBODY.to_string();
    let user = ["--reuid", &nobody, "--regid", &nobody, "--clear-groups"];
    Process::launch(name, if is_root() { &user } else { &[] }, command, Stdio::null())
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

pub(super) fn hand_over(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Debian keeps the server's programs off the PATH.
fn locate(program: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed = versions.map(|version| version.path().join("bin").join(program)).filter(|path| path.exists());
    installed.max().unwrap_or_else(|| program.into())
}
