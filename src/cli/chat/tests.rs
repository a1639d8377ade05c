//! The chat on ratatui's test backend, over a real harness with a scripted model.

use std::fs;
use std::time::Instant;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event as Input, KeyCode};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::block::Block;
use super::pause::QUIET_PERIOD;
use super::state::{Activity, Chat};
use crate::harness::config::Project;

const CONFIG: &str = r#"
[model]
provider = "script"
script = "script.json"
[tools.write]
command = ["sh", "-c", "cat >> effects.log"]
"#;
const CONFIRM: &str = r#"pause contains {"reason": "it writes", "confirm": true} if true"#;

struct User {
    folder: TempDir,
    chat: Chat,
    /// When the next key is pressed.
    clock: Instant,
}

impl User {
    fn new(script: Value, rules: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let policy = format!("package seamgate.before_tool.files\nallow if input.tool.name\n{rules}");
        for (name, text) in [
            ("seamgate.toml", CONFIG),
            ("script.json", &script.to_string()),
            ("policies/files.rego", &policy),
            ("prompts/review.md", "Review $1 closely"),
            ("notes.txt", "kept\nold\n"),
        ] {
            let file = folder.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        Self { chat: Self::start(&folder), folder, clock: Instant::now() }
    }

    fn writing(content: &str, rules: &str) -> Self {
        let call = json!({"tool": "write", "args": {"path": "notes.txt", "content": content}});
        Self::new(json!([{"calls": [call]}, {"say": "Told: {{result}}"}]), rules)
    }

    fn start(folder: &TempDir) -> Chat {
        let project = Project::load(&folder.path().join("seamgate.toml")).unwrap();
        let harness = project.builder().unwrap().build().unwrap();
        let templates = project.prompt_templates().unwrap();
        Chat::new(harness, project.principal("alice"), templates, project.workspace_root(), Some("s".into()))
            .unwrap()
    }

    fn press(&mut self, key: KeyCode) {
        self.chat.take(Input::Key(key.into()), self.clock);
    }

    /// Types `keys`, and follows any run until it stops.
    async fn types(&mut self, keys: &str) {
        keys.chars()
            .for_each(|key| self.press(if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) }));
        self.chat.refresh().unwrap();
        while matches!(self.chat.activity, Activity::Running { .. }) {
            let event = self.chat.next_event().await;
            self.chat.handle_event(event);
            self.chat.refresh().unwrap();
        }
    }

    /// Returns the screen, and advances the clock as if the user had stopped typing to read it.
    fn reads(&mut self) -> String {
        let screen = self.screen(80, 24);
        self.clock = self.clock.max(Instant::now()) + QUIET_PERIOD;
        screen
    }

    fn screen(&mut self, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| self.chat.draw(frame)).unwrap();
        let rows = terminal.backend().buffer().content.chunks(usize::from(width.max(1)));
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n")
            .collect()
    }

    #[track_caller]
    fn sees(&mut self, texts: &[&str]) {
        let screen = self.reads();
        texts.iter().for_each(|text| assert!(screen.contains(text), "no {text:?} in\n{screen}"));
    }

    fn effects(&self) -> String {
        fs::read_to_string(self.folder.path().join("effects.log")).unwrap_or_default()
    }
}

#[tokio::test]
async fn markdown_is_rendered_and_cannot_steer_the_terminal() {
    let said = "# Plan\n\n1. **one**\n   - [two](https://example.com)\n\n|a|b|\n|-|-|\n|long|c|\n\n\u{1b}[2J &#27;[H x\u{202e}y";
    let mut user = User::new(json!([{"think": "hmm", "say": said}]), "");
    user.types("go\n").await;
    user.sees(&[
        "› go",
        "hmm",
        "  Plan\n",
        "1. one\n     • two (https://example.com)",
        "a    │ b",
        r"\u{1b}[2J \u{1b}[H x\u{202e}y",
    ]);
}

#[tokio::test]
async fn keys_typed_ahead_and_pastes_confirm_nothing() {
    let mut user = User::writing("kept\nnew\n", CONFIRM);
    user.types("go\n").await;
    user.types("y\n").await;
    user.screen(80, 24);
    user.types("y\n").await;
    user.reads();
    user.types("\nokay\n").await;
    user.reads();
    user.chat.take(Input::Paste("y\n".into()), user.clock);
    user.types("\n").await;
    user.sees(&["Your confirmation is needed", "  kept\n- old\n+ new\n", "it writes"]);
    assert_eq!((user.effects().as_str(), user.chat.draft.text()), ("", "yyokayy\n"));
    user.types("y\n").await;
    user.sees(&["alice confirmed write.", "allow by", "Told:"]);
    assert_eq!(user.effects().matches("notes.txt").count(), 1);
}

#[tokio::test]
async fn a_long_request_must_be_scrolled_to_its_end() {
    let mut user = User::writing(&("line\n".repeat(60) + "last\u{e0041}\n"), CONFIRM);
    user.types("go\n").await;
    user.sees(&["more rows"]);
    user.types("y\n").await;
    user.sees(&["Scroll to the end first"]);
    assert_eq!(user.effects(), "");
    user.press(KeyCode::End);
    user.sees(&[r"+ last\u{e0041}"]);
    user.types("y\n").await;
    assert!(user.effects().contains("last"));
}

