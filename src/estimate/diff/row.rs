//! One piece of code, before and after.

use serde::Serialize;

use super::series::{Change, Contrast, Series};
use super::significance::{Outcome, Pair};
use super::totals::{add_runs, durations};
use crate::estimate::allowances::cpu::UNSEEN_NS;
use crate::estimate::cpu::StayTimes;
use crate::estimate::interval::Errors;
use crate::estimate::{Estimate, Row};
use crate::profile::Device;

/// Counts that differ by less than this are the same work, as in a program with hashed pointers.
const SAME_WORK: f64 = 0.02;

/// The rows of one profile that are the same code, added up.
#[derive(Clone, Debug)]
pub(crate) struct Side<'p> {
    /// The one that took most time, which names them all.
    pub row: Row<'p>,
    pub figures: Figures,
    by_run_ns: Vec<f64>,
    /// On the GPU, its duration in each run.
    durations: Series,
    /// Its system time and time blocked, in each run.
    stays_by_run_ns: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Figures {
    pub executions: Option<u64>,
    pub instructions: Option<u64>,
    pub speed_dependent_instructions: Option<u64>,
    pub exact: bool,
    pub time_ns: Option<Estimate>,
    pub duration_ns: Option<Estimate>,
    pub ns_per_execution: Option<Estimate>,
    pub cycles_per_execution: Option<Estimate>,
    pub system_ns: Option<Estimate>,
    pub waiting_ns: Option<Estimate>,
}

#[derive(Clone, Debug)]
pub(crate) struct RowChange<'p> {
    pub old: Option<Side<'p>>,
    pub new: Option<Side<'p>>,
    /// Of the time that it ranks by, which on the GPU is its duration.
    pub outcome: Outcome,
    /// Of its sampled time. On the CPU that is the same.
    pub sampled_outcome: Outcome,
    /// The system time and time blocked that an own line gained or lost, if that is beyond its noise.
    pub stays_change_ns: Option<Change>,
    /// Its exact counts changed, by enough to matter to the program.
    pub work_changed: bool,
    /// The instructions that it gained, without those that depend on speed.
    pub steady_added: Option<i64>,
    /// It lacks a side on which it may have run all the same, unseen.
    pub(super) maybe_missed: bool,
}

impl<'p> Side<'p> {
    pub(crate) fn new(rows: Vec<Row<'p>>) -> Option<Self> {
        let mut by_run_ns = Vec::new();
        for row in &rows {
            add_runs(&mut by_run_ns, &row.costs.time_by_run_ns);
        }
        let figures = Figures::of(&rows);
        let hottest = |a: &Row, b: &Row| {
            let by_count = a.costs.instructions.cmp(&b.costs.instructions);
            a.rank_ns().total_cmp(&b.rank_ns()).then(by_count)
        };
        let durations = durations(&rows);
        let stays_by_run_ns = stays(&rows).map(|it| it.by_run_ns).unwrap_or_default();
        let is_mixed = rows.iter().any(|row| row.id != rows[0].id);
        let mut row = rows.into_iter().max_by(hottest)?;
        // Namesakes are added up, so the sum must not be named as one of them.
        row.costs.gpu.variant.take_if(|_| is_mixed);
        Some(Side {
            row,
            durations,
            stays_by_run_ns,
            figures,
            by_run_ns,
        })
    }

    fn spent_ns(&self) -> f64 {
        self.figures.spent_ns().map_or(0.0, |time| time.value)
    }
}

impl Figures {
    /// Its duration on the GPU, and else its time.
    pub(crate) fn spent_ns(&self) -> Option<Estimate> {
        self.duration_ns.or(self.time_ns)
    }

    /// Its instructions that do not depend on speed.
    pub(crate) fn steady(&self) -> Option<u64> {
        Some(
            self.instructions?
                .saturating_sub(self.speed_dependent_instructions.unwrap_or(0)),
        )
    }

    fn of(rows: &[Row]) -> Self {
        let count = |of: fn(&Row) -> Option<u64>| {
            let mut counts = rows.iter().map(of);
            counts.try_fold(0, |sum: u64, count| Some(sum.saturating_add(count?)))
        };
        let executions = count(|row| row.costs.executions);
        let per_execution = |cost: fn(&Row) -> Option<Estimate>| {
            let whole = |row: &Row| Some(cost(row)?.scaled(row.costs.executions? as f64));
            sum(rows.iter().map(whole))?.per(executions.map(|count| count as f64))
        };
        let stays = stays(rows);
        Figures {
            system_ns: stays.as_ref().map(|it| it.system_ns),
            waiting_ns: stays.and_then(|it| it.waiting_ns),
            executions,
            instructions: count(|row| row.costs.instructions),
            speed_dependent_instructions: count(|row| row.costs.cpu.speed_dependent_instructions),
            exact: rows.iter().all(|row| row.costs.exact),
            time_ns: sum(rows.iter().map(|row| row.costs.time_ns)),
            duration_ns: sum(rows.iter().map(|row| row.costs.gpu.duration_ns)),
            ns_per_execution: per_execution(|row| row.costs.ns_per_execution),
            cycles_per_execution: per_execution(|row| row.costs.cycles_per_execution),
        }
    }
}

