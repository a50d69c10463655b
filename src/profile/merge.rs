//! The union of profiles.
//!
//! The result is the same in any order and grouping: everything is keyed by content or by a run's
//! id, and where two profiles hold the same key, the fuller value wins, with the encoded bytes
//! breaking ties. A run that is in both counts once, and an interpreted function has the lines of both.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::Serialize;

use super::{CodeKind, Function, Profile, Run};

impl Profile {
    /// Adds another profile to this one, and returns how many of its runs were already here.
    pub fn merge(&mut self, mut other: Profile) -> usize {
        let repeated = other
            .runs
            .keys()
            .filter(|id| self.runs.contains_key(id))
            .count();
        unite(&mut self.runs, other.runs, |run: &Run| run.end.is_some());
        other.functions.retain(|id, theirs| {
            let kind = CodeKind::Interpreted;
            let ours = self.functions.get_mut(id);
            let ours = ours.filter(|ours| ours.kind == kind && theirs.kind == kind);
            ours.map(|ours| ours.add_lines(theirs.frames.drain(..)))
                .is_none()
        });
        unite(
            &mut self.functions,
            other.functions,
            |function: &Function| {
                let has_text = !function.disassembly.is_empty();
                (function.instructions.len(), function.frames.len(), has_text)
            },
        );
        unite(&mut self.sources, other.sources, |source| {
            !source.changed_since_build
        });
        self.warnings.extend(other.warnings);
        repeated
    }
}

fn unite<K: Ord, V: PartialEq + Serialize, R: Ord>(
    ours: &mut BTreeMap<K, V>,
    theirs: BTreeMap<K, V>,
    fullness: impl Fn(&V) -> R,
) {
    let rank = |value: &V| {
        let bytes = rmp_serde::to_vec(value).unwrap_or_default();
        (fullness(value), bytes.len(), bytes)
    };
    for (key, value) in theirs {
        match ours.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(value)),
            Entry::Occupied(mut entry) => {
                if *entry.get() != value && rank(&value) > rank(entry.get()) {
                    entry.insert(value);
                }
            }
        }
    }
}
