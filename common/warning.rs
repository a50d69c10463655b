//! A doubt about a measurement, in the form that is stored and shown.
//!
//! Each part of the program keeps its own enum of doubts and converts it to a [`Warning`].

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// True of nearly every benchmark, so only JSON has it.
pub const OUTPUT_DIFFERS: &str = "output-differs";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Warning {
    /// A stable kebab-case name, for programs to match on.
    pub code: String,
    /// The cause, what it does to the figures, and the next step.
    pub message: String,
}

impl Warning {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Warning {
            code: code.to_owned(),
            message: message.into(),
        }
    }

    /// What it says, apart from its figures.
    fn gist(&self) -> Vec<&str> {
        let words = self
            .message
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        let words = words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()));
        words.chain([self.code.as_str()]).collect()
    }
}

/// The warnings of some runs, without those that an earlier run gave with the same or other figures.
pub fn once_for_all_runs<'a>(runs: impl Iterator<Item = &'a [Warning]>) -> Vec<Warning> {
    let (mut given, mut earlier) = (Vec::new(), BTreeSet::new());
    for run in runs {
        let new = run.iter().filter(|it| !earlier.contains(&it.gist()));
        given.extend(new.cloned());
        earlier.extend(run.iter().map(Warning::gist));
    }
    given
}
