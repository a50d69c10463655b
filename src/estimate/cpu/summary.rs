//! Where all of a program's time went: the kernel's accounting, and the split of user time.

use std::collections::BTreeMap;

use serde::Serialize;

use super::job::{JobModel, TimedRun};
use super::noise::{JobSum, Tally, whole};
use super::tallies::Purpose;
use super::{Activity, CpuModel, StaySummary};
use crate::estimate::Estimate;
use crate::estimate::spread::mean;
use crate::profile::CodeKind;
use crate::profile::cpu_timing::Thread;
use crate::units::Nanos;

/// The figures of one run: repeats are averaged, and jobs add up.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub accounting: Accounting,
    #[serde(flatten)]
    pub user: UserTime,
    /// What cyclemap added: the sampling interrupts, which are in no row, and the time in and
    /// beneath the libraries that it loaded. It is in the accounting, and not in [`UserTime`].
    pub profiler_ns: Option<f64>,
    /// `None` without stacks.
    #[serde(flatten)]
    pub(crate) stays: Option<StaySummary>,
    /// The fewest timing runs of any job. With one, intervals cover that run only.
    pub timing_runs: usize,
    /// Over all runs.
    pub samples: u64,
    /// The share of the samples whose stack was followed to its end.
    pub complete_stacks: Option<f64>,
    pub clock_ghz: Option<f64>,
    /// Those of each job's last run, the busiest first.
    pub threads: Vec<ThreadSummary>,
}

/// The kernel's accounting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Accounting {
    pub wall_ns: Option<f64>,
    pub user_ns: Option<f64>,
    pub system_ns: Option<f64>,
    /// The time that threads lived and did not run: asleep, blocked, or waiting for a core.
    pub waiting_ns: Option<f64>,
}

/// Sampled user time, split by the rule of [`Activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct UserTime {
    pub effective_ns: Option<Estimate>,
    pub spin_ns: Option<Estimate>,
    pub threading_overhead_ns: Option<Estimate>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ThreadSummary {
    pub rank: Option<u32>,
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// How many threads it stands for: beyond a limit, the least busy share one entry.
    pub threads: u32,
    #[serde(flatten)]
    pub accounting: Accounting,
    /// From the samples of that one run.
    #[serde(flatten)]
    pub user: UserTime,
}

const ACTIVITIES: [Option<Activity>; 3] = [None, Some(Activity::Spin), Some(Activity::Overhead)];

impl CpuModel<'_> {
    /// `None` when nothing was timed on the CPU.
    pub fn summary(&self) -> Option<Summary> {
        let jobs = Vec::from_iter(self.timed_jobs());
        let sum = |of: &dyn Fn(&TimedRun) -> Option<f64>| -> Option<f64> {
            jobs.iter().map(|job| mean_of(job, of)).sum()
        };
        let samples = Tally::sum(jobs.iter().map(|job| &job.total)).samples;
        let incomplete = || Tally::sum(jobs.iter().map(|job| &job.inclusive().incomplete)).samples;
        let mut threads: Vec<_> = jobs.iter().flat_map(|job| threads(job)).collect();
        let busy = |it: &ThreadSummary| it.accounting.user_ns.unwrap_or(0.0);
        threads.sort_by(|a, b| busy(b).total_cmp(&busy(a)));
        let interrupts = sum(&|run| {
            let selected: f64 = run.samples().map(|it| it.count as f64).sum();
            Some(run.timing.interrupt_cost_ns? * selected)
        });
        let is_injected = |job: &JobModel, it| job.activity_for(it) == Some(Activity::Profiler);
        let injected = time_where(&jobs, is_injected);
        let accounting = Accounting {
            wall_ns: wall_ns(&jobs),
            user_ns: sum(&|run| accounting(run).user_ns),
            system_ns: sum(&|run| accounting(run).system_ns),
            waiting_ns: sum(&|run| accounting(run).waiting_ns),
        };
        Some(Summary {
            timing_runs: jobs.iter().map(|job| job.runs.len()).min()?,
            accounting,
            user: user_time(&jobs),
            profiler_ns: interrupts.map(|ns| ns + injected),
            stays: self.stay_summary(&accounting),
            samples,
            complete_stacks: (self.has_stacks() && samples > 0)
                .then(|| 1.0 - incomplete() as f64 / samples as f64),
            clock_ghz: sum(&|run| Some(run.timing.clock?.ghz)).map(|all| all / jobs.len() as f64),
            threads,
        })
    }
}

fn mean_of(job: &JobModel, of: &dyn Fn(&TimedRun) -> Option<f64>) -> Option<f64> {
    let known: Vec<_> = job.runs.iter().filter_map(of).collect();
    (!known.is_empty()).then(|| mean(&known))
}

fn time_where(jobs: &[&JobModel], wanted: impl Fn(&JobModel, Purpose) -> bool) -> f64 {
    let of_job = |job: &&JobModel| {
        let cells = job
            .tallies
            .by_purpose
            .iter()
            .filter(|it| wanted(job, *it.0));
        job.ns(&Tally::sum(cells.map(|(_, tally)| tally)))
    };
    jobs.iter().filter_map(of_job).sum()
}

