//! What is wrong or under way, with the clusters grouped by cause.

use std::collections::BTreeMap;

use serde::Serialize;

use super::grid::{Cell, Grid};

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    /// Absent if it concerns the clusters as a whole.
    pub key: Option<String>,
    /// As the first cluster has it.
    #[serde(flatten)]
    pub cell: Cell,
    /// Whether the others differ from it in details, such as a pod's name.
    pub varies: bool,
    pub clusters: Vec<String>,
}

impl Cause {
    /// The reason and the message, as a line for people.
    pub fn words(&self) -> String {
        let example = if self.varies { format!(" (as on {})", self.clusters[0]) } else { String::new() };
        format!("{}: {}{example}", self.cell.reason, self.cell.message)
    }
}

/// A message without the words that tell like failures apart: generated names, addresses, counts and times.
fn gist<'a>(cell: &'a Cell, cluster: &str) -> Vec<&'a str> {
    let is_particular = |word: &str| word.contains(|letter: char| letter.is_ascii_digit());
    let words = cell.message.split_whitespace().filter(|word| !is_particular(word) && *word != cluster);
    words.chain(cell.differences.iter().map(|field| field.path.as_str())).collect()
}

impl Grid {
    /// The worst first, and then the most widespread. `key` and `cluster` narrow it to one row or column.
    pub fn causes(&self, key: Option<&str>, cluster: Option<&str>) -> Vec<Cause> {
        let mut causes = BTreeMap::new();
        for column in self.columns.iter().filter(|column| cluster.is_none_or(|name| name == column.name)) {
            let has_others = column.keys.len() < self.keys.len().max(1);
            let cells: Vec<_> = match key {
                Some(key) => vec![(Some(key), column.cell(key))],
                None => (column.keys.iter().map(|(key, cell)| (Some(key.as_str()), cell)))
                    .chain(has_others.then_some((None, &column.other_keys)))
                    .collect(),
            };
            for (key, cell) in cells.into_iter().filter(|(_, cell)| !cell.state.is_sound()) {
                let cause =
                    causes.entry((cell.state, key, &cell.reason, gist(cell, &column.name))).or_insert_with(|| Cause {
                        key: key.map(str::to_owned),
                        cell: cell.clone(),
                        varies: false,
                        clusters: Vec::new(),
                    });
                cause.varies |= cause.cell != *cell;
                cause.clusters.push(column.name.clone());
            }
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by_key(|cause| (cause.cell.state, std::cmp::Reverse(cause.clusters.len())));
        causes
    }
}
