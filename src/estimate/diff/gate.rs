//! The change in instructions, and the verdict that `--fail-above` gives on either metric.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Change, Comparison, MIN_RUNS};
use crate::estimate::within::AGAINST_INLINING;
use crate::estimate::{Basis, CostModel, InstructionTotal, Job};
use crate::profile::{Device, Exit};

const SIDES: [&str; 2] = ["old", "new"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Metric {
    /// CPU time or kernel time, from three or more timing runs a side
    Time,
    /// Counted instructions, without those whose number depends on speed
    Instructions,
}

/// One device's instructions on the two sides. At least one side has them.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct InstructionChange {
    pub device: Device,
    pub old: InstructionTotal,
    pub new: InstructionTotal,
    /// Of them all. Its interval has no width when both sides were counted.
    pub change: Option<Change>,
    /// Of those that do not depend on speed, when both sides were counted.
    pub steady_change: Option<f64>,
    /// Whether most of a side's steady instructions depend on speed on the other.
    #[serde(skip)]
    is_reclassified: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Gate {
    pub status: Status,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    Passed,
    Failed,
    /// The profiles cannot bear a verdict.
    Refused,
}

impl InstructionChange {
    /// `reclassified` is what each function moves between the sides' steady instructions.
    pub(super) fn new(
        device: Device,
        [mut old, mut new]: [InstructionTotal; 2],
        reclassified: impl Iterator<Item = i128>,
    ) -> Option<Self> {
        old.instructions.or(new.instructions)?;
        let before = [old.steady(), new.steady()];
        for moved in reclassified.filter(|&it| it != 0 && before.iter().all(Option::is_some)) {
            let side = if moved > 0 { &mut old } else { &mut new };
            *side.speed_dependent_instructions.get_or_insert(0) += moved.unsigned_abs() as u64;
        }
        let after = [old.steady(), new.steady()];
        let ratio = |old: Option<u64>, new: Option<u64>| {
            Some(new? as f64 / old.filter(|&count| count > 0)? as f64)
        };
        let error = |side: InstructionTotal| match side.is_counted() {
            true => Some(0.0),
            false => side
                .instructions_interval
                .map(|it| (it.high / it.value).ln()),
        };
        let change = || {
            let ratio = ratio(old.instructions, new.instructions)?;
            Some(Change::from_log(ratio.ln(), error(old)?.hypot(error(new)?)))
        };
        Some(InstructionChange {
            device,
            old,
            new,
            change: change(),
            steady_change: ratio(old.steady(), new.steady()).map(|ratio| ratio - 1.0),
            is_reclassified: (before.iter().zip(after))
                .any(|(before, after)| after < before.map(|it| it / 2)),
        })
    }

    pub(crate) fn noun(&self) -> &'static str {
        match self.device {
            Device::Cpu => "instructions",
            Device::Gpu => "warp instructions",
        }
    }

    /// The change that a gate judges, or why there is none.
    fn judged(&self) -> Result<f64, String> {
        let noun = self.noun();
        for (side, total) in SIDES.into_iter().zip([self.old, self.new]) {
            let (fault, advice) = match total.basis {
                Some(Basis::Counted | Basis::Averaged) => continue,
                None => ("has no count of", "Make both alike, with `cyclemap count`"),
                Some(Basis::Estimated) => {
                    ("has only estimates of its", "Make it with `cyclemap count`")
                }
                Some(Basis::Incomplete) => {
                    ("lacks some of its", "`cyclemap report` on it says why")
                }
            };
            return Err(format!("the {side} profile {fault} {noun}. {advice}"));
        }
        if self.is_reclassified {
            return Err("most of the work waits or reads the clock in one profile, and not in the other. Compare their times".to_owned());
        }
        let reason = "all of the old profile's instructions depend on speed. Count other code";
        self.steady_change.ok_or(reason.to_owned())
    }
}

