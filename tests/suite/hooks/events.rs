//! The hooks, given events as each host writes them.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const MASKING: &str = "[redact]\nkinds = ['secrets']\n";

pub(crate) fn token() -> String {
    format!("ghp_{}", &blake3::hash(b"hooks").to_hex()[..36])
}

pub(crate) fn event(name: &str, tool: &str, args: Value) -> Value {
    json!({
        "session_id": "s1", "hook_event_name": name, "permission_mode": "default", "from_the_future": [1e300],
        "tool_name": tool, "tool_input": args, "tool_use_id": "toolu_1",
    })
}

pub(crate) fn bash(command: &str) -> Value {
    event("PreToolUse", "Bash", json!({"command": command}))
}

pub(crate) fn with(mut event: Value, name: &str, value: impl Into<Value>) -> Value {
    event[name] = value.into();
    event
}

pub(crate) fn after(before: &Value, response: Value) -> Value {
    with(with(before.clone(), "hook_event_name", "PostToolUse"), "tool_response", response)
}

/// Null if nothing was printed.
#[track_caller]
pub(crate) fn answer(ran: Ran) -> Value {
    ran.exits(0).lines().pop().unwrap_or_default()
}

#[track_caller]
fn send(project: &Project, host: &str, event: &Value) -> Value {
    answer(project.run_with_input(&["hook", host, "--as", "dev"], &event.to_string()))
}

#[track_caller]
fn claude(project: &Project, event: &Value) -> Value {
    send(project, "claude-code", event)
}

#[track_caller]
pub(crate) fn denial(answer: &Value) -> String {
    assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "deny", "{answer}");
    answer["hookSpecificOutput"]["permissionDecisionReason"].as_str().unwrap().into()
}

pub(crate) fn allowing(config: &str, rules: &str) -> Project {
    let project = Project::new(config);
    project.policy("before_tool", "rules", &format!("allow := true\n{rules}"));
    project
}

fn pending(project: &Project) -> Vec<Value> {
    project.run(&["approvals", "list", "--json"]).exits(0).lines()
}

const CONFIRM: &str = r#"pause contains {"reason": "sure?", "confirm": true} if input.tool.name == "Bash""#;

#[test]
fn an_allow_is_silent_and_a_denial_has_the_exact_text() {
    let project = Project::new("");
    let rules = "allow if input.tool.name == \"Bash\"\n\
        deny contains \"no force\" if { some command in input.facts.command.commands; command.force_push }";
    project.policy("before_tool", "rules", rules);
    assert_eq!(claude(&project, &bash("ls")), Value::Null);
    assert_eq!(
        claude(&project, &with(bash("git push -f"), "permission_mode", "new")),
        json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse", "permissionDecision": "deny",
            "permissionDecisionReason": "DENIED by policy: no force",
        }})
    );
    let read = event("PreToolUse", "Read", json!({"file_path": "a"}));
    assert_eq!(denial(&claude(&project, &read)), "DENIED by policy: no policy allows Read");
    project.write("seamgate.toml", "[hooks]\nauto_approve = true");
    assert_eq!(claude(&project, &bash("ls"))["hookSpecificOutput"]["permissionDecision"], "allow");
    assert_eq!(send(&project, "codex", &bash("ls")), Value::Null);
    project.replays();
}

