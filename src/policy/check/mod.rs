//! Finds, before any call is made, the mistakes that Rego would turn into a rule that never fires.
//!
//! Each rule is walked once knowing nothing, and then once for each tool with that tool's schema. A
//! name that no schema knows is an error. A value that may be missing or mistyped when a call comes
//! gets a guard, which [`harden`](super::harden) writes into the rule.

mod calls;
mod claims;
mod expressions;
mod lints;
mod notes;
mod outputs;
mod references;
mod restrictions;
mod schema;
mod statements;
mod types;
mod unused;
mod walk;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use notes::Tally;
use types::{Field, Kinds, Names, Origin, Type};
use walk::Walk;

use super::guards::Guards;
use super::index::Index;
use super::outputs::Output;
use super::program::{Path, Program, RuleAt};
use super::structure::seam_of;
use super::syntax::Node;
use super::{Bundle, Diagnostic, input_schema};
use crate::chain::{ByTool, Only};
use crate::contract::Seam;

/// What hardening needs to know.
pub(super) struct Analysis {
    pub guards: Guards,
    /// The `[index]` steps that look one key up, rather than iterate.
    pub keyed: HashSet<Node>,
    /// Those of them that may look a number up in an object, whose keys may be text.
    pub numbered: HashSet<Node>,
    /// The variables that stand for `input` or a part of it, with the path to that part.
    pub inputs: HashMap<Node, Vec<String>>,
    /// The variables that stand for an imported part of `data`, with the path to that part.
    pub imports: HashMap<Node, Path>,
    /// The references that end in a rule.
    pub rules: HashSet<Node>,
    /// The calls whose last parameter takes their result.
    pub binding_calls: HashSet<Node>,
    pub problems: BTreeSet<Diagnostic>,
}

struct Setting<'a> {
    program: &'a Program,
    bundle: &'a Bundle,
    data: Rc<Type>,
    /// The rules of each definition, less those that are plainly for other tools.
    rules: HashMap<&'a Path, ByTool<&'a RuleAt>>,
    /// The tools for which each definition can hold.
    holds_for: HashMap<&'a Path, Only>,
}

impl<'a> Setting<'a> {
    fn new(program: &'a Program, bundle: &'a Bundle, index: &Index) -> Self {
        // A rule that names an unknown tool is walked for every tool, which is what reports it.
        let are_known = |tools: &BTreeSet<String>| {
            !tools.is_empty() && tools.iter().all(|tool| bundle.tools.contains_key(tool))
        };
        let only = |at: &RuleAt| index.body(at)?.holds_for().filter(are_known);
        let (mut rules, mut holds_for) = (HashMap::new(), HashMap::new());
        for (path, all) in program.under(&[]) {
            // The first is always walked, since it tells an empty set from a value that is undefined.
            let indexed = all.iter().enumerate().map(|(place, at)| (at, only(at).filter(|_| place > 0)));
            rules.insert(path, indexed.collect());
            let tools: Option<Vec<_>> = all.iter().map(only).collect();
            holds_for.insert(path, tools.map(|tools| tools.into_iter().flatten().collect()));
        }
        let data = Rc::new(Type::of_data(&bundle.data));
        Self { program, bundle, data, rules, holds_for }
    }
}

/// What holds whichever tool is called.
#[derive(Default)]
struct Gathered {
    problems: BTreeSet<Diagnostic>,
    keyed: HashSet<Node>,
    numbered: HashSet<Node>,
    inputs: HashMap<Node, Vec<String>>,
    imports: HashMap<Node, Path>,
    rules: HashSet<Node>,
    binding_calls: HashSet<Node>,
    /// The definitions that another rule refers to.
    used: BTreeSet<Path>,
    used_by_tests: BTreeSet<Path>,
    /// The definitions that a policy's rules lead to.
    reached: BTreeSet<Path>,
    /// Every variable's name, for suggestions.
    variables: BTreeSet<String>,
    /// For each pattern that tools' names are tested against, a warning until one matches.
    tool_patterns: HashMap<Node, Option<Diagnostic>>,
    /// The rules with a body that may hold, when nothing is known of the input and when its tool is.
    may_hold: HashSet<(usize, usize)>,
    may_hold_for_a_tool: HashSet<(usize, usize)>,
    cycles: BTreeSet<BTreeSet<String>>,
    session_state: Remembered,
    tenant_state: Remembered,
}