impl Comparison<'_> {
    /// `limit` is a percentage.
    pub(crate) fn gate(&self, metric: Metric, limit: f64) -> Gate {
        let verdict = match metric {
            Metric::Time => self.time_verdict(limit),
            Metric::Instructions => self.instructions_verdict(limit),
        };
        let refusal = |why| (Status::Refused, format!("--fail-above cannot judge {why}"));
        let (status, message) = verdict.unwrap_or_else(refusal);
        Gate { status, message }
    }

    fn time_verdict(&self, limit: f64) -> Result<(Status, String), String> {
        if self.totals.iter().all(|it| it.outcome.verdict.is_none()) {
            return Err(format!(
                "profiles with fewer than {MIN_RUNS} timing runs; make both with `cyclemap run \
                 --runs 5`, or judge their counts with --metric instructions"
            ));
        }
        let aside = self.clock_shift().map_or(String::new(), |shift| {
            let percent = 100.0 * (shift.stretch() - 1.0);
            format!(", leaving out the core clock's {percent:+.0}% of CPU time")
        });
        let Some(regression) = self.regression(limit / 100.0) else {
            return Ok((
                Status::Passed,
                format!("no significant slowdown is above the limit of {limit}%{aside}"),
            ));
        };
        let (measure, percent) = (regression.measure, 100.0 * regression.slowdown);
        let message = format!(
            "{measure} grew by {percent:.0}%, which is significant and above the limit of {limit}%{aside}"
        );
        Ok((Status::Failed, message))
    }

    fn instructions_verdict(&self, limit: f64) -> Result<(Status, String), String> {
        let refusal = |why| format!("instructions, because {why}");
        let changes = self
            .instructions
            .iter()
            .map(|it| Ok((it.judged()?, it.noun())));
        let changes: Vec<_> = changes.collect::<Result<_, String>>().map_err(refusal)?;
        let worst = changes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
        let none = "neither profile has counts. Make both with `cyclemap count`";
        let (change, noun) = worst.ok_or_else(|| refusal(none.to_owned()))?;
        same_endings(self.analyses.each_ref().map(|it| &it.jobs[..])).map_err(refusal)?;
        let [old, new] = (self.analyses.each_ref()).map(|it| {
            it.cpu
                .warnings()
                .iter()
                .any(|it| it.code == "within-inlined")
        });
        if old != new {
            return Err(refusal(format!(
                "a function that --within matches is inlined on one side only. {AGAINST_INLINING}"
            )));
        }
        let percent = 100.0 * change;
        // With as many digits as it takes to show that it is above.
        let is_clear = |&digits: &usize| percent - limit >= 10f64.powi(-(digits as i32));
        Ok(
            match (percent > limit, (2..12).find(is_clear).unwrap_or(12)) {
                (true, digits) => (
                    Status::Failed,
                    format!(
                        "{noun} grew by {percent:.digits$}%, which is above the limit of {limit}%"
                    ),
                ),
                (false, _) => (
                    Status::Passed,
                    format!("{noun} grew by no more than the limit of {limit}%"),
                ),
            },
        )
    }
}

/// A program that stops early runs fewer instructions, which must not pass for an improvement.
fn same_endings(jobs: [&[Job]; 2]) -> Result<(), String> {
    let mut exits = [BTreeSet::new(), BTreeSet::new()];
    for (side, jobs) in jobs.into_iter().enumerate() {
        for run in jobs.iter().flat_map(|job| &job.runs) {
            let end = run.end.as_ref().filter(|end| !end.interrupted);
            let Some(end) = end.filter(|end| !matches!(end.exit, Exit::Signal(_))) else {
                let side = SIDES[side];
                return Err(format!(
                    "the {side} profile's program did not run to its end. Count it again"
                ));
            };
            exits[side].insert(end.exit.status());
        }
    }
    let [old, new] = jobs.map(<[Job]>::len);
    if old != new {
        return Err(format!(
            "the old profile has {old} commands or ranks and the new one {new}. Count the same on both sides"
        ));
    }
    let [old, new] = exits.map(|it| itertools::join(it, " and "));
    match old == new {
        true => Ok(()),
        false => Err(format!(
            "the program exited with status {old} and now with {new}, so it did other work. Make both end alike"
        )),
    }
}
