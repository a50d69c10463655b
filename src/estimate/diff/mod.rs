//! Compares two profiles: matches their code, and tests each change in time.

mod common;
mod functions;
mod gate;
mod lines;
mod matching;
mod row;
mod series;
mod significance;
mod totals;
mod warnings;

pub(crate) use functions::{Families, families};
pub(crate) use gate::{Gate, InstructionChange, Metric, Status};
pub use lines::LineMap;
pub(crate) use row::{Figures, RowChange, Side};
pub(crate) use series::Change;
pub use series::Series;
pub(crate) use significance::{Judgement, MIN_RUNS};
pub use significance::{Outcome, Pair, Verdict, judge_rows, judge_total};
pub(crate) use totals::{Measure, Total, durations, sampled};

use std::cell::Cell;
use std::collections::BTreeMap;

use super::{Analysis, By};
use crate::profile::{Device, Profile};
use crate::warning::Warning;

/// A change in counts of less than this share of the program's instructions is not notable. The
/// loader's counts, for one, move with the size of the environment.
const NOTABLE_WORK: f64 = 1e-4;

pub struct Comparison<'p> {
    /// The old one and the new one.
    pub profiles: [&'p Profile; 2],
    analyses: [Analysis<'p>; 2],
    families: &'p Families,
    /// The matched functions that the totals are from, until their changes are asked for.
    functions: Cell<Option<Vec<RowChange<'p>>>>,
    /// The sum of each device's rows, on the two sides.
    sampled: BTreeMap<Device, [Series; 2]>,
    /// The sum of the kernels' durations, likewise.
    durations: [Series; 2],
    pub(crate) instructions: Vec<InstructionChange>,
    pub totals: Vec<Total>,
}

pub(crate) struct Changes<'p> {
    /// Significant changes first, then changes of work, each by the time gained or lost. Without
    /// times, they are in the order of the steady instructions gained or lost.
    pub rows: Vec<RowChange<'p>>,
    /// The relative change that a device's rows share, and that is taken out of theirs.
    pub common: BTreeMap<Device, f64>,
}

/// A slowdown that is both significant and large enough to fail a gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Regression {
    pub measure: Measure,
    /// As a fraction of the old total.
    pub slowdown: f64,
}

impl<'p> Comparison<'p> {
    pub(crate) fn new(analyses: [Analysis<'p>; 2], families: &'p Families) -> Self {
        let profiles = analyses.each_ref().map(|it| it.profile);
        let functions = [0, 1].map(|side| analyses[side].rows(By::Function));
        let clock_shift = totals::ClockShift::between(analyses.each_ref().map(|it| &it.jobs[..]));
        let total = |measure: Measure| {
            let series = [0, 1].map(|side| measure.series(&analyses[side].jobs, &functions[side]));
            Total::new(measure, series, clock_shift)
        };
        let sampled = |device| [0, 1].map(|side| totals::sampled(&functions[side], device));
        let devices = [Device::Cpu, Device::Gpu];
        let totals = Measure::ALL.into_iter().filter_map(total).collect();
        let sampled = devices.map(|device| (device, sampled(device))).into();
        let durations = functions.each_ref().map(totals::durations);
        let counted = devices.map(|device| {
            let of_side = |side: usize| analyses[side].instructions(device, &functions[side]);
            (device, [0, 1].map(of_side))
        });
        let functions = matching::match_rows(profiles, families, functions, By::Function);
        let instructions = |(device, totals)| {
            let own = functions.iter().filter(|it| it.device() == device);
            InstructionChange::new(device, totals, own.map(RowChange::reclassified))
        };
        Comparison {
            totals,
            sampled,
            durations,
            instructions: counted.into_iter().rev().filter_map(instructions).collect(),
            functions: Cell::new(Some(functions)),
            families,
            profiles,
            analyses,
        }
    }

    pub(crate) fn changes(&self, by: By) -> Changes<'p> {
        let ready = (by == By::Function).then(|| self.functions.take());
        let mut rows = ready.flatten().unwrap_or_else(|| {
            let rows = self.analyses.each_ref().map(|analysis| analysis.rows(by));
            matching::match_rows(self.profiles, self.families, rows, by)
        });
        let may_have_missed = self.analyses.each_ref().map(|it| it.cpu.may_have_missed());
        for row in rows.iter_mut().filter(|row| row.device() == Device::Cpu) {
            let lacking = [&row.old, &row.new].iter().position(|it| it.is_none());
            row.maybe_missed =
                lacking.is_some_and(|side| may_have_missed[side](row.named().function));
        }
        let mut common = BTreeMap::new();
        for (&device, totals) in &self.sampled {
            let own = rows.iter_mut().filter(|row| row.device() == device);
            let mut own: Vec<&mut RowChange> = own.collect();
            let pairs: Vec<Pair> = own.iter().map(|row| row.pair(totals)).collect();
            let stretch = self.total(device).map_or(1.0, Total::stretch);
            let mut judgement = judge_rows(&pairs, stretch);
            let total = self.instructions.iter().find(|it| it.device == device);
            let all = total.and_then(|it| it.new.instructions.and(it.old.instructions));
            let is_counted = total.is_some_and(|it| it.steady_change.is_some());
            for (row, &outcome) in own.iter_mut().zip(&judgement.outcomes) {
                row.steady_added = row.added_instructions(is_counted);
                row.work_changed =
                    all.is_some_and(|all| row.moved_work() as f64 > NOTABLE_WORK * all as f64);
                // A kernel that the sampler missed has not lost its time.
                row.outcome = if row.is_unsampled() {
                    Outcome::default()
                } else {
                    outcome
                };
                row.sampled_outcome = row.outcome;
                if by == By::OwnLine && self.compares_stays() {
                    row.stays_change_ns = row.judge_stays(totals);
                }
            }
            if device == Device::Gpu && self.durations.iter().all(|it| it.runs() > 0) {
                judgement = self.judge_durations(own);
            }
            common.extend(judgement.common_change.map(|change| (device, change)));
        }
        let class = |row: &RowChange| match (
            row.outcome.is_significant() || row.stays_change_ns.is_some(),
            row.work_changed,
        ) {
            (true, _) => 0,
            (_, true) => 1,
            _ => 2,
        };
        rows.sort_by(|a, b| {
            let size =
                |it: &RowChange| it.added_ns() + it.stays_change_ns.map_or(0.0, |it| it.value);
            let by_size = size(b).abs().total_cmp(&size(a).abs());
            let by_work = || b.moved_work().cmp(&a.moved_work());
            let steady = |row: &RowChange| row.steady_added.map(|it| (it.unsigned_abs(), it));
            match self.totals.is_empty() {
                true => steady(b)
                    .cmp(&steady(a))
                    .then_with(|| b.size().cmp(&a.size()))
                    .then_with(by_work),
                false => class(a).cmp(&class(b)).then(by_size).then_with(by_work),
            }
        });
        Changes { rows, common }
    }

