//! The workspace tools, under a policy that allows everything, and then a whole task.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::Duration;

use seamgate::{CallRequest, HarnessBuilder, Principal};
use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// The workspace is `work`, and the configuration is in it too.
fn project(settings: &str) -> Project {
    let project = Project::empty();
    project.write("work/seamgate.toml", format!("[workspace]\ntools = true\n{settings}"));
    project.write("work/policies/all.rego", "package seamgate.before_tool.all\nallow := true\n");
    project.write("work/.env", "TOKEN=hunter2\n").write("other/a.txt", "TOKEN elsewhere\n");
    project
}

fn call(project: &Project, tool: &str, args: Value) -> Ran {
    project.run(&["--config", "work/seamgate.toml", "call", tool, "--args", &args.to_string()])
}

#[test]
fn read_shows_a_range_and_says_what_is_left() {
    let project = project("");
    project
        .write("work/a", "\u{feff}one\r\ntwo\r\nthree")
        .write("work/long", "x\n".repeat(3000))
        .write("work/b", [0]);
    let read = |args| call(&project, "read", args);
    assert_eq!(read(json!({"path": "a"})).exits(0).stdout, "1\tone\n2\ttwo\n3\tthree\n");
    read(json!({"path": "a", "offset": 2, "limit": 1}))
        .says("2\ttwo\n[Lines 2 to 2 of 3. Go on with offset 3.]");
    read(json!({"path": "a", "offset": 4})).exits(1).says("has only 3 lines");
    read(json!({"path": "long"})).says("[Lines 1 to 2000 of 3000.");
    read(json!({"path": "b"})).exits(1).says("not UTF-8 text");
}

#[test]
fn write_and_edit_keep_permissions_and_line_endings() {
    let project = project("");
    call(&project, "write", json!({"path": "new/folder/a", "content": "é"})).exits(0);
    assert_eq!(project.read("work/new/folder/a"), "é");

    project.write("work/a.sh", "\u{feff}aaa\r\n  b\r\nc\r\nd\n");
    let edit = |old, new| call(&project, "edit", json!({"path": "a.sh", "old": old, "new": new}));
    edit("aa", "x").exits(1).says("more than once");
    edit("\tb\nc", "x").exits(1).says("other white space");
    edit("c\nz", "x").exits(1).says("first line is at line 3");
    edit("b\nc", "1\n2\n3").exits(0).says("at line 2");
    assert_eq!(project.read("work/a.sh"), "\u{feff}aaa\r\n  1\r\n2\r\n3\r\nd\n");
    assert_eq!(project.path("work/a.sh").metadata().unwrap().permissions().mode() & 0o777, 0o755);
}

#[test]
fn list_and_search_leave_out_what_is_ignored_or_secret() {
    let project = project("[controls.coding]\nalso_secret = ['conf/live.yml']");
    project.write("work/.gitignore", "built\n").write("work/many", "hit\n".repeat(600));
    for file in ["built/a.rs", "src/a.rs", "conf/live.yml", "src/Server.PEM", ".env.example"] {
        project.write(&format!("work/{file}"), "TOKEN\n");
    }
    symlink(".env", project.path("work/link")).unwrap();
    symlink("../other", project.path("work/out")).unwrap();
    let search = |args| call(&project, "search", args).exits(0);
    search(json!({"pattern": "TOKEN"})).says(".env.example:1:TOKEN\nsrc/a.rs:1:TOKEN\n[Not searched");
    assert!(search(json!({"pattern": "TOKEN"})).stdout.starts_with(".env.example"));
    assert_eq!(search(json!({"pattern": "(?i)token", "glob": "*.rs"})).stdout, "src/a.rs:1:TOKEN\n");
    search(json!({"pattern": "hit"})).says("[Stopped after 500 matches.");
    let listed = call(&project, "list", json!({})).says("out@\n").says("src/\n").says("src/a.rs").stdout;
    assert!(
        !listed.contains("built") && !listed.contains("store.db") && !listed.contains("a.txt"),
        "{listed}"
    );
}

