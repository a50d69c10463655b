//! The one model of how repeats differ: a variance, with the degrees of freedom behind it.
//!
//! ```text
//! half-width of the mean of n repeats = t(freedom) × √(variance ÷ n)
//! ```
//!
//! A few repeats give a poor variance, and among many rows some get a tiny one by luck. So it can
//! be drawn towards what is expected, which adds degrees of freedom (Smyth, *Linear Models and
//! Empirical Bayes Methods for Assessing Differential Expression*, 2004).

use std::sync::OnceLock;

use statrs::distribution::{ContinuousCDF, StudentsT};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spread {
    pub variance: f64,
    pub freedom: usize,
}

impl Spread {
    /// It takes two values.
    pub(crate) fn of(values: &[f64]) -> Option<Self> {
        Some(Spread::new(variance(values)?, values.len() - 1))
    }

    pub(crate) fn new(variance: f64, freedom: usize) -> Self {
        Spread { variance, freedom }
    }

    /// What a known variance, such as that of sampling, leaves. It can be negative by chance.
    pub(crate) fn beyond(self, known: f64) -> Self {
        Spread::new(self.variance - known, self.freedom)
    }

    pub(crate) fn moderated(self, expected: Spread) -> Self {
        let freedom = self.freedom + expected.freedom;
        let squares = |it: Spread| it.variance * it.freedom as f64;
        Spread::new(
            (squares(self) + squares(expected)) / freedom as f64,
            freedom,
        )
    }

    pub(crate) fn at_least(self, variance: f64) -> Self {
        Spread::new(self.variance.max(variance), self.freedom)
    }

    /// Of the mean of so many independent repeats.
    pub(crate) fn half_width(self, repeats: f64) -> f64 {
        student95(self.freedom) * (self.variance.max(0.0) / repeats).sqrt()
    }
}

/// Student's quantile for a two-sided 95% interval. Each is slow to compute, and so is kept.
pub(crate) fn student95(freedom: usize) -> f64 {
    /// From here on it is within 0.2% of the normal quantile.
    const MOST: usize = 1000;
    static KNOWN: [OnceLock<f64>; MOST + 1] = [const { OnceLock::new() }; MOST + 1];
    let freedom = freedom.min(MOST);
    *KNOWN[freedom].get_or_init(|| {
        StudentsT::new(0.0, 1.0, freedom as f64).map_or(f64::INFINITY, |it| it.inverse_cdf(0.975))
    })
}

/// Adds figures to those of the same repeats, as far as both have them.
pub fn add_to(sums: &mut [f64], values: impl IntoIterator<Item = f64>) {
    sums.iter_mut().zip(values).for_each(|(sum, it)| *sum += it);
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// How far the least of some counts falls short of the most, as a fraction.
pub(crate) fn disagreement(counts: &[f64]) -> f64 {
    let most = counts.iter().copied().fold(0.0, f64::max);
    (most - counts.iter().copied().fold(most, f64::min)) / most.max(1.0)
}

/// The sample variance, which takes two values.
pub(crate) fn variance(values: &[f64]) -> Option<f64> {
    let centre = mean(values);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (values.len() > 1).then(|| squares / (values.len() - 1) as f64)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}
