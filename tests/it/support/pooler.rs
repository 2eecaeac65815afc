//! PgBouncer in transaction mode, in front of a test's PostgreSQL.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::postgres::{PASSWORD, Postgres, hand_over, launch};
use super::process::{Process, free_port};

pub struct Pooler {
    address: String,
    _process: Process,
    _directory: TempDir,
}

impl Pooler {
    /// Its few server connections take turns and are wiped after each transaction, so no session state lasts.
    pub async fn start(server: &Postgres) -> Self {
        let (directory, port, target) = (TempDir::new().unwrap(), free_port(), server.address().replace(':', " port="));
        let settings = format!(
            "[databases]\n* = host={target} user=postern password={PASSWORD}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\nserver_reset_query_always = 1\n\
             server_login_retry = 0\nlog_connections = 0\nlog_disconnections = 0\n"
        );
        fs::write(directory.path().join("pgbouncer.ini"), settings).unwrap();
        // The user that it runs as may have no way into the directory where it is installed.
        let (path, program) = (std::env::var_os("PATH").unwrap(), directory.path().join("pgbouncer"));
        let installed = std::env::split_paths(&path).map(|it| it.join("pgbouncer")).find(|it| it.exists());
        let installed = installed.expect("this test needs pgbouncer: run scripts/test");
        // By another process, since a child that inherits a file open for writing keeps it from being run.
        assert!(Command::new("cp").arg(installed).arg(&program).status().unwrap().success());
        hand_over(directory.path(), 0o700);
        let process = launch("pgbouncer", Command::new(program).arg("pgbouncer.ini").current_dir(directory.path()));
        process.line_with("process up").await;
        Self { address: format!("127.0.0.1:{port}"), _process: process, _directory: directory }
    }

    /// For `Postgres::url_through`.
    pub fn address(&self) -> &str {
        &self.address
    }
}
