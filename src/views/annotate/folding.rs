//! Which instructions are worth a line on the screen.

use super::listing::{Listing, Step};
use crate::views::columns::{weight, weight_with_callees};

/// An instruction with this share of its function is hot.
pub(crate) const HOT: f64 = 0.01;
/// Instructions shown on each side of a hot one.
const CONTEXT: usize = 2;
/// A loop of up to this many instructions is shown whole if one of them is hot.
const SHORT_LOOP: usize = 48;
/// Folding fewer instructions than this saves nothing.
const MIN_FOLD: usize = 3;
/// A function with a flat profile shows at least its so many hottest instructions.
const MIN_SHOWN: usize = 12;

/// For each step, whether it is shown. Of code that was given no time, all that ran is.
pub(crate) fn shown(listing: &Listing) -> Vec<bool> {
    let steps = &listing.steps;
    let weights: Vec<f64> = steps
        .iter()
        .map(|it| it.row.as_ref().map_or(0.0, weight_with_callees))
        .collect();
    let mut descending = weights.clone();
    descending.sort_by(|a, b| b.total_cmp(a));
    let flat = descending.get(MIN_SHOWN - 1).copied().unwrap_or(0.0);
    let total: f64 = weights.iter().sum();
    if total == 0.0 {
        return steps.iter().map(|step| step.row.is_some()).collect();
    }
    let hot_share: f64 = descending.iter().take_while(|&&it| it >= HOT * total).sum();
    let threshold = if hot_share < total / 2.0 {
        flat.min(HOT * total)
    } else {
        HOT * total
    };
    let is_hot = |index: usize| weights[index] > 0.0 && weights[index] >= threshold;

    let mut shown = vec![false; steps.len()];
    for index in (0..steps.len()).filter(|&index| is_hot(index)) {
        let end = (index + CONTEXT + 1).min(steps.len());
        shown[index.saturating_sub(CONTEXT)..end].fill(true);
        let row = steps[index].row.iter();
        for victim in row.flat_map(|row| &row.costs.gpu.holds_up) {
            if let Some(index) = listing.index_of(victim.address) {
                shown[index] = true;
            }
        }
    }
    for (header, step) in steps.iter().enumerate() {
        let Some(row) = &step.starts_loop else {
            continue;
        };
        let body = row.addresses.iter();
        let body: Vec<usize> = body.filter_map(|&at| listing.index_of(at)).collect();
        if body.iter().any(|&index| is_hot(index)) {
            shown[header] = true;
            if body.len() <= SHORT_LOOP {
                body.iter().for_each(|&index| shown[index] = true);
            }
        }
    }
    for run in shown
        .split_mut(|&shown| shown)
        .filter(|run| run.len() < MIN_FOLD)
    {
        run.fill(true);
    }
    shown
}

pub(crate) fn step_weight(step: &Step) -> f64 {
    step.row.as_ref().map_or(0.0, weight)
}
