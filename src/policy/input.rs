//! The JSON Schema of `input` at each seam: what editors are given, and what policies are checked against.

use serde_json::{Map, Value, json};

use super::bundle::ToolShape;
use crate::contract::{Seam, Verdict};

/// Marks a string that holds the name of a `tool` or a `role`.
pub(super) const NAMES: &str = "x-names";

/// With no `tool`, the arguments and facts could be anything.
pub(crate) fn input_schema(seam: Seam, tool: Option<&ToolShape>) -> Value {
    let mut fields = vec![
        ("now", text("The time of the decision: RFC 3339, UTC")),
        (
            "principal",
            object(
                "Whom the agent acts for",
                [
                    ("id", text("Unique within the tenant")),
                    ("roles", list("What they may do", json!({"type": "string", NAMES: "role"}))),
                    ("tenant", text("`default` unless set")),
                    ("attrs", json!({"type": "object", "description": "Whatever else is known of them"})),
                    (
                        "identity",
                        json!({"enum": ["asserted", "authenticated"], "description": "How their identity was established"}),
                    ),
                ],
            ),
        ),
        agent(),
        (
            "session",
            object(
                "What has happened so far",
                [
                    ("id", text("Empty outside a session")),
                    (
                        "tools",
                        json!({"type": "object", "additionalProperties": {"type": "integer"}, "description": "How often each tool has run. One that has not is absent"}),
                    ),
                    (
                        "user_messages",
                        list("What the user said before, oldest first", json!({"type": "string"})),
                    ),
                    (
                        "state",
                        json!({"type": "object", "description": "What `remember` rules kept, by collection and key"}),
                    ),
                ],
            ),
        ),
        (
            "state",
            json!({"type": "object", "description": "What `remember` rules kept for the tenant, by collection and key"}),
        ),
        (
            "run",
            object(
                "The run",
                [("id", text("Empty outside a run")), ("step", whole("From 1, or 0 outside a run"))],
            ),
        ),
    ];
    match seam {
        Seam::BeforeModel => fields.extend([model(), request()]),
        Seam::AfterModel => fields.extend([model(), response()]),
        Seam::BeforeTool => fields.extend(call(tool).into_iter().chain([lookups(tool), provenance()])),
        Seam::AfterTool => fields.extend(call(tool).into_iter().chain([result()])),
        Seam::OnEvent => fields.push(event()),
    }
    object(&format!("The input of a Seamgate policy at {seam}"), fields)
}

type Field<'a> = (&'a str, Value);

fn agent() -> Field<'static> {
    let own = || {
        [
            ("id", text("Its name in the configuration")),
            ("owner", text("Who answers for it, or empty")),
            ("version", text("Its version, or empty")),
        ]
    };
    let delegators = list(
        "The agents that handed it this task, from the one that the user spoke to",
        object("An agent", own()),
    );
    ("agent", object("The agent that is acting", own().into_iter().chain([("delegators", delegators)])))
}

fn call(tool: Option<&ToolShape>) -> [Field<'static>; 3] {
    let anything = |description| json!({"type": "object", "description": description});
    let facts = "What the parsers found, by argument";
    [
        (
            "tool",
            object(
                "The tool",
                [
                    ("name", tool_name()),
                    (
                        "effect",
                        json!({"enum": ["read", "idempotent", "write"], "description": "What running it twice would do"}),
                    ),
                ],
            ),
        ),
        (
            "args",
            tool.and_then(|tool| tool.parameters.clone()).unwrap_or_else(|| anything("The call's arguments")),
        ),
        (
            "facts",
            tool.map_or_else(
                || anything(facts),
                |tool| object(facts, tool.facts.iter().map(|(name, schema)| (name.as_str(), schema.clone()))),
            ),
        ),
    ]
}

fn lookups(tool: Option<&ToolShape>) -> Field<'static> {
    let description = "The result of each of the tool's look-ups, by name";
    let Some(tool) = tool else { return ("lookups", json!({"type": "object", "description": description})) };
    let results = tool.lookups.iter().map(|(name, schema)| {
        let mut schema = schema.clone().unwrap_or_else(|| json!({}));
        // An `$id` makes the schema a document of its own, so that its `#/…` references still resolve.
        if let Value::Object(keywords) = &mut schema {
            keywords.entry("$id").or_insert(format!("urn:seamgate:lookups:{name}").into());
        }
        (name.as_str(), schema)
    });
    ("lookups", object(description, results))
}