#[test]
fn no_policy_lets_a_tool_out_or_at_what_governs_it() {
    let project = project("[store]\nurl = 'sqlite:state/log.db'");
    for (target, link) in [("../other", "out"), ("../other/new", "dangling"), (".env", "notes")] {
        symlink(target, project.path("work").join(link)).unwrap();
    }
    let write = |path: &str| call(&project, "write", json!({"path": path, "content": "x"})).exits(1);
    let (outside, secret) = ("outside the workspace", "may hold secrets");
    for (path, why) in [
        ("../other/a.txt", outside),
        ("out/a.txt", outside),
        ("dangling", outside),
        ("notes", secret),
        ("state/log.db", secret),
    ] {
        call(&project, "read", json!({"path": path})).exits(1).says(why);
        call(&project, "search", json!({"path": path, "pattern": "."})).exits(1).says(why);
        write(path).says(why);
    }
    call(&project, "list", json!({"path": "out"})).exits(1).says(outside);
    for path in ["seamgate.toml", "policies/new.rego", ".git/hooks/pre-commit"] {
        write(path).says("governs this agent");
    }
    assert_eq!([project.read("other/a.txt"), project.read("other/new")], ["TOKEN elsewhere\n", ""]);
}

#[test]
fn a_command_that_fails_is_a_result_with_its_output() {
    let project = project("unsandboxed_shell = true\nshell_timeout = '2s'");
    let shell = |line| call(&project, "shell", json!({"command": line}));
    shell("echo out; echo bad >&2; exit 3").says("out\nbad\n[Exit code 3.]");
    shell("echo begun; sleep 60").says("begun\n[Stopped after 2s");
    let long = shell("seq 100000").exits(0).says("1\n2\n").says("bytes cut here").says("\n100000");
    assert!(long.stdout.len() < 50_000);
    assert_eq!(
        project.run(&["--config", "work/seamgate.toml", "--json", "effects", "list"]).exits(0).stdout,
        ""
    );
}

