//! Project rules, skills and prompt templates.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::Project;

const SKILL: &str =
    "---\nname: release\ndescription: >\n  Cut a\n  release\nallowed-tools: shell\n---\nTag it.\nPush it.\n";
const TEMPLATE: &str = "---\ndescription: Review\n---\nReview $1.\nAll: $ARGUMENTS\n";

fn project() -> Project {
    let project = Project::new("[model]\nprovider = 'echo'\n[workspace]\ntools = true");
    project.policy("before_tool", "skills", r#"allow if input.tool.name == "read_skill""#);
    project.write("skills/release/SKILL.md", SKILL);
    project
}

#[test]
fn files_mean_the_same_however_they_were_saved() {
    let saved: [fn(&str) -> String; 4] = [
        |text| text.replace('\n', "\r"),
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| text.trim_end().into(),
    ];
    for save in saved {
        let project = project();
        project.write("skills/release/SKILL.md", save(SKILL)).write("prompts/review.md", save(TEMPLATE));
        project.run(&["run", "/review 'a b' c"]).exits(0).says("Review a b.\nAll: 'a b' c");
        let loaded = project.run(&["call", "read_skill", "--args", r#"{"name": "release"}"#]).exits(0);
        assert!(loaded.stdout.starts_with("Tag it.\nPush it.\n"));

        project.write("AGENTS.md", save("Use tabs.\nBe brief.\n"));
        project.policy("before_model", "show", "deny contains input.request.system if true");
        let shown =
            project.run(&["--json", "run", "hi"]).exits(3).says("Use tabs.").says("- release: Cut a release");
        assert!(!shown.stdout.contains("Tag it."));
    }
}

#[test]
fn a_template_that_is_misused_says_so() {
    let project = project();
    project.write("prompts/review.md", TEMPLATE);
    project.run(&["run", "/review"]).exits(2).says("/review needs 1 argument");
    project.run(&["run", "/reveiw a"]).exits(2).says("did you mean `/review`");
    project.run(&["run", "/tmp is full"]).exits(0).says("/tmp is full");
}

#[test]
fn a_skill_gives_its_own_files_and_no_right() {
    let project = project();
    project
        .write("skills/release/notes/a.txt", "mine")
        .write("skills/release/.env", "x")
        .write("private", "x");
    symlink("../../private", project.path("skills/release/out")).unwrap();
    symlink(".env", project.path("skills/release/in")).unwrap();
    let read = |file| {
        project.run(&["call", "read_skill", "--args", &json!({"name": "release", "file": file}).to_string()])
    };
    read("notes/a.txt").exits(0).says("mine");
    read("out").exits(1).says("outside the skill's folder");
    read("../../private").exits(1).says("outside the skill's folder");
    read("in").exits(1).says("may hold secrets");
    project
        .run(&["call", "shell", "--args", r#"{"command": "true"}"#])
        .exits(3)
        .says("no policy allows shell");
}

#[test]
fn a_bad_file_stops_only_a_run() {
    let project = project();
    for (text, why) in [
        ("Just text", "needs a `description`"),
        ("---\nname: a", "never ends"),
        ("---\ndescription: [a\n---", "not valid YAML"),
        (&"x".repeat(200_000), "larger than"),
    ] {
        project.write("skills/release/SKILL.md", text);
        project.run(&["run", "hi"]).exits(2).says("release/SKILL.md").says(why);
    }
    project.run(&["call", "list"]).exits(3);
    project.run(&["policy", "check"]).exits(0);

    project.write("skills/release/SKILL.md", SKILL).write(".env", "TOKEN=x");
    symlink(".env", project.path("AGENTS.md")).unwrap();
    project.run(&["run", "hi"]).exits(2).says("AGENTS.md: it is a link");
}
