//! Why a pattern of `--within` keeps nothing, or less than the user may think.

use crate::profile::{Function, Profile, SourceFrame, Within};
use crate::warning::Warning;

pub(crate) const AGAINST_INLINING: &str = "Mark it __attribute__((noinline)) or #[inline(never)], \
     or name a function that calls it. `report --filter` shows inlined code without its callees.";

/// Each has the name of a function that matches.
pub(crate) enum Miss {
    NoFunction,
    Inlined(String),
    NotCalled(String),
}

impl Miss {
    /// Only a counting run shows that a function was never called.
    pub(crate) fn in_profile(profile: &Profile) -> Option<Warning> {
        let within: Within = profile.pattern()?.parse().ok()?;
        let counts = || profile.runs.values().flat_map(|run| &run.cpu_counts);
        if counts().any(|it| !it.functions.is_empty()) {
            return None;
        }
        let functions = || profile.functions.values();
        let found = functions().find(|it| within.matches(it));
        if found.is_some() && (counts().next().is_none() || counts().any(|it| !it.complete)) {
            return None;
        }
        let inlined = functions().find_map(|it| inlined_in(it, &within)?.function.clone());
        let miss = match (inlined, found) {
            (Some(name), _) => Miss::Inlined(name.to_string()),
            (None, Some(function)) => Miss::NotCalled(function.label()),
            (None, None) => Miss::NoFunction,
        };
        Some(miss.warning(within.as_str()))
    }

    pub(crate) fn warning(self, pattern: &str) -> Warning {
        let cause = match self {
            Miss::NoFunction => "no function on the CPU has such a name. Names are as `cyclemap \
                 report` shows them, with ( and [ escaped. A stripped file has few, and a function \
                 that was inlined everywhere has none."
                .to_owned(),
            Miss::Inlined(name) => {
                format!("{name} was inlined, so it has no calls. {AGAINST_INLINING}")
            }
            Miss::NotCalled(name) => format!(
                "{name} matches, but nothing that matches was called. Check the program's \
                 arguments, and whether the compiler inlined it."
            ),
        };
        let message = format!("--within `{pattern}` keeps nothing: {cause}");
        Warning::new("within-empty", message)
    }
}

/// A matching function that was inlined into this one. Those of the system's libraries cannot be
/// rebuilt, and mostly match by accident.
pub(crate) fn inlined_in<'f>(function: &'f Function, within: &Within) -> Option<&'f SourceFrame> {
    let path = function.module.path.as_deref()?;
    let mut frames = function.frames.iter();
    let is_own = !path.starts_with("/usr/lib") && !path.starts_with("/lib");
    is_own.then(|| frames.find(|it| is_inlined_match(it, within)))?
}

pub(crate) fn is_inlined_match(frame: &SourceFrame, within: &Within) -> bool {
    let name = frame.caller.and(frame.function.as_deref());
    name.is_some_and(|name| within.matches_name(name))
}
