//! Derives each instruction's executions from a ledger's counters.
//!
//! A trace's first instruction ran as often as the trace was entered. Each later one ran as often,
//! less the times that control left before it. What is left at the end enters the trace that this
//! one flows to, so traces are solved in the order of those flows.

use super::layout::{BRANCH_BIT, TAKEN_BIT};
use super::ledger::{Counter, Ledger, Trace};

/// Consecutive instructions of a trace that ran equally often. Positions are in bytes from the
/// trace's start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stretch {
    pub start: u32,
    pub end: u32,
    pub instructions: u64,
    pub executions: u64,
    /// If it ends with a conditional branch: its position, and how often it was taken.
    pub branch: Option<(u32, u64)>,
}

impl Stretch {
    pub(crate) fn executed(self) -> u64 {
        self.executions.saturating_mul(self.instructions)
    }
}

/// Visits every stretch that ran, in the threads that `value` reads a counter for.
pub(crate) fn solve(
    ledger: &Ledger,
    value: fn(&Counter) -> u64,
    mut visit: impl FnMut(&Trace, Stretch),
) {
    let traces = &ledger.traces;
    let (mut entries, mut unsolved_sources) =
        (vec![0_u64; traces.len()], vec![0_u32; traces.len()]);
    let mut departures = Vec::new();
    for counter in ledger.counters.iter().filter(|counter| value(counter) > 0) {
        if let Some(to) = counter.to {
            entries[to] = entries[to].saturating_add(value(counter));
        }
        departures.extend(counter.from.map(|from| (from, counter.position, counter)));
    }
    departures.sort_unstable_by_key(|&(from, position, _)| (from, position));
    let mut first_departure = vec![departures.len(); traces.len()];
    for (index, &(from, ..)) in departures.iter().enumerate().rev() {
        first_departure[from] = index;
    }
    for to in traces.iter().filter_map(|trace| trace.flows_to) {
        unsolved_sources[to] += 1;
    }

    let mut ready: Vec<usize> = (0..traces.len())
        .filter(|&index| unsolved_sources[index] == 0)
        .collect();
    while let Some(index) = ready.pop() {
        let trace = &traces[index];
        let own = departures[first_departure[index]..]
            .iter()
            .take_while(|&&(from, ..)| from == index);
        let lengths = &ledger.lengths[trace.instructions.clone()];
        let own = own.map(|&(.., counter)| (counter, value(counter)));
        let left = walk(entries[index], lengths, own, |stretch| {
            visit(trace, stretch)
        });
        if let Some(to) = trace.flows_to {
            entries[to] = entries[to].saturating_add(left);
            unsolved_sources[to] -= 1;
            ready.extend((unsolved_sources[to] == 0).then_some(to));
        }
    }
}

/// Returns how often the trace's end was reached with no counter seeing it leave.
fn walk<'a>(
    entries: u64,
    lengths: &[u8],
    departures: impl Iterator<Item = (&'a Counter, u64)>,
    mut visit: impl FnMut(Stretch),
) -> u64 {
    let mut departures = departures.peekable();
    // How often control left at a position, and how often by a taken branch.
    let mut leaving = |position: u32| {
        let (mut all, mut taken) = (0_u64, 0_u64);
        while let Some((counter, value)) =
            departures.next_if(|(counter, _)| u32::from(counter.position) <= position)
        {
            all = all.saturating_add(value);
            taken = taken.saturating_add(if counter.taken { value } else { 0 });
        }
        (all, taken)
    };
    let mut stretch = Stretch {
        executions: entries.saturating_sub(leaving(0).0),
        ..Stretch::default()
    };
    for (index, &length) in lengths.iter().enumerate() {
        if stretch.executions == 0 {
            break;
        }
        let position = stretch.end;
        stretch.end += u32::from(length & !(BRANCH_BIT | TAKEN_BIT));
        stretch.instructions += 1;
        let (left, mut taken) = leaving(stretch.end);
        if length & TAKEN_BIT != 0 {
            taken = taken.saturating_add(stretch.executions.saturating_sub(left));
        }
        stretch.branch =
            (length & BRANCH_BIT != 0).then_some((position, taken.min(stretch.executions)));
        if left > 0 || stretch.branch.is_some() || index + 1 == lengths.len() {
            visit(stretch);
            let executions = stretch.executions.saturating_sub(left);
            stretch = Stretch {
                start: stretch.end,
                end: stretch.end,
                executions,
                ..Stretch::default()
            };
        }
    }
    stretch.executions
}