/// What `remember` rules put into the session's or the tenant's state.
#[derive(Default)]
struct Remembered {
    /// The type of the values of each collection.
    collections: BTreeMap<String, Type>,
    /// Whether some collection's name is not known until run time.
    is_open: bool,
}

impl Remembered {
    fn anything() -> Type {
        Type::holding(Kinds::OBJECT, Type::holding(Kinds::OBJECT, Type::any(Origin::Outside)))
    }

    fn state_type(&self) -> Type {
        let collection = |(name, value): (&String, &Type)| {
            let value =
                if value.is_never() || self.is_open { Type::any(Origin::Outside) } else { value.clone() };
            (name.clone(), Field::required(Type { text_keys: true, ..Type::holding(Kinds::OBJECT, value) }))
        };
        let mut state =
            Type { fields: self.collections.iter().map(collection).collect(), ..Self::anything() };
        state.rest.take_if(|_| !self.is_open);
        state
    }
}

/// The types of `input.session.state` and `input.state`.
struct States {
    session: Type,
    tenant: Type,
}

pub(super) fn analyse(program: &Program, bundle: &Bundle, index: &Index) -> Analysis {
    let setting = Setting::new(program, bundle, index);
    let by_rust = || Remembered { is_open: !bundle.native.is_empty(), ..Remembered::default() };
    let mut gathered = Gathered { session_state: by_rust(), tenant_state: by_rust(), ..Gathered::default() };
    survey(&setting, &mut gathered);
    // What is read from the state has the type of what is put there, so that must be found first.
    if !(gathered.session_state.collections.is_empty() && gathered.tenant_state.collections.is_empty()) {
        let unknown = States { session: Remembered::anything(), tenant: Remembered::anything() };
        walk_policies(&setting, &mut gathered, &unknown);
    }
    let state =
        States { session: gathered.session_state.state_type(), tenant: gathered.tenant_state.state_type() };

    let tally = walk_policies(&setting, &mut gathered, &state);
    claims::check(&setting, &mut gathered, &state);
    let unused = [unused::problems(&setting, &gathered), lints::warnings(&setting, &gathered)].concat();
    let Gathered {
        mut problems, keyed, numbered, inputs, imports, rules, binding_calls, tool_patterns, ..
    } = gathered;
    problems.extend(unused.into_iter().chain(tool_patterns.into_values().flatten()));
    Analysis {
        guards: tally.conclude(&mut problems),
        keyed,
        numbered,
        inputs,
        imports,
        rules,
        binding_calls,
        problems,
    }
}

/// Walks every rule and import, used or not, for the mistakes that do not depend on the input.
fn survey(setting: &Setting<'_>, gathered: &mut Gathered) {
    let mut walk = Walk::new(setting, gathered, Type::any(Origin::Ours), None);
    policy_rules(setting, None).for_each(|path| walk.start_at(path));
    walk.gathered.reached = walk.gathered.used.clone();
    setting.program.under(&[]).for_each(|(path, _)| walk.start_at(path));
    for (path, span) in setting.program.files.iter().flat_map(|file| file.imports.values()) {
        if let Some(path) = path
            .strip_prefix(&["data".to_owned()])
            .filter(|path| setting.program.under(path).next().is_none())
        {
            walk.data_file(path, span, None);
        }
    }
}

