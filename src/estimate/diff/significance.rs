//! Decides which changes in time are real.
//!
//! A total is tested by itself. Rows are tested once the factor common to each run is taken out,
//! with Holm's correction for their number. Each of the two gets half of a 5% chance of a false
//! alarm, and each must clear a margin. A change must also show in nearly every run.

use serde::Serialize;

use super::common::{CommonFactor, is_witness};
use super::series::{Change, Contrast, Series};
use crate::estimate::allowances::diff::{MAX_INFLATION, ROW_MARGIN, TOTAL_MARGIN};
use crate::estimate::spread::median;

/// With fewer timing runs on a side there is no verdict on time.
pub(crate) const MIN_RUNS: usize = 3;
const FALSE_ALARMS: f64 = 0.025;
/// A row with fewer samples on both sides together cannot reach significance, so it is not
/// tested, and does not count against the others.
const MIN_SAMPLES: f64 = 20.0;
/// The median of a squared normal variable.
const MEDIAN_SQUARE: f64 = 0.455;
/// The median row tells nothing about the noise unless there are this many.
const MIN_WITNESSES: usize = 6;

/// The same code in the two profiles. All pairs of one comparison have the same numbers of runs.
#[derive(Clone, Debug, Default)]
pub struct Pair {
    pub old: Series,
    pub new: Series,
    /// It is on both sides, and its counts are about equal or unknown.
    pub same_work: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Slower,
    Faster,
    /// Noise can explain the change.
    NotSignificant,
}

/// What became of a time. All is `None` with fewer than [`MIN_RUNS`] runs on a side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    pub verdict: Option<Verdict>,
    /// Relative. `None` also when a side has next to no time.
    pub time_change: Option<Change>,
    pub time_change_ns: Option<Change>,
}

impl Outcome {
    pub fn is_significant(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Slower | Verdict::Faster))
    }

    fn new(contrast: Contrast, significant: bool) -> Self {
        let verdict = match (significant, contrast.new.time > contrast.old.time) {
            (false, _) => Verdict::NotSignificant,
            (true, true) => Verdict::Slower,
            (true, false) => Verdict::Faster,
        };
        Outcome {
            verdict: Some(verdict),
            time_change: contrast.relative(),
            time_change_ns: Some(contrast.absolute()),
        }
    }
}

impl Pair {
    fn has_enough_runs(&self) -> bool {
        self.old.runs().min(self.new.runs()) >= MIN_RUNS
    }

    pub(crate) fn at_old_clock(&self, stretch: f64) -> Pair {
        Pair {
            old: self.old.clone(),
            new: self.new.divided(&vec![stretch; self.new.runs()]),
            same_work: self.same_work,
        }
    }

    fn contrast(&self, expected: Option<f64>) -> Contrast {
        Contrast {
            old: self.old.level(expected),
            new: self.new.level(expected),
        }
    }

    /// Whether seven in eight runs of the slower side are slower than the other's median. A busy
    /// neighbour slows a stretch of runs, which moves the mean and fails this.
    fn is_consistent(&self) -> bool {
        let (fast, slow) = match self.old.mean() < self.new.mean() {
            true => (&self.old, &self.new),
            false => (&self.new, &self.old),
        };
        let typical = median(fast.by_run_ns.iter().copied()).unwrap_or(0.0);
        let exceptions = slow.by_run_ns.iter().filter(|&&time| time <= typical);
        8 * exceptions.count() <= slow.runs()
    }

    fn samples(&self) -> f64 {
        let samples = |side: &Series| side.samples_per_run() * side.runs() as f64;
        samples(&self.old) + samples(&self.new)
    }
}

pub fn judge_total(total: &Pair) -> Outcome {
    if !total.has_enough_runs() {
        return Outcome::default();
    }
    let contrast = total.contrast(None);
    let significant = contrast.p_value(TOTAL_MARGIN) <= FALSE_ALARMS && total.is_consistent();
    Outcome::new(contrast, significant)
}

pub struct Judgement {
    /// One for each pair, in their order.
    pub outcomes: Vec<Outcome>,
    /// The relative change that the rows share, which their outcomes leave out.
    pub common_change: Option<f64>,
}

