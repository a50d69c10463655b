//! Finds the cache lines that threads take from each other.
//!
//! Only one thread keeps a log at a time. So its lines are compared with those in the last logs of
//! the others, if they are still running.

use std::collections::VecDeque;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use rustix::thread::{Pid, sched_getaffinity};

use super::cache::{LINE_BYTES, mask};
use super::step::Access;
use crate::collect::cpu::procfs;
use crate::collect::cpu::records::Task;
use crate::recording::behaviour::Conflict;
use crate::units::RuntimeAddress;

const MOST_THREADS: usize = 32;
const MOST_CONFLICTS: usize = 16;

/// What a thread did with a line: a bit for each byte, and the last instruction to do so.
#[derive(Clone, Copy, Default)]
struct Use {
    any: (u64, u64),
    written: (u64, u64),
}

/// By thread, with the latest first.
#[derive(Default)]
pub struct Sharing(VecDeque<(Task, FxHashMap<u64, Use>)>);

impl Sharing {
    pub fn add(
        &mut self,
        task: Task,
        accesses: &[(u64, u64, Access)],
    ) -> Vec<Conflict<RuntimeAddress>> {
        let mut own = FxHashMap::<u64, Use>::default();
        for &(rip, address, access) in accesses {
            let line = own.entry(address / LINE_BYTES).or_default();
            let bytes = mask(address, access.bytes);
            line.any = (line.any.0 | bytes, rip);
            if access.stores {
                line.written = (line.written.0 | bytes, rip);
            }
        }
        self.0.retain(|it| it.0.tid != task.tid);
        let mut theirs = FxHashMap::<u64, Vec<Use>>::default();
        for (other, lines) in &self.0 {
            let common = Vec::from_iter(lines.iter().filter(|it| own.contains_key(it.0)));
            if !common.is_empty() && procfs::is_runnable(*other) && !take_turns(task, *other) {
                (common.into_iter())
                    .for_each(|(&it, &line)| theirs.entry(it).or_default().push(line));
            }
        }
        self.0.truncate(MOST_THREADS);
        self.0.push_front((task, own));
        conflicts(accesses, &theirs)
    }
}

/// Whether two threads are bound to the same core, whose cache then keeps the line.
fn take_turns(one: Task, other: Task) -> bool {
    let cores = |it: Task| sched_getaffinity(Pid::from_raw(it.tid as i32)).ok();
    cores(one).is_some_and(|own| own.count() == 1 && Some(own) == cores(other))
}

fn conflicts(
    accesses: &[(u64, u64, Access)],
    theirs: &FxHashMap<u64, Vec<Use>>,
) -> Vec<Conflict<RuntimeAddress>> {
    let mut found = FxHashMap::default();
    for &(rip, address, access) in accesses {
        let uses = theirs.get(&(address / LINE_BYTES)).into_iter().flatten();
        let rivals = uses.flat_map(|it| [Some(it.written), access.stores.then_some(it.any)]);
        let rivals = rivals.flatten().filter(|it| it.0 != 0);
        let own = mask(address, access.bytes);
        let Some((bytes, other)) = rivals.min_by_key(|it| it.0 & own == 0) else {
            continue;
        };
        let new = Conflict {
            place: RuntimeAddress(rip),
            other: RuntimeAddress(other),
            overlaps: bytes & own != 0,
            accesses: 0,
            distance: address.wrapping_sub(rip) as i64,
        };
        found.entry((rip, new.overlaps)).or_insert(new).accesses += 1;
    }
    let most = (found.into_values()).k_largest_by_key(MOST_CONFLICTS, |it| (it.accesses, it.place));
    most.collect()
}
