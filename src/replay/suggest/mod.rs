//! Which settings of the `coding` control would have spared the most prompts.
//!
//! Each of the control's pause reasons ends by naming the entry that would allow the call. Those entries are
//! narrowed to what the calls had in common, and the calls are then judged again with them.

mod history;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use history::from_log;
use serde::Serialize;
use serde_json::{Value, json};

use crate::chain::{Claim, Finding};
use crate::contract::{Result, Seam, json, pattern};
use crate::gate::ReplayEvaluator;
use crate::policy::Bundle;

const TIME_LIMIT: Duration = Duration::from_secs(20);
const COMMANDS: &str = "also_allow";
const FOLDERS: [&str; 2] = ["also_inside", "also_readable"];
const TOOLS: &str = "also_tools";
/// The longest command that is proposed whole.
const COMMAND_CHARS: usize = 120;

pub(crate) struct PastCall {
    /// What `before_tool` was shown.
    pub input: Value,
    /// Whether a policy, a person or a host refused it at the time.
    pub was_refused: bool,
}

/// One entry of one setting.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Entry {
    pub setting: String,
    pub value: String,
}

#[derive(Serialize)]
pub(crate) struct Suggestion {
    #[serde(flatten)]
    pub entry: Entry,
    /// How many of the spared prompts needed it.
    pub prompts: usize,
}

pub(crate) struct Suggestions {
    /// The most useful first.
    pub entries: Vec<Suggestion>,
    /// The calls that were not refused, and that the present settings would ask about.
    pub prompts: usize,
    /// How many of those pass with all of the entries.
    pub spared: usize,
}

/// What stands in the way of one call.
#[derive(Default)]
struct Objections {
    is_denied: bool,
    is_paused: bool,
    /// Whether there is a pause that no setting can remove.
    is_unavoidable: bool,
    /// Each entry that a reason names, with the narrowest entry that would do as well.
    needs: BTreeSet<(Entry, Entry)>,
}

/// Proposes the entries that each spare at least `at_least` prompts.
pub(crate) fn suggest(bundle: &Bundle, calls: &[PastCall], at_least: usize) -> Result<Suggestions> {
    let present = ReplayEvaluator::new(bundle, &[], TIME_LIMIT)?;
    let judged = calls.iter().map(|call| (call, Objections::of(&present, &call.input)));
    let (refused, mut prompts): (Vec<_>, Vec<_>) =
        judged.partition(|(call, found)| call.was_refused || found.is_denied);
    prompts.retain(|(_, found)| found.is_paused);

    // A reason names no entry for a long command, so a refused call's commands are read from its facts too.
    let named = refused.iter().flat_map(|(_, found)| &found.needs).map(|(_, need)| need.clone());
    let refused_needs: BTreeSet<_> =
        named.chain(refused.iter().flat_map(|(call, _)| Entry::commands_in(&call.input))).collect();
    let is_acceptable = |entry: &Entry| !refused_needs.iter().any(|need| entry.covers(need));
    let sparable: Vec<_> =
        prompts.iter().map(|(_, found)| found).filter(|found| !found.is_unavoidable).collect();
    let mut groups: BTreeMap<&Entry, BTreeSet<&Entry>> = BTreeMap::new();
    for (named, narrowest) in sparable.iter().flat_map(|found| &found.needs) {
        groups.entry(named).or_default().insert(narrowest);
    }
    let mut chosen = BTreeSet::new();
    for (named, members) in groups {
        match named.common_to(&members).filter(is_acceptable) {
            Some(common) => chosen.extend([common]),
            None => chosen.extend(
                members.into_iter().filter(|entry| entry.is_narrow() && is_acceptable(entry)).cloned(),
            ),
        }
    }
    let all = chosen.clone();
    chosen.retain(|entry| !all.iter().any(|wider| wider != entry && wider.covers(entry)));

    // A prompt is spared only if all of its needs are met, so dropping one entry can make another useless.
    let mut entries = loop {
        let mut counts: BTreeMap<&Entry, usize> = BTreeMap::new();
        for found in &sparable {
            let used = found.needs.iter().map(|(_, need)| chosen.iter().find(|entry| entry.covers(need)));
            for entry in used.collect::<Option<BTreeSet<_>>>().unwrap_or_default() {
                *counts.entry(entry).or_default() += 1;
            }
        }
        let useful = counts.into_iter().filter(|(_, prompts)| *prompts >= at_least);
        let useful: Vec<_> =
            useful.map(|(entry, prompts)| Suggestion { entry: entry.clone(), prompts }).collect();
        if useful.len() == chosen.len() {
            break useful;
        }
        chosen = useful.into_iter().map(|suggestion| suggestion.entry).collect();
    };
    entries.sort_by_key(|suggestion| std::cmp::Reverse(suggestion.prompts));

    let proposed = ReplayEvaluator::new(&with_entries(bundle, &entries), &[], TIME_LIMIT)?;
    let passes = |call: &PastCall| {
        let found = Objections::of(&proposed, &call.input);
        !found.is_paused && !found.is_denied
    };
    Ok(Suggestions {
        entries,
        prompts: prompts.len(),
        spared: prompts.iter().filter(|(call, _)| passes(call)).count(),
    })
}