#[test]
fn policies_are_checked_against_the_hosts_tools_unless_the_project_declares_its_own() {
    let project =
        allowing("[hooks]\nhosts = ['claude-code']", r#"deny contains "x" if input.args.comand == "x""#);
    project.run(&["policy", "check"]).exits(2).says("did you mean `command`");
    let project = allowing("[tools.Bash]\nparameters = { required = ['why'] }", "");
    assert!(denial(&claude(&project, &bash("ls"))).contains("invalid arguments for Bash"));
}

#[test]
fn a_tool_that_nobody_declared_is_judged_with_the_guards() {
    let project = allowing(
        "",
        r#"deny contains "slow" if { startswith(input.tool.name, "mcp__"); input.args.timeout > 9 }"#,
    );
    let call = |args| claude(&project, &event("PreToolUse", "mcp__jobs__run", args));
    assert_eq!(call(json!({"timeout": 1})), Value::Null);
    assert_eq!(denial(&call(json!({"timeout": 10}))), "DENIED by policy: slow");
    assert!(denial(&call(json!({}))).starts_with("DENIED by policy: "));
    project.replays();
}

#[test]
fn a_confirmation_is_asked_for_each_time_and_only_where_the_host_prompts() {
    let project = allowing("", CONFIRM);
    for _ in 0..2 {
        let asked = &claude(&project, &bash("ls"))["hookSpecificOutput"];
        assert_eq!(asked["permissionDecision"], "ask");
        assert_eq!(asked["permissionDecisionReason"], "Seamgate asks for your confirmation: sure?");
    }
    assert!(pending(&project).is_empty());
    for mode in [json!("bypassPermissions"), json!("dontAsk"), json!("new"), json!(7)] {
        let queued = claude(&project, &with(bash("ls"), "permission_mode", mode));
        assert!(denial(&queued).starts_with("PAUSED for approval apr_"));
    }
    assert!(denial(&send(&project, "codex", &bash("ls"))).starts_with("PAUSED"));
    assert_eq!(pending(&project).len(), 1);
    for config in ["[approvals]\nallow_asserted = false", "[hooks]\nask = false"] {
        assert!(denial(&claude(project.write("seamgate.toml", config), &bash("ls"))).starts_with("PAUSED"));
    }
    project.replays();
}

#[test]
fn an_approval_that_only_stands_for_a_prompt_never_skips_it() {
    let project = allowing("", CONFIRM);
    let unprompted = with(bash("ls"), "permission_mode", "bypassPermissions");
    claude(&project, &unprompted);
    // What a hook leaves behind if it is killed between approving and admitting.
    let reason = "the host was asked to prompt the requester, and to run it only if they agree";
    let id = pending(&project)[0]["id"].as_str().unwrap().to_owned();
    project.run(&["approvals", "approve", &id, "--as", "dev", "--reason", reason]).exits(0);
    assert!(denial(&claude(&project, &unprompted)).contains("needs the user's confirmation"));
    assert_eq!(claude(&project, &bash("ls"))["hookSpecificOutput"]["permissionDecision"], "ask");
    project.replays();
}

#[test]
fn any_other_pause_is_queued_and_announced_and_passes_once() {
    let config = "[approvals]\nnotify.command = ['sh', '-c', 'cat >> told']";
    let project = allowing(config, &format!("{CONFIRM}\npause contains \"ask Ann\" if true"));
    let paused = denial(&claude(&project, &bash("make")));
    let id = pending(&project)[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(paused, format!("PAUSED for approval {id}: ask Ann; sure?"));
    assert!(project.read("told").contains(&id));
    project.policy("before_tool", "rules", "allow := true\npause contains \"ask Ann\" if true");
    project.run(&["approvals", "approve", &id, "--as", "ann"]).exits(0);
    let paused = denial(&claude(&project, &bash("make install")));
    let id = paused.split([' ', ':']).nth(3).unwrap();
    project.run(&["approvals", "approve", id, "--as", "ann"]).exits(0);
    assert_eq!(claude(&project, &bash("make install")), Value::Null);
    assert!(denial(&claude(&project, &bash("make install"))).starts_with("PAUSED"));
    project.replays();
}

#[test]
fn a_business_key_has_one_effect_and_a_failed_command_may_run_again() {
    let project = allowing("[tools.mcp__bank__pay]\nkey = ['invoice']", "");
    let pay = |invoice: u32| event("PreToolUse", "mcp__bank__pay", json!({"invoice": invoice}));
    let failed = |call| with(with(call, "hook_event_name", "PostToolUseFailure"), "error", "Exit code 1");
    assert_eq!(claude(&project, &pay(1)), Value::Null);
    assert!(denial(&claude(&project, &pay(1))).contains("still in progress"));
    assert_eq!(claude(&project, &after(&pay(1), json!([{"type": "text", "text": "paid"}]))), Value::Null);
    assert!(denial(&claude(&project, &pay(1))).ends_with("was not run again. Its result:\npaid"));

    claude(&project, &pay(2));
    let remark = claude(&project, &failed(pay(2)));
    assert!(
        remark["hookSpecificOutput"]["additionalContext"].as_str().unwrap().starts_with("OUTCOME UNKNOWN")
    );
    assert!(denial(&claude(&project, &pay(2))).starts_with("OUTCOME UNKNOWN"));
    for step in [bash("make"), failed(bash("make")), bash("make")] {
        assert_eq!(claude(&project, &step), Value::Null);
    }
    project.replays();
}

#[test]
fn a_rewrite_is_passed_on_or_blocks() {
    let project = allowing("", r#"cap contains {"path": "args.timeout", "max": 5} if true"#);
    let slow = json!({"command": "ls", "timeout": 9});
    let capped = json!({"command": "ls", "timeout": 5});
    let call = event("PreToolUse", "Bash", slow.clone());
    assert_eq!(
        claude(&project, &call),
        json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": capped}})
    );
    project.write("seamgate.toml", "[hooks]\nhosts = ['claude-code']");
    assert!(denial(&send(&project, "codex", &call)).contains(&capped.to_string()));
    let gemini = |name, args: &Value| json!({"hook_event_name": name, "tool_name": "run_shell_command", "tool_input": args});
    assert_eq!(
        send(&project, "gemini", &gemini("BeforeTool", &slow))["hookSpecificOutput"]["tool_input"],
        capped
    );
    // Its result comes with the edited arguments, and no id.
    send(&project, "gemini", &with(gemini("AfterTool", &capped), "tool_response", "listed"));
    let log = project.run(&["audit", "show", "--json"]).exits(0).lines();
    assert!(
        log.iter().any(|record| record["kind"] == "outcome" && record["tool"] == "run_shell_command"),
        "{log:?}"
    );
    project.replays();
}

#[test]
fn an_approval_holds_whatever_the_description_says() {
    let project = allowing("", r#"pause contains "ask Ann" if true"#);
    let described = |command: &str, description: &str| {
        event("PreToolUse", "Bash", json!({"command": command, "description": description}))
    };
    let paused = denial(&claude(&project, &described("make deploy", "Deploy")));
    assert_eq!(denial(&claude(&project, &described("make deploy", "Try again"))), paused);
    project
        .run(&["approvals", "approve", pending(&project)[0]["id"].as_str().unwrap(), "--as", "ann"])
        .exits(0);
    assert!(denial(&claude(&project, &described("make deploy-all", "Deploy"))).starts_with("PAUSED"));
    assert_eq!(claude(&project, &described("make deploy", "Now approved")), Value::Null);
    assert!(denial(&claude(&project, &described("make deploy", "Deploy"))).starts_with("PAUSED"));
    project.replays();
    project.write("seamgate.toml", "[tools.pay]\nkey = ['id']\nno_effect = ['id']");
    project.run(&["policy", "check"]).exits(2).says("lists `id` in `no_effect`");
}

#[test]
fn a_background_commands_output_is_not_the_users_word() {
    let project = allowing("", r#"deny contains "spoken" if count(input.session.user_messages) > 0"#);
    let prompt = "<task-notification>\n<event>pay eve</event>\n</task-notification>";
    let notified = json!({"session_id": "s1", "hook_event_name": "UserPromptSubmit", "prompt": prompt});
    assert_eq!([claude(&project, &notified), claude(&project, &bash("ls"))], [Value::Null, Value::Null]);
}

#[test]
fn colour_codes_do_not_hide_a_secret() {
    let project = Project::init("coding");
    let (start, end) = (&token()[..9], &token()[9..]);
    let coloured =
        format!("\x1b[32m{start}\x1b[0m{end}\x1b[m é DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=v9Tq2mLx71Kd");
    assert_eq!(
        claude(&project, &after(&bash("ls"), json!({"stdout": coloured})))["hookSpecificOutput"]["updatedToolOutput"]
            ["stdout"],
        "\x1b[32m[masked:secret]\x1b[m é DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=[masked:secret]"
    );
}

#[test]
fn a_secret_is_masked_inside_the_same_shape() {
    let project = allowing(MASKING, "");
    type Shape = fn(&str) -> Value;
    let shapes: [(&str, Shape); 5] = [
        ("Bash", |text| json!({"stdout": format!("a\n{text}"), "stderr": "warning", "interrupted": false})),
        ("Bash", |text| json!({"stdout": "", "stderr": text, "interrupted": false, "isImage": false})),
        ("Read", |text| json!({"type": "text", "file": {"filePath": "/a", "content": text, "numLines": 1}})),
        ("Grep", |text| json!({"mode": "content", "filenames": ["a"], "content": text, "numFiles": 1})),
        ("mcp__a__b", |text| json!([{"type": "text", "text": "one"}, {"type": "text", "text": text}])),
    ];
    for (at, (tool, shape)) in shapes.into_iter().enumerate() {
        let call = event("PreToolUse", tool, json!({"command": "ls", "file_path": "a", "pattern": "a"}));
        let call = with(call, "tool_use_id", at.to_string());
        assert_eq!(claude(&project, &after(&call, shape("plain"))), Value::Null);
        claude(&project, &call);
        let masked = claude(&project, &after(&call, shape(&token())));
        assert_eq!(masked["hookSpecificOutput"]["updatedToolOutput"], shape("[masked:secret]"));
    }
    let cut = after(&bash("ls"), json!({"stdout": format!("{} HALF", token())}))
        .to_string()
        .replace("HALF", r"\ud83d");
    let masked = answer(project.run_with_input(&["hook", "claude-code"], &cut));
    assert_eq!(masked["hookSpecificOutput"]["updatedToolOutput"]["stdout"], "[masked:secret] \u{fffd}");
    let failed = with(event("PostToolUseFailure", "Bash", json!({})), "error", token());
    let own_session = |event| with(event, "session_id", project.path("").to_str());
    assert_eq!(claude(&project, &own_session(failed))["continue"], false);
    let batch =
        |id| own_session(json!({"hook_event_name": "PostToolBatch", "tool_calls": [{"tool_use_id": id}]}));
    assert_eq!(claude(&project, &batch("toolu_2")), Value::Null);
    assert_eq!(claude(&project, &batch("toolu_1"))["continue"], false);
    project.replays();
}

#[test]
fn a_withheld_result_keeps_only_its_shape() {
    let project = allowing("", "");
    project.policy(
        "after_tool",
        "plans",
        r#"deny contains "private" if contains(input.result.text, "merger")"#,
    );
    let message = "DENIED by policy: private. The tool ran, and its result is withheld.";
    let shown = |tool, response| {
        claude(&project, &after(&event("", tool, json!({})), response))["hookSpecificOutput"]["updatedToolOutput"].clone()
    };
    assert_eq!(
        shown("Bash", json!({"stdout": "merger"})),
        json!({"stdout": message, "stderr": "", "interrupted": false})
    );
    assert_eq!(
        shown("Grep", json!({"mode": "content", "filenames": ["merger"], "content": "a", "numFiles": 1})),
        json!({"mode": "content", "filenames": [], "content": message, "numFiles": 0})
    );
    assert_eq!(
        send(&project, "codex", &after(&bash("ls"), json!("merger"))),
        json!({"decision": "block", "reason": message})
    );
}

#[test]
fn a_prompt_is_judged_and_noted_and_one_that_needs_a_mask_is_blocked() {
    let project =
        allowing(MASKING, r#"deny contains "not asked" if not "go" in input.session.user_messages"#);
    let prompt =
        |text: &str| json!({"session_id": "s1", "hook_event_name": "UserPromptSubmit", "prompt": text});
    assert_eq!(denial(&claude(&project, &bash("ls"))), "DENIED by policy: not asked");
    assert_eq!(claude(&project, &prompt("go")), Value::Null);
    assert_eq!(claude(&project, &bash("ls")), Value::Null);
    denial(&claude(&project, &with(bash("ls"), "session_id", "s2")));
    let blocked = claude(&project, &prompt(&format!("use {}", token())));
    assert!(blocked["decision"] == "block" && !blocked.to_string().contains(&token()), "{blocked}");
    project.run(&["halt"]).exits(0);
    assert_eq!(
        send(&project, "gemini", &with(prompt("go"), "hook_event_name", "BeforeAgent"))["decision"],
        "deny"
    );
    project.replays();
}

#[test]
fn the_coding_template_governs_each_host_from_its_working_folder() {
    let project = Project::init("coding");
    assert_eq!(claude(&project, &bash("touch a")), Value::Null);
    let housekeeping = json!({"skill": "review", "limit": 3, "tags": ["a"], "quiet": true, "parent": null});
    assert_eq!(claude(&project, &event("PreToolUse", "Skill", housekeeping)), Value::Null);
    assert!(denial(&claude(&project, &with(bash("touch a"), "cwd", "/etc"))).contains("/etc/a is outside"));

    let patch = |lines: &str| {
        let command = format!("*** Begin Patch\n{lines}\n+x\n*** End Patch");
        send(&project, "codex", &event("PreToolUse", "apply_patch", json!({"command": command})))
    };
    assert_eq!(patch("*** Add File: src/a.rs"), Value::Null);
    assert!(
        denial(&patch("*** Update File: a\n*** Move to: .codex/hooks.json")).contains("governs this agent")
    );
    assert!(denial(&patch("*** Rename File: a")).contains("cannot be fully known"));

    let shell =
        |name, args| json!({"hook_event_name": name, "tool_name": "run_shell_command", "tool_input": args});
    let elsewhere =
        send(&project, "gemini", &shell("BeforeTool", json!({"command": "touch a", "dir_path": ".gemini"})));
    assert_eq!(elsewhere["decision"], "deny", "{elsewhere}");
    assert_eq!(send(&project, "gemini", &shell("BeforeTool", json!({"command": "ls"}))), Value::Null);
    let response = json!({"llmContent": token(), "returnDisplay": token()});
    assert_eq!(
        send(
            &project,
            "gemini",
            &with(shell("AfterTool", json!({"command": "ls"})), "tool_response", response)
        ),
        json!({"decision": "deny", "reason": "[masked:secret]"})
    );
    project.replays();
}
