//! Tells whether a loop of one block could work on vectors.

use rustc_hash::FxHashMap;

use super::replay::Tally;
use super::step::{Role, Step, members};
use crate::recording::registers::Registers;

const FEWEST_TRIPS: u32 = 32;
const WIDEST_SCALAR: u8 = 8;

/// If a piece is such a loop, the first of its instructions that moves through memory.
pub fn first_access(steps: &[Step], tallies: &FxHashMap<u64, Tally>) -> Option<u64> {
    let (first, last) = steps.first().zip(steps.last())?;
    let branch = (last.role == Role::Branch(first.rip)).then(|| tallies.get(&last.rip))??;
    let exits = branch.behaviour.executions - branch.taken;
    (branch.taken >= FEWEST_TRIPS * exits.max(1) && is_independent(steps)).then_some(())?;
    let mut moving = None;
    for (step, access) in steps.iter().filter_map(|it| Some((it, it.access?))) {
        let tally = tallies.get(&step.rip)?;
        let (it, stride) = (&tally.behaviour, tally.behaviour.stride.unsigned_abs());
        let is_contiguous = stride == u64::from(access.bytes) && access.bytes <= WIDEST_SCALAR;
        let is_steady = 4 * it.strided >= 3 * it.executions && 4 * tally.forwarded < it.executions;
        (is_steady && (is_contiguous || (stride == 0 && !access.stores))).then_some(())?;
        moving = moving.or(is_contiguous.then_some(step.rip));
    }
    moving
}

/// Whether only counters and sums pass from one iteration to the next, and only counters end it.
fn is_independent(steps: &[Step]) -> bool {
    let (mut written, mut inherited): (Registers, Registers) = (0, 0);
    for step in steps {
        inherited |= (step.reads | step.addresses) & !written;
        written |= step.writes;
    }
    // The registers whose values come from the data.
    let mut data: Registers = 0;
    for carried in members(inherited & written).map(|it| 1 << it) {
        let (writers, others): (Vec<_>, Vec<_>) =
            steps.iter().partition(|it| it.writes & carried != 0);
        let adds = |it: &&Step| it.role == Role::Sum && it.written_data() == carried;
        let is_sum = (writers.iter()).any(|it| it.loads() || it.reads & written != carried);
        let is_used = (others.iter()).any(|it| (it.reads | it.addresses) & carried != 0);
        if !writers.iter().all(adds) || (is_sum && is_used) {
            return false;
        }
        data |= carried * u64::from(is_sum);
    }
    steps.iter().all(|step| {
        let has_data = step.loads() || step.reads & data != 0;
        data = if has_data {
            data | step.writes
        } else {
            data & !step.writes
        };
        step.role != Role::ScalarOnly && !(has_data && matches!(step.role, Role::Branch(_)))
    })
}