/// The value that `setting` has in `bundle`, with the entries for it added.
pub(crate) fn setting_with(bundle: &Bundle, setting: &str, entries: &[Suggestion]) -> Value {
    let mut value = bundle.data.pointer(&format!("/controls/coding/{setting}")).cloned().unwrap_or_default();
    for Suggestion { entry, .. } in entries.iter().filter(|found| found.entry.setting == setting) {
        match &mut value {
            Value::Array(items) => items.push(json!(entry.value)),
            Value::Object(tools) => drop(tools.insert(entry.value.clone(), "harmless".into())),
            _ => {}
        }
    }
    value
}

fn with_entries(bundle: &Bundle, entries: &[Suggestion]) -> Bundle {
    let mut changed = bundle.clone();
    changed.data.change(|data| {
        for Suggestion { entry: Entry { setting, .. }, .. } in entries {
            let place = data.get_mut("controls").and_then(|all| all.get_mut("coding")?.get_mut(setting));
            place.into_iter().for_each(|place| *place = setting_with(bundle, setting, entries));
        }
    });
    changed
}

impl Objections {
    fn of(evaluator: &ReplayEvaluator, input: &Value) -> Self {
        let mut found = Self::default();
        let findings = evaluator.judge(Seam::BeforeTool, input.clone());
        for Finding { claim, rule, .. } in findings.iter().filter(|finding| !finding.shadow) {
            match claim {
                Claim::Deny { .. } | Claim::Fault { .. } => found.is_denied = true,
                Claim::Pause(pause) => {
                    found.is_paused = true;
                    match Entry::named_by(&pause.reason).filter(|_| rule.starts_with("controls/coding/")) {
                        Some(named) => found
                            .needs
                            .extend(named.narrowest(input).into_iter().map(|need| (named.clone(), need))),
                        None => found.is_unavoidable = true,
                    }
                }
                _ => {}
            }
        }
        found
    }
}

impl Entry {
    /// From a reason that ends like `(to allow it, add "git push" to controls.coding.also_allow)`.
    fn named_by(reason: &str) -> Option<Self> {
        let ending =
            r#" \(to allow it, add ("(?:[^"\\]|\\.)*")(?: = "harmless")? to controls\.coding\.(\w+)\)$"#;
        let [value, setting] = pattern::compile(ending).ok()?.captures(reason)?.extract().1;
        Some(Self { setting: setting.into(), value: json::parse(value).ok()?.as_str()?.into() })
    }

    /// The whole of each command in `input`.
    fn commands_in(input: &Value) -> impl Iterator<Item = Self> {
        let facts =
            input.get("facts").and_then(Value::as_object).into_iter().flat_map(|facts| facts.values());
        facts.filter_map(|fact| fact.get("commands")?.as_array()).flatten().map(|command| {
            let words =
                ["name", "arguments"].map(|key| command.get(key).and_then(Value::as_str).unwrap_or_default());
            Self { setting: COMMANDS.into(), value: words.join(" ").trim_end().into() }
        })
    }

    /// If this entry is the first words of a command, returns each full command in `input` that starts with
    /// them. Otherwise returns the entry itself.
    fn narrowest(&self, input: &Value) -> Vec<Self> {
        let whole: Vec<_> = Self::commands_in(input).filter(|command| self.covers(command)).collect();
        if whole.is_empty() { vec![self.clone()] } else { whole }
    }

    /// The longest entry that covers all of `members`, unless that would allow much more than they do.
    fn common_to(&self, members: &BTreeSet<&Self>) -> Option<Self> {
        if self.setting != COMMANDS {
            return Some(self.clone()).filter(Self::is_narrow);
        }
        // The members are sorted, so the common prefix of the first and the last is common to all.
        let first = members.first()?.value.split(' ');
        let last = members.last()?.value.split(' ');
        let shared: Vec<_> =
            first.zip(last).take_while(|(one, other)| one == other).map(|(word, _)| word).collect();
        // After a program's name alone, or an option, anything could follow.
        let is_specific = shared.len() > 1 && shared.last().is_some_and(|word| !word.starts_with('-'));
        let common = Self { setting: COMMANDS.into(), value: shared.join(" ") };
        (is_specific && common.is_narrow() && members.iter().all(|member| common.covers(member)))
            .then_some(common)
    }

    fn is_narrow(&self) -> bool {
        match self.setting.as_str() {
            // A program's name alone would allow all that it can do. A project's script is named by its path.
            COMMANDS => self.value.contains([' ', '/']) && self.value.chars().count() <= COMMAND_CHARS,
            setting if FOLDERS.contains(&setting) => {
                !std::env::home_dir().is_some_and(|home| home.starts_with(&self.value))
            }
            // Never suggest any other setting. Allowing a secret to be read is a decision for a person to
            // start.
            setting => [TOOLS, "also_assignments"].contains(&setting),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        let is_folder = |entry: &Self| FOLDERS.contains(&entry.setting.as_str());
        let rest = other.value.strip_prefix(&self.value);
        match self.setting.as_str() {
            COMMANDS => {
                other.setting == COMMANDS && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
            }
            // A folder that may be changed may also be read.
            setting
                if is_folder(self)
                    && (setting == other.setting || setting == "also_inside" && is_folder(other)) =>
            {
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
            _ => self == other,
        }
    }
}
