//! How far the work in hand has come. Any stage may count here, and `cli` shows it.
//!
//! Meters nest: one that starts while another runs measures the next unit of that one.

use std::sync::Mutex;

use crate::common::lock;

/// What is done and what is expected of each, the outermost first.
static METERS: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

/// Its end is one unit of the meter around it.
#[must_use]
pub(crate) struct Meter(());

pub(crate) fn start(units: usize) -> Meter {
    lock(&METERS).push((0, units));
    Meter(())
}

impl Drop for Meter {
    fn drop(&mut self) {
        lock(&METERS).pop();
        advance(1);
    }
}

/// Adds to what the innermost meter expects.
pub(crate) fn expect(units: usize) {
    lock(&METERS)
        .last_mut()
        .into_iter()
        .for_each(|it| it.1 += units);
}

pub(crate) fn advance(units: usize) {
    lock(&METERS)
        .last_mut()
        .into_iter()
        .for_each(|it| it.0 += units);
}

/// From 0 to 1, while anything is measured.
pub(crate) fn fraction() -> Option<f64> {
    of(&lock(&METERS))
}

fn of(meters: &[(usize, usize)]) -> Option<f64> {
    let (&(done, units), inner) = meters.split_first()?;
    Some(((done as f64 + of(inner).unwrap_or(0.0)) / units.max(1) as f64).min(1.0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_inner_meter_is_one_unit_of_the_outer() {
        assert_eq!(super::of(&[]), None);
        assert_eq!(super::of(&[(1, 4), (5, 10)]), Some(0.375));
        assert_eq!(super::of(&[(0, 2), (30, 10)]), Some(0.5));
    }
}