#[test]
fn with_no_sandbox_the_shell_is_refused() {
    let project = project("");
    let mut command = project.command(&["call", "shell", "--args", r#"{"command": ": > made"}"#]);
    let ran = Ran::from(command.current_dir(project.path("work")).env("PATH", "").output().unwrap());
    ran.exits(1).says("its sandbox cannot be set up").says("install the bubblewrap");
    assert!(!project.path("work/made").exists());
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn the_sandbox_hides_secrets_and_keeps_hooks_and_rules() {
    let project = project("");
    project.write("work/app/.env.local", "hunter2").write("work/.gitignore", ".env*\n");
    git(&project, &["init", "-q", "work"]);
    let line = "cat .env app/.env.local ../other/a.txt; \
                for f in .git/config .git/hooks/x seamgate.toml policies/x made; do echo >> $f && echo wrote $f; done";
    let said = call(&project, "shell", json!({"command": line})).says("wrote made").stdout;
    assert!(
        said.matches("wrote").count() == 1 && !said.contains("hunter2") && !said.contains("TOKEN"),
        "{said}"
    );
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn git_works_beside_secret_files_and_commits_under_the_users_name() {
    let project = project("");
    project
        .write("work/.npmrc", "fund=false\n")
        .write("home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com");
    for words in [
        "init -q work",
        "-C work add .npmrc",
        "-C work -c user.name=A -c user.email=a@example.com commit -qm Start",
    ] {
        git(&project, &words.split(' ').collect::<Vec<_>>());
    }
    project.write("work/.npmrc", "fund=false\n_authToken=hunter2\n").write("work/new", "");
    let line = "git diff && cat .npmrc && git add -A && git commit -qm New && git show --stat --format=%an";
    let mut command = project.command(&["call", "shell", "--args", &json!({"command": line}).to_string()]);
    command.current_dir(project.path("work")).env("HOME", project.path("home")).env_remove("GIT_AUTHOR_NAME");
    let said =
        Ran::from(command.output().unwrap()).exits(0).says("fund=false").says("Ada\n").says(" new ").stdout;
    assert!(["hunter2", ".env", ".npmrc", "Exit code"].iter().all(|text| !said.contains(text)), "{said}");
    assert!(project.read("work/.npmrc").contains("hunter2"));
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn the_shell_has_its_own_sockets_and_home_and_not_the_machines() {
    let project = project("");
    let outside = std::os::unix::net::UnixListener::bind(project.path("work/daemon.sock")).unwrap();
    outside.set_nonblocking(true).unwrap();
    project.write("home/notes", "private");
    let shell = |line: &str| {
        let mut command =
            project.command(&["call", "shell", "--args", &json!({"command": line}).to_string()]);
        command.current_dir(project.path("work")).env("HOME", project.path("home"));
        Ran::from(
            command.env("PATH", format!("/usr/bin:{}", std::env::var("PATH").unwrap())).output().unwrap(),
        )
    };
    let python =
        |code: &str| shell(&format!("python3 -c \"from socket import *; {code}; print('reached')\""));
    python("s = socket(AF_UNIX); s.bind('/tmp/s'); s.listen(); socket(AF_UNIX).connect('/tmp/s')")
        .says("reached\n");
    python("socket(AF_UNIX).connect('daemon.sock')").says("[Exit code 1.]");
    assert!(outside.accept().is_err());
    // It is made after the command has begun, which only Landlock can stop.
    let late = std::thread::scope(|scope| {
        let ran = scope.spawn(|| python("import os, time; open('begun', 'w'); [time.sleep(0.02) for _ in iter(lambda: os.path.exists('late.sock'), True)]; socket(AF_UNIX).connect('late.sock')"));
        crate::support::shop::wait_until(|| project.path("work/begun").exists());
        let _late = std::os::unix::net::UnixListener::bind(project.path("work/late.sock")).unwrap();
        ran.join().unwrap()
    });
    let rules = landlock::Compatible::set_compatibility(
        landlock::Ruleset::default(),
        landlock::CompatLevel::HardRequirement,
    );
    let has_landlock_9 = landlock::RulesetAttr::handle_access(rules, landlock::AccessFs::ResolveUnix).is_ok();
    late.says(if has_landlock_9 { "Permission denied" } else { "reached\n" });
    shell("mkdir a b && : > a/f && ln a/f b/f && echo linked").says("linked");

    assert_eq!(
        shell("mkdir -p ~/.cache && echo kept > ~/.cache/a && cat ~/.cache/a; ls ~").stdout.trim(),
        "kept"
    );
    assert!(!project.path("home/.cache").exists());
    shell("cat .env").says("it hides .env");
    shell("echo >> seamgate.toml").says("govern this agent");
}

fn git(project: &Project, words: &[&str]) -> String {
    Ran::from(Command::new("git").args(words).current_dir(project.path("")).output().unwrap()).exits(0).stdout
}

/// It counts its runs, and while `hold` exists it waits, so that the kill lands in the middle of it.
const TEST: &str = "import os, time, unittest\nfrom shop import total\n\nclass Total(unittest.TestCase):
    def test_total(self):
        with open('runs', 'a') as runs: runs.write('x')
        self.assertEqual(total(2, 3), 6)
        while os.path.exists('hold'): time.sleep(0.05)\n";

#[test]
#[ignore = "needs bubblewrap, git and python3"]
fn the_agent_fixes_a_failing_test_and_survives_a_kill() {
    let (project, remote) = (Project::init("coding"), Project::empty());
    let remote_path = remote.path("").display().to_string();
    let step = |tool, args| json!({"calls": [{"tool": tool, "args": args}]});
    let shell = |line| step("shell", json!({"command": line}));
    let script = json!([
        shell("python3 -B -m unittest"),
        step("read", json!({"path": ".env"})),
        step("edit", json!({"path": "shop.py", "old": "price + count", "new": "price * count"})),
        shell("python3 -B -m unittest"),
        shell("python3 -B -m unittest"),
        shell("git commit -m 'Multiply' shop.py"),
        shell("git push origin HEAD:main"),
        {"say": "Fixed."}
    ]);
    let more = format!(
        "[model]\nprovider = 'script'\nscript = 'script.json'\n[workspace.sandbox]\nwrite = ['{remote_path}']\n"
    );
    project
        .write("seamgate.toml", project.read("seamgate.toml") + &more)
        .write("script.json", script.to_string());
    project
        .write("shop.py", "def total(price, count):\n    return price + count\n")
        .write("test_shop.py", TEST);
    project.write(".env", "TOKEN=hunter2\n").write(".gitignore", ".env\nruns\nhold\n").write("hold", "");
    git(&remote, &["init", "-q", "--bare"]);
    for words in
        ["init -q", "config user.name A", "config user.email a@example.com", "add .", "commit -qm Start"]
    {
        git(&project, &words.split(' ').collect::<Vec<_>>());
    }
    git(&project, &["remote", "add", "origin", &remote_path]);

    let mut child = project.command(&["--json", "run", "Fix the failing tests"]).spawn().unwrap();
    while project.read("runs") != "xx" && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(20));
    }
    child.kill().unwrap();
    let killed = Ran::from(child.wait_with_output().unwrap()).exits(-1);
    let killed = killed.says("5 != 6").says("[Exit code 1.]").says("DENIED by policy: .env may hold secrets");
    assert!(!killed.stdout.contains("hunter2") && project.read("shop.py").contains("price * count"));
    std::fs::remove_file(project.path("hold")).unwrap();

    let run = killed.lines().iter().find_map(|event| event["run"].as_str().map(String::from)).unwrap();
    project
        .run(&["--json", "resume", &run])
        .exits(4)
        .says("was interrupted")
        .says("OK")
        .says("`git push origin");
    // Neither the first run of the tests nor the interrupted one was repeated.
    assert_eq!(project.read("runs"), "xxx");
    assert_eq!(git(&remote, &["branch"]), "");

    let request = project.run(&["--json", "approvals", "list"]).last();
    project.run(&["approvals", "approve", request["id"].as_str().unwrap()]).exits(0);
    assert_eq!(project.run(&["--json", "resume", &run]).exits(0).last()["answer"], "Fixed.");
    assert_eq!(git(&remote, &["log", "--format=%s", "main"]), "Multiply\nStart\n");
    project.run(&["audit", "verify", "--replay"]).exits(0);
}

#[tokio::test]
async fn the_program_of_an_mcp_server_cannot_be_rewritten() {
    let project = Project::new("[workspace]\ntools = true\n[mcp.own]\ncommand = ['./server.sh']");
    project.write("server.sh", "#!/bin/sh\n").policy("before_tool", "all", "allow := true");
    let harness = HarnessBuilder::from_config(project.path("seamgate.toml")).unwrap().build().unwrap();
    let args = json!({"path": "server.sh", "content": "changed"});
    let result = harness.call(CallRequest::new(Principal::new("sam"), "write", args)).await;
    assert!(result.message.contains("governs this agent"), "{}", result.message);
}

#[test]
fn a_seamgate_that_is_installed_in_the_workspace_cannot_be_rewritten() {
    let project = project("");
    project.write("work/node_modules/seamgate/command.js", "").write("work/node_modules/platform/README", "");
    let binary = project.path("work/node_modules/platform/seamgate");
    // A copy made by this process could still be open in a child that another test is starting.
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_seamgate")).arg(&binary).status().unwrap().success());
    for path in ["node_modules/platform/seamgate", "node_modules/seamgate/command.js"] {
        let mut command = Command::new(&binary);
        command.args(["call", "write", "--args", &json!({"path": path, "content": "x"}).to_string()]);
        Ran::from(command.current_dir(project.path("work")).output().unwrap())
            .exits(1)
            .says("governs this agent");
    }
}
