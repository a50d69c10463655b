//! Which runs an analysis uses, and which of them repeat each other.

use std::collections::BTreeMap;

use regex_lite::Regex;

use super::Row;
use crate::profile::{Pass, Profile, Rank, Run};

/// A part of a profile. The default is all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub rank: Option<u32>,
    /// A process id. Ids differ between runs, so this gives times and no counts.
    pub process: Option<u32>,
    /// A thread id, likewise.
    pub thread: Option<u32>,
}

/// Which rows are wanted. The default is all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    /// Matches the names of functions.
    pub function: Option<Regex>,
    /// Matches the path of the file that a row is named by.
    pub file: Option<Regex>,
}

impl Filter {
    pub(crate) fn accepts_name(&self, name: &str) -> bool {
        self.function.as_ref().is_none_or(|it| it.is_match(name))
    }

    pub(crate) fn accepts_file(&self, row: &Row) -> bool {
        self.accepts_path(row.file())
    }

    pub(crate) fn accepts_path(&self, path: Option<&str>) -> bool {
        let matches = |it: &Regex| path.is_some_and(|path| it.is_match(path));
        self.file.as_ref().is_none_or(matches)
    }

    pub(crate) fn accepts(&self, row: &Row) -> bool {
        let launcher = row.costs.gpu.launcher.as_ref();
        let names = launcher.map(|it| it.operator.as_deref().into_iter().chain(row.inlined));
        self.accepts_file(row)
            && (self.function.is_none()
                || self.accepts_name(&row.function.label())
                || names.is_some_and(|mut it| it.any(|it| self.accepts_name(it))))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.function.is_some() || self.file.is_some()
    }
}

/// The runs of one command on one rank, timing runs first and then by age. Those with the same
/// pass are repeats and are averaged; different jobs add up.
pub struct Job<'p> {
    pub runs: Vec<&'p Run>,
    /// Runs that ended otherwise than the first, and so did other work.
    pub set_aside: Vec<&'p Run>,
}

impl Selection {
    pub(crate) fn jobs<'p>(&self, profile: &'p Profile) -> Vec<Job<'p>> {
        let mut jobs = BTreeMap::<_, Vec<&Run>>::new();
        for run in profile.runs.values() {
            let rank = run.start.rank.map(|rank| rank.index);
            if self.rank.is_none() || self.rank == rank {
                jobs.entry((rank, &run.start.command))
                    .or_default()
                    .push(run);
            }
        }
        jobs.into_values().map(Job::new).collect()
    }
}

impl<'p> Job<'p> {
    fn new(mut runs: Vec<&'p Run>) -> Self {
        // How a run ended, unless it was stopped at an arbitrary point.
        let ending = |run: &Run| Some(run.end.as_ref().filter(|end| !end.interrupted)?.exit);
        runs.sort_by_key(|it| (it.start.pass, ending(it).is_none(), it.start.started_unix));
        let first = runs[0];
        let (runs, set_aside) = runs.into_iter().partition(|run| {
            let is_divided = matches!(run.start.pass, Pass::Time | Pass::Count | Pass::Calibrate);
            let is_known = ending(run).is_some() || run.start.imported;
            let same_ending = is_known && ending(run) == ending(first);
            run.start.id == first.start.id || !is_divided || same_ending
        });
        Job { runs, set_aside }
    }

    pub(crate) fn rank(&self) -> Option<Rank> {
        self.runs.first()?.start.rank
    }

    pub(crate) fn of_pass(&self, pass: Pass) -> impl Iterator<Item = &'p Run> {
        let runs = self.runs.iter().copied();
        runs.filter(move |run| run.start.pass == pass)
    }

    /// How many runs of a pass it has.
    pub(crate) fn count(&self, pass: Pass) -> usize {
        self.of_pass(pass).count()
    }
}