fn stays(rows: &[Row]) -> Option<StayTimes> {
    StayTimes::sum(rows.iter().filter_map(|row| row.costs.cpu.stays.as_deref()))
}

/// Bounds are added, not combined in quadrature, since the parts share the noise of their runs.
fn sum(mut parts: impl Iterator<Item = Option<Estimate>>) -> Option<Estimate> {
    parts.try_fold(Estimate::exact(0.0), |sum, part| {
        Some(sum.plus(part?, Errors::Shared))
    })
}

impl<'p> RowChange<'p> {
    /// `None` when both sides are empty.
    pub(super) fn new([old, new]: [Vec<Row<'p>>; 2]) -> Option<Self> {
        (!old.is_empty() || !new.is_empty()).then(|| RowChange {
            old: Side::new(old),
            new: Side::new(new),
            outcome: Outcome::default(),
            sampled_outcome: Outcome::default(),
            stays_change_ns: None,
            work_changed: false,
            steady_added: None,
            maybe_missed: false,
        })
    }

    /// The row to name it by: the new one, if the code still exists.
    pub(crate) fn named(&self) -> &Row<'p> {
        let side = self.new.as_ref().or(self.old.as_ref());
        &side.expect("a change has a side").row
    }

    pub(crate) fn device(&self) -> Device {
        self.named().function.device
    }

    /// Its times, with as many runs as the two `totals` have.
    pub(super) fn pair(&self, totals: &[Series; 2]) -> Pair {
        let series = |side: &Option<Side>, total: &Series| {
            let times = side.as_ref().map(|side| side.by_run_ns.clone());
            let mut by_run_ns = times.unwrap_or_default();
            by_run_ns.resize(total.runs(), 0.0);
            Series {
                by_run_ns,
                sample_ns: total.sample_ns,
            }
        };
        let work = match self.named().by.is_of_launches() {
            true => self
                .both()
                .and_then(|it| Some(it.1.executions? as f64 / it.0.executions? as f64)),
            false => self.exact_ratio(|figures| figures.instructions),
        };
        Pair {
            old: series(&self.old, &totals[0]),
            new: series(&self.new, &totals[1]),
            same_work: self.both().is_some()
                && work.is_none_or(|ratio| (ratio - 1.0).abs() <= SAME_WORK),
        }
    }

    /// For [`stays_change_ns`](Self::stays_change_ns), with as many runs as the two `totals` have.
    pub(super) fn judge_stays(&self, totals: &[Series; 2]) -> Option<Change> {
        /// Smaller changes come with the machine's load.
        const MARGIN: f64 = 0.2;
        const SIGNIFICANCE: f64 = 0.01;
        let [old, new] = [(&self.old, &totals[0]), (&self.new, &totals[1])].map(|(side, total)| {
            let times = side.as_ref().map(|it| it.stays_by_run_ns.clone());
            let mut by_run_ns = times.unwrap_or_default();
            by_run_ns.resize(total.runs(), 0.0);
            let series = Series {
                by_run_ns,
                sample_ns: UNSEEN_NS / 3.0,
            };
            series.level(Some((MARGIN / 4.0).powi(2)))
        });
        let contrast = Contrast { old, new };
        (old.time != new.time && contrast.p_value(MARGIN) < SIGNIFICANCE)
            .then(|| contrast.absolute())
    }

    /// Its durations, likewise. `None` for a row that ran and whose duration is not known.
    pub(super) fn duration_pair(&self, totals: &[Series; 2]) -> Option<Pair> {
        let sides = [&self.old, &self.new].map(|side| side.as_ref().map(|it| &it.durations));
        if sides.iter().flatten().any(|it| it.runs() == 0) {
            return None;
        }
        let present = sides[0].or(sides[1])?;
        let [old, new] = [0, 1].map(|side| {
            let mut series = sides[side].cloned().unwrap_or(Series {
                by_run_ns: Vec::new(),
                sample_ns: present.sample_ns,
            });
            series.by_run_ns.resize(totals[side].runs(), 0.0);
            series
        });
        Some(Pair {
            old,
            new,
            ..self.pair(totals)
        })
    }

    /// Whether it ran on a side that has no samples of its kernel. Launches have durations alone.
    pub(super) fn is_unsampled(&self) -> bool {
        let mut sides = self.old.iter().chain(&self.new);
        let lacks_time = |it: &Side| it.figures.time_ns.is_none() || it.row.by.is_of_launches();
        self.device() == Device::Gpu && sides.any(lacks_time)
    }

