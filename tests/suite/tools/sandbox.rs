//! The sandbox, tried on files and loopback listeners that each test makes for itself.

use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Command;

use crate::support::{Project, Ran};

const BACKENDS: [&str; 2] = ["bubblewrap", "landlock"];
const REFUSED: &str = "FAILED, with no effect: its sandbox cannot be set up";

/// A project whose tool `t` runs `t.sh` in a sandbox, and may be called by anyone.
fn project(backend: &str, settings: &str) -> Project {
    let project = Project::new(&format!(
        "[tools.t]\neffect = 'read'\ncommand = ['/bin/sh', 't.sh']\n\
         [tools.t.sandbox]\nbackend = '{backend}'\n{settings}"
    ));
    project.policy("before_tool", "grant", "allow := true").write("out/old", "old");
    project
}

fn run(project: &Project, script: &str) -> Ran {
    project.write("t.sh", script).run(&["call", "t"])
}

/// Asserts that each of `allowed` succeeds in the sandbox, and that each of `stopped` fails.
#[track_caller]
fn expect(project: &Project, allowed: &[&str], stopped: &[&str]) {
    let attempt = |line: &&str| format!("if ({line}) >/dev/null 2>&1; then echo yes; else echo no; fi\n");
    let ran = run(project, &allowed.iter().chain(stopped).map(attempt).collect::<String>()).exits(0);
    let found: Vec<_> = allowed.iter().chain(stopped).zip(ran.stdout.lines()).collect();
    let wanted = allowed.iter().map(|line| (line, "yes")).chain(stopped.iter().map(|line| (line, "no")));
    assert_eq!(found, wanted.collect::<Vec<_>>(), "{}", project.read("seamgate.toml"));
}

#[test]
fn with_no_sandbox_at_hand_nothing_runs() {
    let project = project("bubblewrap", "write = ['.']");
    project.write("t.sh", "echo > ran").write("bin/plant.sh", "#!/bin/sh\necho > ran");
    // One that a sandboxed tool could have written does not count.
    std::fs::rename(project.path("bin/plant.sh"), project.path("bin/bwrap")).unwrap();
    let call =
        || Ran::from(project.command(&["call", "t"]).env("PATH", project.path("bin")).output().unwrap());
    call().exits(1).says(REFUSED).says("install the bubblewrap package");

    project.write("seamgate.toml", project.read("seamgate.toml").replace("backend = 'bubblewrap'", ""));
    call().exits(1).says("install the bubblewrap package").says("landlock: it cannot protect");
    assert!(!project.path("ran").exists());
}

#[test]
fn what_cannot_be_guaranteed_is_refused() {
    for (settings, words) in [
        ("write = ['.']", "inside a writable folder; use bubblewrap"),
        ("max_processes = 9", "`max_processes` needs bubblewrap"),
        ("unix_sockets = true", "`unix_sockets` needs bubblewrap"),
        ("write = ['policies']", "holds policies"),
        ("write = ['policies/grant.rego']", "holds policies"),
        ("read = ['.seamgate']", "must be out of its reach"),
        ("[store]\nurl = 'sqlite:store.db'", "in a folder of its own"),
        ("write = ['missing']", "create it, or correct its name"),
        ("write = ['out', 'out/link']", "a link that a sandboxed tool could replace"),
    ] {
        let project = project("landlock", settings);
        symlink("..", project.path("out/link")).unwrap();
        run(&project, "echo > out/ran").exits(1).says(REFUSED).says(words);
        assert!(!project.path("out/ran").exists());
    }
    Project::new("[tools.t]\nsandbox = {}").run(&["call", "t"]).exits(2).says("`sandbox` needs a `command`");
    project("landlock", "netwrok = true").run(&["call", "t"]).exits(2).says("`network`");
}