    fn total(&self, device: Device) -> Option<&Total> {
        let measure = Measure::of_device(device);
        self.totals.iter().find(|total| total.measure == measure)
    }

    /// Whether both profiles have system time and waiting by line.
    fn compares_stays(&self) -> bool {
        self.analyses.iter().all(|it| it.cpu.knows_waits())
    }

    /// The most of those that either has on own lines, and its user time.
    pub(crate) fn stays_and_user_ns(&self) -> (f64, f64) {
        let each = self.analyses.iter().filter(|_| self.compares_stays());
        let each = each.map(|it| (it.cpu.stay_weights_ns().1, it.cpu.user_ns()));
        each.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
    }

    /// Whether a report of either side would lead with own lines, and neither has kernels.
    pub(crate) fn leads_with_own_lines(&self) -> bool {
        (self.analyses.iter()).any(|it| it.cpu.leading_own_code().is_some())
            && !self.profiles.iter().any(|it| it.has_kernels())
    }

    fn judge_durations(&self, mut rows: Vec<&mut RowChange>) -> Judgement {
        rows.iter_mut()
            .for_each(|row| row.outcome = Outcome::default());
        let timed = rows
            .into_iter()
            .filter_map(|row| Some((row.duration_pair(&self.durations)?, row)));
        let (pairs, rows): (Vec<_>, Vec<_>) = timed.unzip();
        let judgement = judge_rows(&pairs, 1.0);
        for (row, &outcome) in rows.into_iter().zip(&judgement.outcomes) {
            row.outcome = outcome;
        }
        judgement
    }

    /// A device's time that grew by more than `threshold`, as a fraction. Either its total is
    /// significantly slower, or significantly slower lines account for that much and no other
    /// lines make up for it. The second test sees through a machine whose speed wanders.
    fn regression(&self, threshold: f64) -> Option<Regression> {
        let lines = self.changes(By::Line).rows;
        let of_device = |device: Device| {
            let total = self.total(device)?;
            let measure = total.measure;
            let added = |counts: fn(&RowChange) -> bool| {
                let own = lines
                    .iter()
                    .filter(|row| row.device() == device && counts(row));
                own.map(RowChange::added_ns).sum::<f64>() / total.old_ns.value
            };
            let in_lines = added(|row| row.outcome.is_significant()).min(added(|_| true));
            let slowdown = match total.outcome.verdict? {
                Verdict::Slower => in_lines.max(total.slowdown()),
                Verdict::NotSignificant => in_lines,
                Verdict::Faster => return None,
            };
            (slowdown > threshold).then_some(Regression { measure, slowdown })
        };
        self.sampled.keys().rev().copied().find_map(of_device)
    }

    pub(crate) fn clock_warning(&self) -> Option<Warning> {
        self.clock_shift().map(warnings::other_clock)
    }

    fn clock_shift(&self) -> Option<totals::ClockShift> {
        self.total(Device::Cpu)?.clock_shift
    }

    /// Those about the comparison, and then each profile's own warnings.
    pub(crate) fn warnings(&self, metric: Metric) -> Vec<Warning> {
        let mut warnings = warnings::about(self, metric);
        let [old, new] = self.analyses.each_ref().map(Analysis::all_warnings);
        for warning in old.iter().chain(new.iter().filter(|it| !old.contains(it))) {
            let whose = match (old.contains(warning), new.contains(warning)) {
                (true, true) => "both profiles",
                (true, false) => "old profile",
                (false, _) => "new profile",
            };
            warnings.push(Warning::new(
                &warning.code,
                format!("{whose}: {}", warning.message),
            ));
        }
        warnings
    }
}
