//! One quantity over the timing runs of one profile, and the test of whether two of them differ.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::estimate::Estimate;
use crate::estimate::allowances::diff::PRIOR_RUNS;
use crate::estimate::interval::{Z95, between_runs, sampling};
use crate::estimate::spread::{Spread, mean, student95, variance};

/// A ratio that is known no better, as one of a handful of samples, has no sound interval.
const MAX_LOG_ERROR: f64 = 0.45;

/// A signed quantity with its 95% interval. As a relative change, 0.3 is 30% more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Change {
    /// The relative change whose ratio has this logarithm.
    pub(crate) fn from_log(log_ratio: f64, half_width: f64) -> Self {
        Change {
            value: log_ratio.exp_m1(),
            low: (log_ratio - half_width).exp_m1(),
            high: (log_ratio + half_width).exp_m1(),
        }
    }

    /// The relative change that is left when the ratio is divided by an exact one.
    pub(crate) fn divided(self, ratio: f64) -> Self {
        let divide = |change: f64| (1.0 + change) / ratio - 1.0;
        Change {
            value: divide(self.value),
            low: divide(self.low),
            high: divide(self.high),
        }
    }

    pub fn holds(self, truth: f64) -> bool {
        (self.low..=self.high).contains(&truth)
    }
}

/// A time in each run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub by_run_ns: Vec<f64>,
    /// The time that one sample stands for. Zero when the time is not sampled.
    pub sample_ns: f64,
}

impl Series {
    pub(crate) fn unsampled(by_run_ns: Vec<f64>) -> Self {
        Series {
            by_run_ns,
            sample_ns: 0.0,
        }
    }

    pub fn runs(&self) -> usize {
        self.by_run_ns.len()
    }

    pub(crate) fn mean(&self) -> f64 {
        mean(&self.by_run_ns)
    }

    /// The mean, with an interval from the spread between runs or else from sampling alone.
    pub(crate) fn estimate(&self) -> Estimate {
        let (level, runs) = (self.level(None), self.runs().max(1));
        let chance = sampling(Z95 * (self.sampling_variance() / runs as f64).sqrt());
        let seen = student95(runs - 1) * level.variance.sqrt();
        let seen = if runs > 1 { seen } else { 0.0 };
        Estimate::around(level.time, chance.at_least(seen, between_runs))
    }

    fn sampling_variance(&self) -> f64 {
        self.sample_ns * self.mean().max(self.sample_ns / self.runs().max(1) as f64)
    }

    pub(crate) fn samples_per_run(&self) -> f64 {
        match self.mean() {
            0.0 => 0.0,
            time => time / self.sample_ns,
        }
    }

    /// The squared coefficient of variation between runs.
    pub(crate) fn relative_variance(&self) -> Option<f64> {
        let variance = variance(&self.by_run_ns)?;
        (self.mean() > 0.0).then(|| variance / self.mean().powi(2))
    }

    /// The series with each run's time divided by that run's factor.
    pub(crate) fn divided(&self, factors: &[f64]) -> Series {
        let runs = self.by_run_ns.iter().zip(factors);
        Series {
            by_run_ns: runs.map(|(time, factor)| time / factor).collect(),
            sample_ns: self.sample_ns,
        }
    }

    /// The mean, with a variance that is never less than that of sampling. It is drawn towards
    /// `expected`, the relative variance that other rows have beyond sampling.
    pub(crate) fn level(&self, expected: Option<f64>) -> Level {
        let (time, sampling) = (self.mean(), self.sampling_variance());
        let seen = Spread::of(&self.by_run_ns).unwrap_or_default();
        let prior = expected.map(|it| Spread::new(sampling + it * time * time, PRIOR_RUNS));
        let spread = prior.map_or(seen, |it| seen.moderated(it));
        Level {
            time,
            variance: spread.variance.max(sampling) / self.runs().max(1) as f64,
            freedom: spread.freedom.max(1) as f64,
        }
    }
}

/// A mean time, the variance of that mean, and the variance's degrees of freedom.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    pub time: f64,
    pub variance: f64,
    pub freedom: f64,
}

impl Level {
    fn relative_variance(self) -> f64 {
        self.variance / self.time.powi(2)
    }

    /// The variance of the time's square root, by the delta method. It is finite at zero.
    fn root_variance(self) -> f64 {
        match self.variance {
            0.0 => 0.0,
            variance => variance / (4.0 * self.time.max(variance.sqrt())),
        }
    }
}

/// Welch's comparison of two means.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contrast {
    pub old: Level,
    pub new: Level,
}

impl Contrast {
    pub(crate) fn inflated(mut self, factor: f64) -> Self {
        self.old.variance *= factor;
        self.new.variance *= factor;
        self
    }

    /// The logarithm of new ÷ old and its standard error, unless a side is zero.
    pub(crate) fn log_ratio(self) -> Option<(f64, f64)> {
        (self.old.time > 0.0 && self.new.time > 0.0).then(|| {
            let variance = self.old.relative_variance() + self.new.relative_variance();
            ((self.new.time / self.old.time).ln(), variance.sqrt())
        })
    }

    pub(crate) fn relative(self) -> Option<Change> {
        let (log_ratio, error) = self
            .log_ratio()
            .filter(|&(_, error)| error <= MAX_LOG_ERROR)?;
        let freedom = self.freedom(Level::relative_variance);
        Some(Change::from_log(log_ratio, error * quantile(freedom)))
    }

    pub(crate) fn absolute(self) -> Change {
        let value = self.new.time - self.old.time;
        let error = (self.old.variance + self.new.variance).sqrt();
        let half_width = error * quantile(self.freedom(|level| level.variance));
        Change {
            value,
            low: value - half_width,
            high: value + half_width,
        }
    }

    /// The two-sided p-value of "the larger time is within `margin` of the smaller".
    ///
    /// It compares square roots, on which sampling noise does not depend on the time, so code
    /// that is on one side only is tested like any other.
    pub(crate) fn p_value(self, margin: f64) -> f64 {
        let (smaller, larger) = (
            self.old.time.min(self.new.time),
            self.old.time.max(self.new.time),
        );
        let excess = larger.sqrt() - (smaller * (1.0 + margin)).sqrt();
        let error = (self.old.root_variance() + self.new.root_variance()).sqrt();
        match StudentsT::new(0.0, 1.0, self.freedom(Level::root_variance)) {
            Ok(student) if excess > 0.0 && error.is_finite() => 2.0 * student.sf(excess / error),
            _ => 1.0,
        }
    }

    /// The Welch–Satterthwaite degrees of freedom, on the scale that `variance` is taken on.
    fn freedom(self, variance: impl Fn(Level) -> f64) -> f64 {
        let (old, new) = (variance(self.old), variance(self.new));
        let spread = old * old / self.old.freedom + new * new / self.new.freedom;
        if spread > 0.0 {
            (old + new).powi(2) / spread
        } else {
            self.old.freedom + self.new.freedom
        }
    }
}

fn quantile(freedom: f64) -> f64 {
    student95((freedom.round() as usize).max(1))
}