/// Ranks run side by side, so the slowest counts. Jobs without a rank follow each other.
fn wall_ns(jobs: &[&JobModel]) -> Option<f64> {
    let mut by_rank = BTreeMap::<_, f64>::new();
    for job in jobs {
        let rank = job.runs[0].run.start.rank.map(|rank| rank.index);
        *by_rank.entry(rank).or_default() += mean_of(job, &|run| accounting(run).wall_ns)?;
    }
    let unranked = by_rank.remove(&None).unwrap_or(0.0);
    Some(unranked + by_rank.into_values().fold(0.0, f64::max))
}

fn accounting(run: &TimedRun) -> Accounting {
    let threads = Vec::from_iter(run.timing.threads.iter().filter(|it| run.selects(it)));
    let of_threads = thread_accounting(&threads);
    let Some(end) = run.run.end.as_ref().filter(|_| run.is_whole()) else {
        return of_threads;
    };
    // The totals at exit cover the program's whole life, which a span does not. An imported
    // recording has none.
    if run.run.start.span.is_some() || (end.user.0 == 0 && end.system.0 == 0) {
        let whole_wall = run.run.start.span.is_none().then(|| end.wall.as_f64());
        return Accounting {
            wall_ns: whole_wall.or(of_threads.wall_ns),
            ..of_threads
        };
    }
    let [wall, user, system] = [end.wall, end.user, end.system].map(Nanos::as_f64);
    let lived = match threads[..] {
        [] => Some(wall),
        [only] if only.threads <= 1 => Some(wall),
        _ => threads.iter().map(|it| Some(it.lifetime?.as_f64())).sum(),
    };
    Accounting {
        wall_ns: Some(wall),
        user_ns: Some(user),
        system_ns: Some(system),
        waiting_ns: lived.map(|lived| (lived - user - system).max(0.0)),
    }
}

fn thread_accounting(threads: &[&Thread]) -> Accounting {
    let each =
        |of: fn(&Thread) -> Option<Nanos>| threads.iter().map(move |it| Some(of(it)?.as_f64()));
    let sum = |of| each(of).reduce(|sum, more| Some(sum? + more?)).flatten();
    let (user_ns, system_ns) = (sum(|it| it.user), sum(|it| it.system));
    let cpu_ns = sum(|it| it.cpu).or_else(|| Some(user_ns? + system_ns?));
    let waiting = || Some((sum(|it| it.lifetime)? - cpu_ns?).max(0.0));
    let single = threads.iter().filter(|thread| thread.threads <= 1);
    Accounting {
        wall_ns: single.filter_map(|it| it.lifetime).max().map(Nanos::as_f64),
        user_ns,
        system_ns,
        waiting_ns: waiting(),
    }
}

/// The tallies of effective time, spin and overhead. The kernel's code and the profiler's
/// are in none of them.
fn split(job: &JobModel, cells: Option<&BTreeMap<Purpose, Tally>>) -> [Tally; 3] {
    let mut tallies = <[Tally; 3]>::default();
    for (&purpose @ (site, _), tally) in cells.into_iter().flatten() {
        let activity = job.activity_for(purpose);
        let function = job.profile.functions.get(&site.function);
        let in_kernel = function.is_some_and(|function| function.kind == CodeKind::System);
        let position = ACTIVITIES.iter().position(|&it| it == activity);
        if let Some(position) = position.filter(|_| !in_kernel) {
            tallies[position] += tally;
        }
    }
    tallies
}

fn user_time(jobs: &[&JobModel]) -> UserTime {
    let splits = jobs
        .iter()
        .map(|job| (job, split(job, Some(&job.tallies.by_purpose))));
    let splits = Vec::from_iter(splits);
    // Code that could not be read passes for effective, but may be of any kind.
    let unread_ns = time_where(jobs, |job, (site, _)| {
        let function = job.profile.functions.get(&site.function);
        function.is_none_or(|function| function.kind == CodeKind::Unknown)
    });
    // Time that no sample could see is most likely effective.
    let missed_ns = |job: &&JobModel| {
        Some((job.missed_samples() + job.unplaced_samples()) * job.nanoseconds.as_ref()?.quantum())
    };
    let missed_ns = jobs.iter().filter_map(missed_ns).sum();
    let sum = |part: usize, below, above| {
        let terms = splits
            .iter()
            .map(|(job, tallies)| whole(&job.nanoseconds, &tallies[part]));
        Some(JobSum::of(terms)?.extended(below, above))
    };
    UserTime {
        effective_ns: sum(0, unread_ns, missed_ns),
        spin_ns: sum(1, 0.0, unread_ns),
        threading_overhead_ns: sum(2, 0.0, unread_ns),
    }
}

fn threads(job: &JobModel) -> Vec<ThreadSummary> {
    let Some(run) = job.runs.last() else {
        return Vec::new();
    };
    let summary = |(index, thread): (u32, &Thread)| {
        let tallies = split(job, job.tallies.by_thread.get(&index));
        let time = |part: usize| Some(job.nanoseconds.as_ref()?.in_last_run(&tallies[part]));
        ThreadSummary {
            rank: run.run.start.rank.map(|rank| rank.index),
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            threads: thread.threads,
            accounting: thread_accounting(&[thread]),
            user: UserTime {
                effective_ns: time(0),
                spin_ns: time(1),
                threading_overhead_ns: time(2),
            },
        }
    };
    let threads = (0..).zip(&run.timing.threads);
    Vec::from_iter(threads.filter(|it| run.selects(it.1)).map(summary))
}
