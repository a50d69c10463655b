//! The pattern of `--within`, and the profile that it narrows.
//!
//! A narrowed profile still holds every sample and the whole program's counts. Its runs name the
//! pattern, and `estimate` keeps to it.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::cpu_counts::CpuCounts;
use super::{CodeKind, Device, Function, Profile, Run};

#[derive(Clone, Debug)]
pub struct Within(Regex);

impl std::str::FromStr for Within {
    type Err = regex_lite::Error;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        Regex::new(pattern).map(Within)
    }
}

impl Within {
    pub(crate) fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// A function also goes by its name without parameters, and a copy such as `f.constprop.0` or
    /// `__strlen_avx2` by its origin's. A PLT stub only leads to the function.
    pub(crate) fn matches_name(&self, name: &str) -> bool {
        const SUFFIXES: &str = " [clone .|.cold|.constprop.|.isra.|.llvm.|.lto_priv.|.part.";
        const PROCESSORS: &str = "_sse|_ssse3|_avx|_evex|_erms|_fma";
        let before = |marks: &str| {
            marks
                .split('|')
                .filter_map(|it| name.find(it))
                .min()
                .map(|end| &name[..end])
        };
        let generic = || {
            before(PROCESSORS)?
                .strip_prefix("__")
                .map(|it| it.trim_start_matches("ieee754_"))
        };
        // glibc has one body for both.
        let twin = || match generic()? {
            "memcpy" => Some("memmove"),
            "memmove" => Some("memcpy"),
            _ => None,
        };
        let matches = |it: Option<&str>| it.is_some_and(|it| !it.is_empty() && self.0.is_match(it));
        !name.ends_with("@plt")
            && [Some(name), before(SUFFIXES), before("("), generic(), twin()]
                .into_iter()
                .any(matches)
    }

    /// Only code from a file can be found in the counting run, and the vDSO has none.
    pub(crate) fn matches(&self, function: &Function) -> bool {
        let is_from_file =
            function.kind == CodeKind::Compiled && &*function.module.name != "[vdso]";
        let name = function.name.as_deref().filter(|_| is_from_file);
        function.device == Device::Cpu && name.is_some_and(|name| self.matches_name(name))
    }
}

impl Run {
    pub(crate) fn observes_cpu(&self) -> bool {
        self.cpu_timing.is_some() || self.cpu_counts.is_some()
    }
}

impl Profile {
    /// Those of the runs that observed the CPU. A saved profile has at most one.
    pub(crate) fn patterns(&self) -> BTreeSet<Option<&str>> {
        let runs = self.runs.values().filter(|run| run.observes_cpu());
        runs.map(|run| run.start.within.as_deref()).collect()
    }

    pub(crate) fn pattern(&self) -> Option<&str> {
        self.patterns().into_iter().flatten().next()
    }

    /// Puts a pattern in place of the runs' own. How often code ran in its calls is not known.
    pub(crate) fn narrow(&mut self, within: &Within) {
        let is_other = |run: &&mut Run| run.start.within.as_deref() != Some(within.as_str());
        for run in self.runs.values_mut().filter(is_other) {
            run.start.within = Some(within.as_str().to_owned());
            run.warnings.retain(|it| !it.code.starts_with("within-"));
            run.cpu_recount = None;
            run.cpu_counts = run.cpu_counts.take().map(|mut counts| CpuCounts {
                whole: counts.whole.take().or(Some(Box::new(counts))),
                ..CpuCounts::default()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_goes_by_the_name_that_its_callers_wrote() {
        let matches = |pattern: &str, name| pattern.parse::<Within>().unwrap().matches_name(name);
        assert!(matches("^f$", "f.constprop.0") && matches("^Solver::step$", "Solver::step(int)"));
        assert!(
            matches("^strlen$", "__strlen_avx2") && matches("^memcpy$", "__memmove_evex_unaligned")
        );
        assert!(!matches("^dot$", "dot_avx2") && !matches("strlen", "strlen@plt"));
    }
}
