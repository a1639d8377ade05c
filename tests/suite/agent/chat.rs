//! `seamgate chat` in a real terminal: a tmux server of the test's own.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::Project;
use crate::support::shop::{shop, text, wait_until};

/// Runs the chat, and then reports how it left the terminal.
const LAUNCHER: &str = r#"before=$(stty -g)
sh -c 'echo $$ > chat.pid; exec "$0" chat --as alice --session till' "$1"
code=$?
[ "$before" = "$(stty -g)" ] && echo "exit $code, modes restored"
read -r _
"#;

struct Tmux<'a>(&'a Project);

impl<'a> Tmux<'a> {
    fn chat(project: &'a Project) -> Self {
        let tmux = Self::start(project, LAUNCHER);
        tmux.shows("/help");
        tmux
    }

    fn start(project: &'a Project, launcher: &str) -> Self {
        let tmux = Self(project.write("launch.sh", launcher));
        tmux.run(&[
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "sh",
            "launch.sh",
            env!("CARGO_BIN_EXE_seamgate"),
        ]);
        tmux
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S", "tmux.sock"])
            .current_dir(self.0.path(""))
            .env_remove("TMUX");
        command
    }

    fn run(&self, words: &[&str]) -> String {
        let output = self.command().args(words).output().expect("tmux is on PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn keys(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    fn asks(&self, format: &str) -> String {
        self.run(&["display-message", "-p", format]).trim().into()
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        let started = Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            if screen.contains(text) {
                return;
            }
            assert!(started.elapsed() < Duration::from_secs(30), "no {text:?} in\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    fn is_restored(&self, code: i32) {
        self.shows(&format!("exit {code}, modes restored"));
        assert_eq!(self.asks("#{alternate_on} #{cursor_flag} #{mouse_any_flag}"), "0 1 0");
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        // With its only session, the server ends.
        let _ = self.command().arg("kill-session").output();
    }
}

fn scripted_shop() -> Project {
    let shop = shop();
    let calling = |task: &str, tool: &str, amount: u32| {
        let call = json!({"tool": tool, "args": {"order": task, "amount": amount}});
        json!({"if_task": task, "then": [{"calls": [call]}, {"say": format!("{task}: {{{{result}}}}")}]})
    };
    let script = json!([
        calling("slow", "read", 0),
        calling("small", "mail", 2),
        calling("large", "refund", 300),
        {"if_task": "escape", "then": [{"say": "\u{1b}]2;stolen\u{7}\u{1b}[?1049l"}]},
        {"say": "Heard **{{task}}**"},
    ]);
    let confirm =
        r#"pause contains {"reason": "it sends mail", "confirm": true} if input.tool.name == "mail""#;
    shop.write("script.json", script.to_string()).policy("before_tool", "mail", confirm);
    shop
}

#[test]
fn without_a_terminal_it_names_the_alternatives() {
    shop().run(&["chat"]).exits(2).says("needs a terminal").says("seamgate run");
}

#[test]
#[ignore = "needs tmux"]
fn a_conversation_in_tmux() {
    let shop = scripted_shop();
    let tmux = Tmux::chat(&shop);

    tmux.run(&["set-buffer", "日本語のテキストを折り返して表示する\ncafe\u{301} 日本"]);
    tmux.run(&["paste-buffer", "-p"]);
    tmux.shows("cafe\u{301} 日本");
    wait_until(|| tmux.asks("#{cursor_x}") == "11");
    tmux.keys(&["Enter"]);
    tmux.shows("Heard 日本語のテキストを折り返して表示する\n");
    tmux.run(&["resize-window", "-x", "30", "-y", "24"]);
    tmux.shows("  Heard 日本語のテキストを折り\n  返して表示する\n");
    tmux.run(&["resize-window", "-x", "80", "-y", "24"]);

    tmux.keys(&["escape it", "Enter"]);
    tmux.shows(r"\u{1b}]2;stolen\u{7}\u{1b}[?1049l");
    assert_eq!(tmux.asks("#{alternate_on} #{==:#{pane_title},stolen}"), "1 0");

    shop.once("before", "sleep 60");
    tmux.keys(&["slow", "Enter"]);
    wait_until(|| !shop.path("before.sh").exists());
    tmux.keys(&["Escape"]);
    tmux.shows("Cancelled");

    tmux.keys(&["small", "Enter", "y", "Enter"]);
    tmux.shows("Choose, then Enter");
    assert_eq!(shop.read("effects.log"), "");
    tmux.keys(&["y", "Enter"]);
    tmux.shows("small: mail ok");

    tmux.keys(&["C-u", "large", "Enter"]);
    tmux.shows("someone else with the role manager");
    let request = text(&shop.run(&["approvals", "list", "--json"]).last()["id"]);
    tmux.shows(&format!("seamgate approvals approve {request}"));
    shop.run(&["approvals", "approve", &request, "--as", "maria"]).exits(0);
    tmux.shows("maria approved refund");
    tmux.shows("large: refund ok");
    tmux.shows("refunds: 4698 left");
    assert_eq!(shop.read("effects.log").lines().count(), 2);

    shop.policy("before_tool", "limit", "deny contains \"closed\" if input.args.amount");
    tmux.shows("the policies were reloaded");

    tmux.keys(&["C-d"]);
    tmux.is_restored(0);
    tmux.shows("seamgate chat --session till --as alice");
    shop.run(&["audit", "verify", "--replay"]).exits(0);
}

#[test]
#[ignore = "needs tmux"]
fn a_failed_model_is_survived_and_a_termination_restores_the_terminal() {
    let shop = scripted_shop();
    shop.write("script.json", r#"[{"if_task": "slow", "then": [{"calls": [{"tool": "read"}]}]}]"#);
    let tmux = Tmux::chat(&shop);
    tmux.keys(&["off the script", "Enter"]);
    tmux.shows("Stopped:");

    shop.once("before", "sleep 60");
    tmux.keys(&["slow", "Enter"]);
    wait_until(|| !shop.path("before.sh").exists());
    let chat = rustix::process::Pid::from_raw(shop.read("chat.pid").trim().parse().unwrap()).unwrap();
    rustix::process::kill_process(chat, rustix::process::Signal::TERM).unwrap();
    tmux.is_restored(1);
    shop.run(&["audit", "show"]).exits(0).says("aborted");
}

/// A shop whose agent sends three mails, one after another. Each needs a confirmation.
fn mailing_shop() -> Project {
    let shop = crate::approvals::duties::pausing(&[r#""confirm": true, "standing": "1h""#]);
    let mail = |amount: u32| [("mail", json!({"amount": amount}))];
    shop.script(&[&mail(1), &mail(2), &mail(3)]);
    shop
}

#[test]
#[ignore = "needs the tmux that .ci/install.d/tmux installs"]
fn a_requester_confirms_like_calls_for_the_session_in_the_chat() {
    let shop = mailing_shop();
    let tmux = Tmux::chat(&shop);
    tmux.keys(&["Mail them", "Enter"]);
    tmux.shows("[a] also like calls in this session, for 1h");
    tmux.shows("Choose, then Enter");
    tmux.keys(&["a", "Enter"]);
    tmux.shows("Told: mail ok");
    assert_eq!(shop.effects(), ["mail 1", "mail 2", "mail 3"]);
}

#[test]
#[ignore = "needs the tmux that .ci/install.d/tmux installs"]
fn run_with_wait_asks_on_a_terminal_and_ignores_what_was_typed_ahead() {
    let shop = mailing_shop();
    let tmux = Tmux::start(
        &shop,
        r#"until [ -e go ]; do sleep 0.1; done; "$1" run Mail --as alice --wait; echo "exit $?"; read -r _"#,
    );
    tmux.keys(&["no", "Enter"]);
    tmux.shows("no");
    shop.write("go", "");
    tmux.shows("[a] also like calls in this session for 1h");
    tmux.keys(&["y", "Enter"]);
    wait_until(|| tmux.run(&["capture-pane", "-p", "-S", "-100"]).matches("Confirm?").count() == 2);
    assert_eq!(shop.effects(), ["mail 1"]);
    tmux.keys(&["a", "Enter"]);
    tmux.shows("exit 0");
    assert_eq!(shop.effects(), ["mail 1", "mail 2", "mail 3"]);
}