    fn both(&self) -> Option<(&Figures, &Figures)> {
        Some((&self.old.as_ref()?.figures, &self.new.as_ref()?.figures))
    }

    fn exact_ratio(&self, count: fn(&Figures) -> Option<u64>) -> Option<f64> {
        let (old, new) = self.both().filter(|(old, new)| old.exact && new.exact)?;
        let before = count(old).filter(|&count| count > 0)?;
        Some(count(new)? as f64 / before as f64)
    }

    /// The relative change in executions, when both sides were counted exactly.
    pub(crate) fn executions_change(&self) -> Option<f64> {
        Some(self.exact_ratio(|figures| figures.executions)? - 1.0)
    }

    /// The relative change in instructions, likewise.
    pub(crate) fn instructions_change(&self) -> Option<f64> {
        Some(self.exact_ratio(|figures| figures.instructions)? - 1.0)
    }

    /// For [`steady_added`](Self::steady_added). If both profiles are `counted`, a mean of counting
    /// runs will do.
    pub(super) fn added_instructions(&self, counted: bool) -> Option<i64> {
        let of = |side: &Option<Side>| match side {
            Some(side) => side
                .figures
                .steady()
                .filter(|_| counted || side.figures.exact),
            None => counted.then_some(0),
        };
        let added = i128::from(of(&self.new)?) - i128::from(of(&self.old)?);
        (added + self.reclassified()).try_into().ok()
    }

    /// Code that is set apart on one side only, as when a loop gains a reading of the clock, has not
    /// gone. It is set apart on both, as far as the whole counts agree. This is how many more steady
    /// instructions that takes from the old side than from the new.
    pub(super) fn reclassified(&self) -> i128 {
        let [(old, old_apart), (new, new_apart)] = [&self.old, &self.new].map(|side| {
            let figures = side.as_ref().map(|it| &it.figures);
            let of = |count: fn(&Figures) -> _| figures.and_then(count).map_or(0, i128::from);
            (
                of(|it| it.instructions),
                of(|it| it.speed_dependent_instructions),
            )
        });
        let (all, steady) = (new - old, new - new_apart - (old - old_apart));
        match old_apart.min(new_apart) {
            0 => steady.clamp(all.min(0), all.max(0)) - steady,
            _ => 0,
        }
    }

    /// The most instructions that a side has.
    pub(super) fn size(&self) -> Option<u64> {
        let sides = self.old.iter().chain(&self.new);
        sides.filter_map(|side| side.figures.instructions).max()
    }

    /// The instructions or executions that it gained or lost, whichever are more. It is zero
    /// without exact counts, and for a change of under a thousandth.
    pub(super) fn moved_work(&self) -> u64 {
        let moved = |count: fn(&Figures) -> Option<u64>| {
            let of = |side: &Option<Side>| match side {
                Some(side) => count(&side.figures).filter(|_| side.figures.exact),
                None => (!self.maybe_missed).then_some(0),
            };
            let (old, new) = (of(&self.old)?, of(&self.new)?);
            Some(old.abs_diff(new)).filter(|&moved| moved > old / 1000)
        };
        let most = moved(|figures| figures.instructions).max(moved(|figures| figures.executions));
        most.unwrap_or(0)
    }

    pub(crate) fn ns_per_execution_change(&self) -> Option<Change> {
        let (old, new) = self.both()?;
        old.ns_per_execution.and(new.ns_per_execution)?;
        let ratio = self.exact_ratio(|figures| figures.executions)?;
        Some(self.sampled_outcome.time_change?.divided(ratio))
    }

    /// The change in a warp's latency, from the two independent intervals. GPU only.
    pub(crate) fn latency_change(&self) -> Option<Change> {
        let (old, new) = self.both().filter(|_| self.device() == Device::Gpu)?;
        let known = |cycles: &Estimate| cycles.low > 0.0;
        let old = old.cycles_per_execution.filter(known)?;
        let new = new.cycles_per_execution.filter(known)?;
        let reach = |cycles: Estimate| (cycles.high / cycles.low).ln() / 2.0;
        let log_ratio = (new.value / old.value).ln();
        Some(Change::from_log(log_ratio, reach(old).hypot(reach(new))))
    }

    /// The time that it gained or lost, with the common factor out when that is known.
    pub(crate) fn added_ns(&self) -> f64 {
        let time = |side: &Option<Side>| side.as_ref().map_or(0.0, Side::spent_ns);
        let measured = time(&self.new) - time(&self.old);
        let tested = self.outcome.time_change_ns;
        tested.map_or(measured, |change| change.value)
    }
}
