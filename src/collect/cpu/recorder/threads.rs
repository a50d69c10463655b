//! The threads that are alive, or ended a moment ago. The others are only in the recording.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::stays::{Blocks, Waiting};
use crate::collect::cpu::records::Task;
use crate::recording::cpu::{Place, Thread};
use crate::units::Nanos;

pub(crate) struct ThreadState {
    pub thread: Thread,
    /// `None` if it was there before the observation.
    pub born: Option<Nanos>,
    pub died: Option<Nanos>,
    pub sampled: bool,
    /// The stack of its last sample, in a live run.
    pub last_sample: Vec<Place>,
    pub(super) waiting: Option<Box<Waiting>>,
    pub(super) blocks: Blocks,
}

#[derive(Default)]
pub(crate) struct Threads {
    by_tid: FxHashMap<u32, ThreadState>,
    /// How many of them each process has.
    members: FxHashMap<u32, u32>,
    /// The time and tid of each exit that has not been dealt with.
    exits: BTreeSet<(Nanos, u32)>,
    next_index: u32,
}

impl Threads {
    pub(crate) fn count(&self) -> usize {
        self.by_tid.len() + self.exits.len()
    }

    pub(crate) fn get(&self, tid: u32) -> Option<&ThreadState> {
        self.by_tid.get(&tid)
    }

    pub(crate) fn get_mut(&mut self, tid: u32) -> Option<&mut ThreadState> {
        self.by_tid.get_mut(&tid)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &ThreadState> {
        self.by_tid.values()
    }

    pub(crate) fn get_or_add(&mut self, Task { pid, tid }: Task) -> &mut ThreadState {
        self.by_tid.entry(tid).or_insert_with(|| {
            *self.members.entry(pid).or_default() += 1;
            let index = self.next_index;
            self.next_index = index.wrapping_add(1);
            ThreadState {
                thread: Thread {
                    index,
                    pid,
                    tid,
                    ..Thread::default()
                },
                born: None,
                died: None,
                sampled: false,
                last_sample: Vec::new(),
                waiting: None,
                blocks: Blocks::default(),
            }
        })
    }

    pub(crate) fn exit(&mut self, task: Task, time: Nanos) {
        self.get_or_add(task).died = Some(time);
        self.exits.insert((time, task.tid));
    }

    /// The tid of a thread that ended before `time`. It gives each only once.
    pub(crate) fn next_ended_before(&mut self, time: Nanos) -> Option<u32> {
        while self.exits.first()?.0 < time {
            let (died, tid) = self.exits.pop_first()?;
            if self.get(tid).is_some_and(|state| state.died == Some(died)) {
                return Some(tid);
            }
        }
        None
    }

    /// Removes a thread, and tells whether it was its process's last.
    pub(crate) fn remove(&mut self, tid: u32) -> Option<(ThreadState, bool)> {
        let state = self.by_tid.remove(&tid)?;
        let Entry::Occupied(mut members) = self.members.entry(state.thread.pid) else {
            return None;
        };
        *members.get_mut() -= 1;
        let last = *members.get() == 0;
        if last {
            members.remove();
        }
        Some((state, last))
    }
}

impl ThreadState {
    /// Its last frame, or `None` if it left no trace in the time that was observed.
    pub(crate) fn retire(self, observed: Option<Range<Nanos>>) -> Option<Thread> {
        let lifetime = observed.map(|Range { start, end }| {
            let born = self.born.unwrap_or(start).max(start);
            self.died.unwrap_or(end).min(end).since(born)
        });
        (self.sampled || lifetime > Some(Nanos(0))).then_some(Thread {
            lifetime,
            retired: true,
            ..self.thread
        })
    }
}