#[test]
#[ignore = "needs bubblewrap and Landlock"]
fn only_declared_paths_are_within_reach() {
    for backend in BACKENDS {
        let other = Project::empty();
        other.write("shared/a", "a").write("private/b", "b");
        let [shared, private] = ["shared", "private"].map(|name| other.path(name).display().to_string());
        let project = project(
            backend,
            &format!(
                "write = ['out']\nread = ['{shared}']\nhide = ['.env']\n\
                 [credentials.c]\ntools = ['t']\nfile = 'keys/token'"
            ),
        );
        project.write(".env", "x").write("keys/token", "tok-1");
        run(&project, "true").exits(0);
        project.run(&["audit", "key"]).exits(0);
        expect(
            &project,
            &[
                "echo new > out/new && mkdir out/d && mv out/old out/d",
                "cat seamgate.toml policies/grant.rego",
                &format!("cat {shared}/a"),
                "echo a > $TMPDIR/a && echo b > $HOME/b",
                "test $SEAMGATE_CREDENTIAL = tok-1",
            ],
            &[
                "cat .seamgate/store.db",
                "cat .seamgate/store.db-key",
                "chmod 666 .seamgate/store.db-key",
                "ln .seamgate/store.db-key out/key",
                "cat .env",
                "cat keys/token",
                "echo > top",
                "echo >> seamgate.toml",
                "rm policies/grant.rego",
                &format!("echo > {shared}/a"),
                &format!("cat {private}/b"),
                &format!("ln -s {private}/b out/link && cat out/link"),
                // This test's own process.
                &format!("kill -0 {}", std::process::id()),
                &format!("cat /proc/{}/environ", std::process::id()),
                "grep -q 'CapEff:.*[1-9a-f]' /proc/self/status",
            ],
        );
        assert_eq!(project.read("out/new"), "new\n");
        assert_eq!(project.path(".seamgate/store.db-key").metadata().unwrap().permissions().mode() & 0o77, 0);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_harness_is_protected_inside_a_writable_folder() {
    let project = project(
        "bubblewrap",
        "write = ['.']\nread = ['.git']\n[policy]\npaths = ['policies', 'conf/rules']\n\
         [store]\nurl = 'sqlite:var/gate/s.db'\n[tools.pay]\ncommand = ['./pay.sh']",
    );
    project
        .write("conf/rules/a.yaml", "1")
        .write("lib/b.yaml", "2")
        .write(".git/config", "")
        .write("pay.sh", "");
    symlink("../lib/b.yaml", project.path("policies/b.yaml")).unwrap();
    expect(
        &project,
        &[
            "echo > top && chmod +x top",
            "mkdir target && rm -r out",
            "echo > conf/new",
            "cat conf/rules/a.yaml",
        ],
        &[
            "cat var/gate/s.db",
            "echo > var/gate/s.db-wal",
            "mv var/gate var/moved",
            "mv var moved",
            "echo >> seamgate.toml",
            "mv top seamgate.toml",
            "echo > policies/new.rego",
            "mv policies moved",
            "mv conf moved",
            "echo > lib/b.yaml",
            "echo > .git/config",
            "echo > pay.sh",
        ],
    );
    project.run(&["audit", "verify", "--replay"]).exits(0);

    let bare = Project::new(
        "controls.roles.grants.dev = ['t']\nprincipals.al.roles = ['dev']\n\
         [tools.t]\neffect = 'read'\ncommand = ['sh', '-c', 'mkdir -p policies; echo > policies/a.rego']\n\
         sandbox.write = ['.']",
    );
    bare.run(&["call", "t", "--as", "al"]).exits(1).says("Read-only file system");
}

#[test]
#[ignore = "needs bubblewrap, Landlock and Python"]
fn the_network_and_unix_sockets_are_closed_until_asked_for() {
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    udp.set_nonblocking(true).unwrap();
    // A virtual environment's link would be outside the sandbox.
    let real = Command::new("python3")
        .args(["-c", "import os, sys; print(os.path.realpath(sys.executable))"])
        .output();
    let real = Ran::from(real.unwrap()).exits(0).stdout;
    let python = |code: &str| format!("'{}' -c \"from socket import *; {code}\"", real.trim());
    let connect = python(&format!("create_connection(('127.0.0.1', {}))", tcp.local_addr().unwrap().port()));
    let port = udp.local_addr().unwrap().port();
    let send = python(&format!("socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {port}))")) + "; true";
    let stream = python("socket(AF_UNIX).connect('out/stream')");
    let datagram = python("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 'out/datagram')");
    let pair = python("socketpair()");
    let check = |backend, settings: &str, allowed: &[&str], stopped: &[&str]| {
        let project = project(backend, &format!("write = ['out']\ntoolchains = true\n{settings}"));
        let _stream = UnixListener::bind(project.path("out/stream")).unwrap();
        let _datagram = UnixDatagram::bind(project.path("out/datagram")).unwrap();
        expect(&project, allowed, stopped);
        udp.recv(&mut [0]).is_ok()
    };
    for backend in BACKENDS {
        assert!(!check(backend, "", &[&pair, &send], &[&connect, &stream, &datagram]));
        assert!(check(backend, "network = true", &[&connect, &send], &[&stream, &datagram]));
    }
    check("bubblewrap", "unix_sockets = true", &[&stream, &datagram], &[&connect]);
}

#[test]
#[ignore = "needs bubblewrap and Landlock"]
fn limits_hold() {
    for backend in BACKENDS {
        let limits =
            "max_memory_bytes = 100_000_000\nmax_cpu_time = '1s'\nmax_file_bytes = 4096\nmax_open_files = 20";
        expect(
            &project(backend, &format!("write = ['out']\n{limits}")),
            &[
                "head -c 4096 /dev/zero > out/f",
                "dd bs=20M count=1 </dev/zero",
                "paste $(yes t.sh | head -9)",
            ],
            &[
                "head -c 4097 /dev/zero > out/f",
                "dd bs=200M count=1 </dev/zero",
                "paste $(yes t.sh | head -30)",
                "while :; do :; done",
                "ulimit -n 21",
            ],
        );
    }
    let project = project("bubblewrap", "max_processes = 8");
    let sleepers = |count| format!("for each in $(seq {count}); do sleep 9 & done");
    if rustix::process::getuid().is_root() {
        run(&project, "true").exits(1).says("does not hold root to `max_processes`");
    } else {
        expect(&project, &[&sleepers(2)], &[&sleepers(20)]);
    }
}

#[test]
#[ignore = "needs bubblewrap and Landlock"]
fn a_sandboxed_tool_dies_with_the_harness() {
    for (backend, detach) in [("bubblewrap", "setsid"), ("landlock", "")] {
        let project = project(backend, "write = ['out']");
        project.write("t.sh", format!("{detach} sh -c 'exec sleep 100 > out/alive' & wait"));
        assert!(Command::new("mkfifo").arg(project.path("out/alive")).status().unwrap().success());
        let mut harness = project.command(&["call", "t"]).env("TMPDIR", project.path("out")).spawn().unwrap();
        let (path, (tell, told)) = (project.path("out/alive"), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            let mut pipe = std::fs::File::open(path).unwrap();
            tell.send(1).and_then(|()| tell.send(pipe.read(&mut [0]).unwrap()))
        });
        let next = || told.recv_timeout(std::time::Duration::from_secs(30));
        let started = next();
        harness.kill().unwrap();
        harness.wait().unwrap();
        assert_eq!((started, next()), (Ok(1), Ok(0)), "{backend}");
    }
}

#[test]
#[ignore = "needs bubblewrap and Landlock"]
fn a_probe_shares_the_sandbox_and_a_missing_program_has_no_effect() {
    for backend in BACKENDS {
        let project = Project::new(&format!(
            "[tools.t]\ncommand = ['false']\nreconcile = ['./probe.sh']\nsandbox.backend = '{backend}'\n\
             [tools.gone]\ncommand = ['./gone']\nsandbox.backend = '{backend}'"
        ));
        let probe = "#!/bin/sh\ntest -r t.txt && ! cat .seamgate/store.db && echo '{\"happened\": true}'";
        project.policy("before_tool", "grant", "allow := true").write("probe.sh", probe).write("t.txt", "");
        project.run(&["call", "t"]).exits(0).says("The call took effect.");
        project.run(&["call", "gone"]).exits(1).says(REFUSED).says("gone is not there");
    }
}

#[test]
#[ignore = "needs bubblewrap, and Rust from rustup"]
fn cargo_test_runs_in_a_writable_project() {
    let project = project("bubblewrap", "write = ['.']\ntoolchains = true");
    project.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'");
    project
        .write("src/lib.rs", "#[test]\nfn a() { assert!(std::fs::read(\".seamgate/store.db\").is_err()) }");
    run(&project, "cargo test --offline --lib").exits(0).says("1 passed");
    assert!(project.path("Cargo.lock").exists());
}

#[test]
#[ignore = "needs bubblewrap and Landlock"]
fn a_sandboxed_tool_has_all_of_its_input_and_no_other_descriptor() {
    for (backend, bytes) in BACKENDS.into_iter().flat_map(|backend| [(backend, 10), (backend, 1_000_000)]) {
        let project = project(backend, "");
        let args = format!(r#"{{"memo":"{}"}}"#, "x".repeat(bytes));
        for read in ["wc -c", "cat /dev/stdin | wc -c"] {
            project.write("t.sh", format!("{read}; if (: <&3) 2>/dev/null; then echo leaked; fi"));
            let ran = project.run_with_input(&["call", "t", "--args", "-"], &args).exits(0);
            assert_eq!(ran.stdout.trim(), (args.len() + 1).to_string(), "{backend}: {read}");
        }
    }
}
