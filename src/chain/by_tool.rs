//! A list that is indexed by the tools that each item applies to.

use std::collections::{BTreeSet, HashMap};

/// The only tools that an item applies to, or `None` if it may apply to any tool.
pub(crate) type ToolFilter = Option<BTreeSet<String>>;

pub(crate) struct ByTool<T> {
    items: Vec<T>,
    /// The positions in `items` of those that apply to any tool. `of_tool` has the positions of the others.
    of_any: Vec<usize>,
    of_tool: HashMap<String, Vec<usize>>,
}

impl<T> ByTool<T> {
    /// The items that concern `tool`, in the order in which they were added.
    pub(crate) fn get(&self, tool: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        let mut positions = [&self.of_any[..], self.of_tool.get(tool).map_or(&[], Vec::as_slice)].concat();
        positions.sort_unstable();
        positions.into_iter().filter_map(|position| self.items.get(position))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The tools that any item concerns.
    pub(crate) fn only(&self) -> ToolFilter {
        self.of_any.is_empty().then(|| self.of_tool.keys().cloned().collect())
    }
}

impl<T> FromIterator<(T, ToolFilter)> for ByTool<T> {
    fn from_iter<I: IntoIterator<Item = (T, ToolFilter)>>(items: I) -> Self {
        let mut list = Self { items: Vec::new(), of_any: Vec::new(), of_tool: HashMap::new() };
        for (position, (item, only)) in items.into_iter().enumerate() {
            list.items.push(item);
            match only {
                None => list.of_any.push(position),
                Some(tools) => {
                    tools.into_iter().for_each(|tool| list.of_tool.entry(tool).or_default().push(position));
                }
            }
        }
        list
    }
}