fn provenance() -> Field<'static> {
    let kinds = json!(["recipient", "target", "choice", "link", "message", "content", null]);
    let source = |description: &str| {
        ("source", json!({"enum": ["user", "trusted", "untrusted", "nowhere"], "description": description}))
    };
    let or_null = |mut schema: Value| {
        schema.as_object_mut().map(|schema| schema.insert("type".into(), json!(["object", "null"])));
        schema
    };
    let name =
        || ("name", text("The user's name for this address, if no other address has it. Otherwise empty"));
    let author = || {
        let fields = [("address", text("In lower case")), name()];
        ("author", or_null(object("Who wrote the content that it came from, if the result says", fields)))
    };
    let site = [
        ("host", text("In lower case, and without `www.`")),
        source("Where the session first met a link to this host"),
        author(),
    ];
    let value = object(
        "One value, or a link or an address inside one",
        [
            ("argument", text("The argument that holds it")),
            ("kind", json!({"enum": kinds, "description": "What it decides. Null unless it is sensitive"})),
            (
                "part",
                json!({"enum": ["whole", "link", "address"], "description": "How much of the value it is"}),
            ),
            ("value", text("As text, shortened if it is long")),
            source("Where it came from"),
            ("tool", tool_name()),
            ("call", text("The call that it came from, or empty")),
            ("approved", flag("Whether a person has approved a call with this value in this session")),
            name(),
            author(),
            ("site", or_null(object("For a link", site))),
        ],
    );
    (
        "provenance",
        object(
            "Where the arguments came from",
            [
                ("untrusted_read", flag("Whether the session has read untrusted content, or may have")),
                ("private_read", flag("Whether the session has read private data, or may have")),
                ("complete", flag("Whether all of the sensitive arguments were traced")),
                ("values", list("The values in the arguments", value)),
            ],
        ),
    )
}

fn result() -> Field<'static> {
    (
        "result",
        object(
            "What the tool returned",
            [
                ("text", text("What the model would read")),
                ("is_error", flag("Whether the call failed")),
                (
                    "json",
                    json!({"description": "The parsed text if it is an object or an array, and null otherwise"}),
                ),
            ],
        ),
    )
}

fn model() -> Field<'static> {
    ("model", object("The model", [("name", text("Its name"))]))
}

fn request() -> Field<'static> {
    let message = object(
        "One message",
        [
            ("role", json!({"enum": ["user", "tool", "context"], "description": "Who it is from"})),
            ("tool", tool_name()),
            ("text", text("Its text")),
        ],
    );
    (
        "request",
        object(
            "What is about to be sent",
            [
                ("system", text("The system prompt")),
                ("messages", list("What is new since the model's last reply", message)),
                ("tools", list("The tools on offer", tool_name())),
                (
                    "temperature",
                    json!({"type": ["number", "null"], "description": "Null if left to the provider"}),
                ),
                (
                    "max_output_tokens",
                    json!({"type": ["integer", "null"], "description": "Null if left to the provider"}),
                ),
            ],
        ),
    )
}

fn response() -> Field<'static> {
    let call = object(
        "One call",
        [
            ("name", tool_name()),
            ("args", json!({"description": "Not yet validated. Null if they are not JSON"})),
        ],
    );
    (
        "response",
        object(
            "What the model replied",
            [
                ("text", text("What it said")),
                ("thinking", text("Its reasoning, where the provider shows it")),
                ("tool_calls", list("The calls that it asks for", call)),
                (
                    "usage",
                    object(
                        "What it cost",
                        [("input_tokens", whole("Tokens read")), ("output_tokens", whole("Tokens written"))],
                    ),
                ),
                ("truncated", flag("Whether it was cut off")),
            ],
        ),
    )
}

fn event() -> Field<'static> {
    let deciding = Seam::ALL.into_iter().filter(|seam| *seam != Seam::OnEvent).map(Seam::name);
    (
        "event",
        object(
            "The record that has just been written",
            [
                (
                    "kind",
                    json!({"enum": ["run", "decision", "outcome", "approval", "halt", "session", "erasure", "token", "event", "policy", "state"], "description": "What it records"}),
                ),
                ("status", text("The record's status, or empty")),
                (
                    "seam",
                    json!({"enum": deciding.chain([""]).collect::<Vec<_>>(), "description": "Where a decision or a pause was, or empty"}),
                ),
                (
                    "verdict",
                    json!({"enum": [Verdict::Allow, Verdict::Pause, Verdict::Deny, ""], "description": "A decision's verdict, or empty"}),
                ),
                ("name", text("The name of a host's own event, or empty")),
                ("message", text("What the host said of it, or empty")),
                ("tool", tool_name()),
                ("rules", list("The rules that decided", json!({"type": "string"}))),
                ("rule_ids", list("The ids of those that have one", json!({"type": "string"}))),
                ("reasons", list("Why a decision denied or paused", json!({"type": "string"}))),
            ],
        ),
    )
}

fn object<'a>(description: &str, fields: impl IntoIterator<Item = Field<'a>>) -> Value {
    let properties: Map<_, _> = fields.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
    let required: Vec<_> = properties.keys().cloned().collect();
    json!({"type": "object", "description": description, "properties": properties, "required": required, "additionalProperties": false})
}

fn list(description: &str, items: Value) -> Value {
    json!({"type": "array", "description": description, "items": items})
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn whole(description: &str) -> Value {
    json!({"type": "integer", "description": description})
}

fn flag(description: &str) -> Value {
    json!({"type": "boolean", "description": description})
}

fn tool_name() -> Value {
    json!({"type": "string", "description": "A tool's name, or empty where there is none", NAMES: "tool"})
}