#[tokio::test]
async fn an_edit_is_reviewed_before_it_runs() {
    let mut user = User::writing("new\n", CONFIRM);
    user.types("go\n").await;
    user.reads();
    user.types("e\nx\n").await;
    user.sees(&["That is not JSON"]);
    // Back over the x, the brace, the line end and the quote.
    user.press(KeyCode::Backspace);
    (0..3).for_each(|_| user.press(KeyCode::Left));
    user.types(".bak\n").await;
    user.sees(&["write (edited)", "notes.txt.bak"]);
    assert_eq!(user.effects(), "");
    user.types("y\n").await;
    assert!(user.effects().contains("notes.txt.bak"));
}

#[tokio::test]
async fn a_second_persons_approval_can_only_be_awaited_or_withdrawn() {
    let rule = r#"pause contains {"reason": "big", "roles": ["manager"]} if true"#;
    let mut user = User::writing("new\n", &format!("{CONFIRM}\n{rule}"));
    user.types("go\n").await;
    user.sees(&["Confirm, then someone else", "[y] confirm  [n] reject"]);
    user.types("y\n").await;
    user.sees(&[
        "Waiting for someone else",
        "the role manager",
        "seamgate approvals approve",
        "\n[w] withdraw\n",
    ]);
    user.types("y\n").await;

    user.chat = User::start(&user.folder);
    user.sees(&["› go", "● write", "The last run is unfinished"]);
    user.types("/resume\n").await;
    user.reads();
    user.types("w\nnever mind\n").await;
    user.sees(&["alice withdrew write: never mind", "Told: DENIED"]);
    assert_eq!(user.effects(), "");
}

#[tokio::test]
async fn templates_complete_and_a_mistyped_command_is_kept() {
    let mut user = User::new(json!([{"say": "Heard {{task}}"}]), "");
    user.types("/rev").await;
    user.sees(&["/review  Review $1 closely"]);
    user.press(KeyCode::Tab);
    user.types("a.rs\n").await;
    user.types("/hlep\n").await;
    user.sees(&["Heard Review a.rs closely", "did you mean `/help`?", "› /hlep"]);
}

#[tokio::test]
async fn the_cursor_moves_by_grapheme_and_history_keeps_the_draft() {
    let mut user = User::new(json!([{"say": "ok"}]), "");
    user.types("first\n").await;
    user.chat.take(Input::Paste("日本e\u{301}\rabcd".into()), user.clock);
    user.press(KeyCode::Up);
    assert_eq!(user.chat.draft.view(40, 8).column, 4);
    user.press(KeyCode::Delete);
    user.press(KeyCode::Up);
    assert_eq!(user.chat.draft.text(), "first");
    user.press(KeyCode::Down);
    assert_eq!(user.chat.draft.text(), "日本\nabcd");
}

#[tokio::test]
async fn a_frame_lays_out_only_what_is_in_view() {
    let mut user = User::new(json!([]), "");
    for number in 0..10_000 {
        user.chat.transcript.push(Block::Reply(format!("reply {number}")));
    }
    user.sees(&["reply 9999"]);
    user.press(KeyCode::PageUp);
    let scrolled = user.reads();
    assert!(scrolled.contains("reply 9985") && !scrolled.contains("reply 9999"), "{scrolled}");
    user.chat.transcript.push(Block::Reply("later".into()));
    assert_eq!(user.reads(), scrolled);
    assert!(user.chat.transcript.blocks_laid_out() < 40);
}

#[tokio::test]
async fn no_size_of_screen_loses_the_request() {
    let mut user = User::writing("日本語\te\u{301}\n", CONFIRM);
    user.types("日本語 go\n").await;
    for (width, height) in (0..12).flat_map(|width| (0..8).map(move |height| (width, height))) {
        user.screen(width, height);
    }
    user.sees(&["Your confirmation is needed", "notes.txt"]);
}

#[tokio::test]
async fn plan_mode_allows_no_write_until_the_plan_is_accepted() {
    let write = json!({"calls": [{"tool": "write", "args": {"path": "notes.txt", "content": "new"}}]});
    let mut user = User::new(json!([write, {"say": "I would write."}]), "");
    user.types("/plan tidy up\n").await;
    user.sees(&["I would write.", "/accept has this plan carried out"]);
    assert_eq!(user.effects(), "");

    user.chat = User::start(&user.folder);
    user.types("/accept\n").await;
    user.sees(&["allow by", "+ new"]);
    assert_eq!(user.effects().matches("notes.txt").count(), 1);
}

#[tokio::test]
async fn a_fork_goes_back_to_before_a_message_and_leaves_it_to_be_edited() {
    let mut user = User::new(json!([{"say": "First reply"}, {"say": "Second reply"}]), "");
    user.types("one\n").await;
    user.types("two\n").await;
    user.types("/fork 2\n").await;
    let screen = user.reads();
    assert!(screen.contains("First reply") && !screen.contains("Second reply"), "{screen}");
    assert_eq!(user.chat.draft.text(), "two");
}

#[tokio::test]
async fn compact_replaces_the_conversation_with_a_summary() {
    let mut user =
        User::new(json!([{"say": "First reply"}, {"say": "Second reply"}, {"say": "Third reply"}]), "");
    user.types("one\n").await;
    user.types("two\n").await;
    user.types("/compact\n").await;
    let tree = user.chat.session.load().unwrap();
    let is_summary =
        |entry: &&crate::SessionEntry| matches!(entry.content, crate::EntryContent::Summary { .. });
    assert_eq!(tree.branch().into_iter().filter(is_summary).count(), 1, "{}", user.reads());
}