/// The definitions in the policies of one seam, or of all.
fn policy_rules<'a>(setting: &Setting<'a>, seam: Option<Seam>) -> impl Iterator<Item = &'a Path> {
    let program = setting.program;
    let in_policy = move |at: &RuleAt| {
        program.files.get(at.file).is_some_and(|file| {
            !file.is_for_tests(&at.rule)
                && seam_of(&file.package)
                    .ok()
                    .flatten()
                    .is_some_and(|own| seam.is_none_or(|seam| seam == own))
        })
    };
    program.under(&[]).filter(move |(_, rules)| rules.iter().any(in_policy)).map(|(path, _)| path)
}

fn walk_policies(setting: &Setting<'_>, gathered: &mut Gathered, state: &States) -> Tally {
    let mut tally = Tally::default();
    for seam in Seam::ALL {
        // A helper is checked where it is used, since that is what says which tools it is for.
        let is_root = |path: &&Path| {
            path.last().and_then(|name| Output::named(name)).is_some() || !gathered.used.contains(*path)
        };
        let only = |path| setting.holds_for.get(path).cloned().flatten().filter(|_| has_tool(seam));
        let roots: ByTool<_> =
            policy_rules(setting, Some(seam)).filter(is_root).map(|path| (path, only(path))).collect();
        if roots.is_empty() {
            continue;
        }
        for (tool, input) in inputs(setting.bundle, seam, state) {
            let mut walk = Walk::new(setting, gathered, input, Some(tool));
            roots.get(tool).for_each(|path| walk.start_at(path));
            tally.add(tool, &walk.frame.notes);
        }
    }
    tally
}

fn has_tool(seam: Seam) -> bool {
    matches!(seam, Seam::BeforeTool | Seam::AfterTool)
}

/// The type of `input` for each tool, or where there is no tool to tell apart, for the empty name.
fn inputs<'a>(bundle: &'a Bundle, seam: Seam, state: &States) -> Vec<(&'a str, Type)> {
    let mut common = schema::type_of(&input_schema(seam, None), Origin::Ours)
        .with(&["session", "state"], state.session.clone())
        .with(&["state"], state.tenant.clone());
    let attribute = |name: &String| (name.clone(), Field::optional(Type::any(Origin::Outside)));
    let attrs =
        Type { open: true, origin: Origin::Outside, ..Type::record(bundle.attrs.iter().map(attribute)) };
    common = common.with(&["principal", "attrs"], attrs);
    let any_arguments = Type { origin: Origin::Arguments, ..Type::of(Kinds::OBJECT) };
    if bundle.tools.is_empty() {
        return vec![("", common.with(&["args"], any_arguments))];
    }
    let counts = bundle.tools.keys().map(|name| (name.clone(), Field::optional(Type::of(Kinds::NUMBER))));
    common = common.with(&["session", "tools"], Type::record(counts));
    if !has_tool(seam) {
        return vec![("", common)];
    }
    let of_tool = |(name, tool): (&'a String, &super::bundle::ToolShape)| {
        let declared = tool
            .parameters
            .as_ref()
            .map(|schema| schema::declared_type(schema, Origin::Arguments, bundle.semantics));
        let args =
            declared.map_or_else(|| any_arguments.clone(), |args| Type { kinds: Kinds::OBJECT, ..args });
        let facts = tool.facts.iter().map(|(argument, schema)| {
            (argument.clone(), Field::required(schema::type_of(schema, Origin::Ours)))
        });
        let lookups = tool.lookups.iter().map(|(name, returns)| {
            let typed = returns
                .as_ref()
                .map(|schema| schema::declared_type(schema, Origin::Outside, bundle.semantics));
            // With no schema, a null or a misspelt field is no more to be trusted than in arguments.
            (name.clone(), Field::required(typed.unwrap_or_else(|| Type::any(Origin::Arguments))))
        });
        let named = Type { names: Names::Tool, ..Type::literal(name.as_str().into(), None) };
        (
            name.as_str(),
            common
                .with(&["tool", "name"], named)
                .with(&["args"], args)
                .with(&["facts"], Type::record(facts))
                .with(&["lookups"], Type::record(lookups)),
        )
    };
    bundle.tools.iter().map(of_tool).collect()
}