/// `stretch` is how many times as long the new side's slower or faster clock makes the same cycles.
pub fn judge_rows(pairs: &[Pair], stretch: f64) -> Judgement {
    if !pairs.iter().all(Pair::has_enough_runs) {
        return Judgement {
            outcomes: vec![Outcome::default(); pairs.len()],
            common_change: None,
        };
    }
    let at_old_clock = Vec::from_iter(pairs.iter().map(|it| it.at_old_clock(stretch)));
    let common = CommonFactor::new(&at_old_clock);
    let adjusted = adjusted(&at_old_clock, &common);
    let may_mislead = common.beyond_noise || stretch != 1.0;
    let contrasts = contrasts(&adjusted);
    let rejected = holm(pairs, &contrasts);
    let outcome = |(row, contrast): (usize, Contrast)| {
        let real = rejected[row]
            && adjusted[row].is_consistent()
            && (!may_mislead || moved_by_itself(&pairs[row], contrast));
        Outcome::new(contrast, real)
    };
    Judgement {
        outcomes: contrasts.into_iter().enumerate().map(outcome).collect(),
        common_change: (common.change())
            .or((stretch != 1.0).then_some(0.0))
            .map(|it| (1.0 + it) * stretch - 1.0),
    }
}

/// When most of a program became faster, a row that stood still must not be called slower.
fn moved_by_itself(pair: &Pair, adjusted: Contrast) -> bool {
    let measured = pair.contrast(None);
    let grew = |contrast: Contrast| contrast.new.time > contrast.old.time;
    grew(measured) == grew(adjusted) && measured.p_value(TOTAL_MARGIN) <= 2.0 * FALSE_ALARMS
}

fn adjusted(pairs: &[Pair], common: &CommonFactor) -> Vec<Pair> {
    let adjust = |(row, pair): (usize, &Pair)| match common.without(Some(row)) {
        Some((old, new)) => Pair {
            old: pair.old.divided(&old),
            new: pair.new.divided(&new),
            same_work: pair.same_work,
        },
        None => pair.clone(),
    };
    pairs.iter().enumerate().map(adjust).collect()
}

fn contrasts(adjusted: &[Pair]) -> Vec<Contrast> {
    let witnesses: Vec<&Pair> = adjusted.iter().filter(|pair| is_witness(pair)).collect();
    let expected = variance_beyond_sampling(&witnesses);
    let inflation = inflation(&witnesses, expected);
    let contrast = |pair: &Pair| pair.contrast(expected).inflated(inflation);
    adjusted.iter().map(contrast).collect()
}

/// The relative variance between runs that a typical row has on top of sampling noise.
fn variance_beyond_sampling(witnesses: &[&Pair]) -> Option<f64> {
    let excess = |side: &Series| Some(side.relative_variance()? - 1.0 / side.samples_per_run());
    let of_pair = |pair: &&Pair| Some((excess(&pair.old)? + excess(&pair.new)?) / 2.0);
    let typical = median(witnesses.iter().filter_map(of_pair))?;
    (witnesses.len() >= 3).then_some(typical.max(0.0))
}

/// How much more the median row moved than its variance predicts. Most rows do not change, so
/// any excess is noise that lasts longer than a run, such as a neighbour on the same core
/// (Devlin and Roeder's genomic control, *Biometrics* 55, 1999).
fn inflation(witnesses: &[&Pair], expected: Option<f64>) -> f64 {
    let square = |pair: &&Pair| {
        let (log_ratio, error) = pair.contrast(expected).log_ratio()?;
        Some((log_ratio / error).powi(2))
    };
    match median(witnesses.iter().filter_map(square)) {
        Some(typical) if witnesses.len() >= MIN_WITNESSES => {
            (typical / MEDIAN_SQUARE).clamp(1.0, MAX_INFLATION)
        }
        _ => 1.0,
    }
}

/// Holm's weighted step-down procedure (*Scandinavian Journal of Statistics* 6, 1979). Half of the
/// chance of a false alarm is shared evenly and half by samples, so that thousands of lukewarm
/// rows do not hide a change in a hot one.
fn holm(pairs: &[Pair], contrasts: &[Contrast]) -> Vec<bool> {
    let rows = (0..pairs.len()).filter(|&row| pairs[row].samples() >= MIN_SAMPLES);
    let rows = Vec::from_iter(rows);
    let all_samples: f64 = rows.iter().map(|&row| pairs[row].samples()).sum();
    let weight = |row: usize| (1.0 / rows.len() as f64 + pairs[row].samples() / all_samples) / 2.0;
    let weighted = |&row: &usize| (row, contrasts[row].p_value(ROW_MARGIN) / weight(row));
    let mut tests = Vec::from_iter(rows.iter().map(weighted));
    tests.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (mut rejected, mut remaining) = (vec![false; pairs.len()], 1.0);
    for (row, weighted_p_value) in tests {
        rejected[row] = weighted_p_value * remaining <= FALSE_ALARMS;
        if !rejected[row] {
            break;
        }
        remaining -= weight(row);
    }
    rejected
}
