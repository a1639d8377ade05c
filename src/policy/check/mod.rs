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

use notes::NoteSummary;
use types::{Field, Kinds, Names, Origin, Type};
use walk::Walk;

use super::guards::Guards;
use super::index::Index;
use super::outputs::Output;
use super::program::{Path, Program, RuleAt};
use super::structure::seam_of;
use super::syntax::Node;
use super::{Bundle, Diagnostic, input_schema};
use crate::chain::{ByTool, ToolFilter};
use crate::contract::Seam;

/// What hardening needs to know.
pub(super) struct Analysis {
    pub guards: Guards,
    /// The `[index]` steps that look one key up, rather than iterate.
    pub keyed: HashSet<Node>,
    /// The steps in `keyed` that may look a number up in an object whose keys are strings.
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

struct Context<'a> {
    program: &'a Program,
    bundle: &'a Bundle,
    data: Rc<Type>,
    /// The rules of each definition, indexed by the tools that they can apply to.
    rules: HashMap<&'a Path, ByTool<&'a RuleAt>>,
    /// The tools for which each definition can hold.
    holds_for: HashMap<&'a Path, ToolFilter>,
}

impl<'a> Context<'a> {
    fn new(program: &'a Program, bundle: &'a Bundle, index: &Index) -> Self {
        // A rule that names an unknown tool is walked for every tool, which is what reports it.
        let are_known = |tools: &BTreeSet<String>| {
            !tools.is_empty() && tools.iter().all(|tool| bundle.tools.contains_key(tool))
        };
        let only = |at: &RuleAt| index.body(at)?.holds_for().filter(are_known);
        let mut rules = HashMap::new();
        let mut holds_for = HashMap::new();
        for (path, all) in program.under(&[]) {
            // The first rule is always walked, since it distinguishes an empty set from an undefined value.
            let indexed = all.iter().enumerate().map(|(place, at)| (at, only(at).filter(|_| place > 0)));
            rules.insert(path, indexed.collect());
            let tools: Option<Vec<_>> = all.iter().map(only).collect();
            holds_for.insert(path, tools.map(|tools| tools.into_iter().flatten().collect()));
        }
        let data = Rc::new(Type::of_data(&bundle.data));
        Self { program, bundle, data, rules, holds_for }
    }
}

/// The results of the analysis that do not depend on which tool is called.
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
    /// The rules with a body that may hold when nothing is known of the input. `may_hold_for_a_tool` has
    /// those that may hold for a declared tool.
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
    let context = Context::new(program, bundle, index);
    let by_rust = || Remembered { is_open: !bundle.native.is_empty(), ..Remembered::default() };
    let mut gathered = Gathered { session_state: by_rust(), tenant_state: by_rust(), ..Gathered::default() };
    survey(&context, &mut gathered);
    // A value that is read from the state has the type of what rules store there, so those types must be
    // found first.
    if !(gathered.session_state.collections.is_empty() && gathered.tenant_state.collections.is_empty()) {
        let unknown = States { session: Remembered::anything(), tenant: Remembered::anything() };
        walk_policies(&context, &mut gathered, &unknown);
    }
    let state =
        States { session: gathered.session_state.state_type(), tenant: gathered.tenant_state.state_type() };

    let summary = walk_policies(&context, &mut gathered, &state);
    claims::check(&context, &mut gathered, &state);
    let unused = [unused::problems(&context, &gathered), lints::warnings(&context, &gathered)].concat();
    let Gathered {
        mut problems, keyed, numbered, inputs, imports, rules, binding_calls, tool_patterns, ..
    } = gathered;
    problems.extend(unused.into_iter().chain(tool_patterns.into_values().flatten()));
    Analysis {
        guards: summary.conclude(&mut problems),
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
fn survey(context: &Context<'_>, gathered: &mut Gathered) {
    let mut walk = Walk::new(context, gathered, Type::any(Origin::Ours), None);
    policy_rules(context, None).for_each(|path| walk.start_at(path));
    walk.gathered.reached = walk.gathered.used.clone();
    context.program.under(&[]).for_each(|(path, _)| walk.start_at(path));
    for (path, span) in context.program.files.iter().flat_map(|file| file.imports.values()) {
        if let Some(path) = path
            .strip_prefix(&["data".to_owned()])
            .filter(|path| context.program.under(path).next().is_none())
        {
            walk.data_file(path, span, None);
        }
    }
}

/// The definitions in the policies of one seam, or of all.
fn policy_rules<'a>(context: &Context<'a>, seam: Option<Seam>) -> impl Iterator<Item = &'a Path> {
    let program = context.program;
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

fn walk_policies(context: &Context<'_>, gathered: &mut Gathered, state: &States) -> NoteSummary {
    let mut summary = NoteSummary::default();
    for seam in Seam::ALL {
        // A helper is checked where it is used, since that is what says which tools it is for.
        let is_root = |path: &&Path| {
            path.last().and_then(|name| Output::named(name)).is_some() || !gathered.used.contains(*path)
        };
        let only = |path| context.holds_for.get(path).cloned().flatten().filter(|_| has_tool(seam));
        let roots: ByTool<_> =
            policy_rules(context, Some(seam)).filter(is_root).map(|path| (path, only(path))).collect();
        if roots.is_empty() {
            continue;
        }
        for (tool, input) in inputs(context.bundle, seam, state) {
            let mut walk = Walk::new(context, gathered, input, Some(tool));
            roots.get(tool).for_each(|path| walk.start_at(path));
            summary.add(tool, &walk.frame.notes);
        }
    }
    summary
}

fn has_tool(seam: Seam) -> bool {
    matches!(seam, Seam::BeforeTool | Seam::AfterTool)
}

/// The type of `input` for each tool. If the seam or the bundle has no tools, there is one type, under the
/// empty name.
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
            // With no schema, a look-up's result is trusted no more than arguments are: a field may be null
            // or misspelt.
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
