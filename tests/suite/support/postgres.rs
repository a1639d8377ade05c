//! A private PostgreSQL server on a free loopback port, from `.ci/install.d/postgres`.
//! The benchmarks use this file too, so it needs nothing else of the suite.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use postgres::{Client, NoTls};
use tempfile::TempDir;

/// The server refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    folder: TempDir,
    port: u16,
    fsync: bool,
}

impl Postgres {
    /// A new cluster, running, with the superuser `postgres` and no password.
    pub(crate) fn new() -> Self {
        Self::with_fsync(false)
    }

    pub(crate) fn with_fsync(fsync: bool) -> Self {
        let asked = Command::new("postgres-prefix").output();
        let asked = asked.expect("run .ci/install.d/postgres, and put target/tools/bin on PATH");
        let installed = PathBuf::from(succeeded(asked).trim()).join("usr");
        let mut server = Self { folder: tempfile::tempdir().unwrap(), port: 0, fsync };
        // Another user may have no way into the checkout. Links are quicker, where they can be made.
        let copy = |how| {
            Command::new("cp")
                .arg(how)
                .arg(installed.join("."))
                .arg(server.folder.path().join("usr"))
                .output()
        };
        assert!(["-al", "-af"].into_iter().any(|how| copy(how).unwrap().status.success()));
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(server.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let settings = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        succeeded(server.run("initdb", &settings));
        // Another test may take the port between our finding it free and the server's binding it.
        for _ in 0..5 {
            server.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if server.try_start() {
                return server;
            }
        }
        panic!("PostgreSQL did not start:\n{}", server.log());
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    #[allow(dead_code, reason = "the benchmarks use this file too, and not this")]
    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn connect(&self) -> Client {
        Client::connect(&self.url(), NoTls).unwrap()
    }

    /// Stops it as a crash would: connections drop, and the next start recovers.
    pub(crate) fn stop(&self) {
        succeeded(self.run("pg_ctl", &["stop", "--mode=immediate"]));
    }

    /// Starts it again, with the same data and port.
    pub(crate) fn start(&self) {
        assert!(self.try_start(), "PostgreSQL did not start:\n{}", self.log());
    }

    /// Restarts it with this certificate, to take no plain connection.
    pub(crate) fn require_tls(&self, certificate: &str, key: &str) {
        self.stop();
        let data = self.folder.path().join("data");
        let owner = data.metadata().unwrap().uid();
        for (name, text) in [
            ("server.crt", certificate),
            ("server.key", key),
            ("postgresql.auto.conf", "ssl = on\n"),
            ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust\n"),
        ] {
            let file = data.join(name);
            std::fs::write(&file, text).unwrap();
            std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
            std::os::unix::fs::chown(&file, Some(owner), None).unwrap();
        }
        self.start();
    }

    fn try_start(&self) -> bool {
        let options = format!("-h 127.0.0.1 -p {} -k '' -c jit=off -c fsync={}", self.port, self.fsync);
        self.run("pg_ctl", &["start", "--log=log", "-o", &options]).status.success()
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn run(&self, program: &str, words: &[&str]) -> Output {
        let folder = self.folder.path();
        let libraries = folder.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let mut command = Command::new(folder.join("usr/lib/postgresql/15/bin").join(program));
        command.args(words).current_dir(folder).env_clear();
        command.env("PGDATA", folder.join("data")).env("LD_LIBRARY_PATH", libraries);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.output().unwrap()
    }
}

/// Its stdout.
#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn the_private_server_keeps_its_data_over_a_restart() {
    let server = Postgres::new();
    server.connect().batch_execute("CREATE TABLE t AS SELECT 7 AS n").unwrap();
    server.stop();
    assert!(Client::connect(&server.url(), NoTls).is_err());
    server.start();
    assert_eq!(server.connect().query_one("SELECT n FROM t", &[]).unwrap().get::<_, i32>(0), 7);
}
