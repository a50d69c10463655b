//! Reads a running thread's stack, for the frames that a sample's copy does not reach.
//!
//! Linux copies under 64 KiB, and stops at a page that was never touched. The outer frames of a
//! stack change slowly, so a snapshot from before the sample and one from after it stand in for
//! them, if both have the same return addresses and saved registers there, both agree with the end
//! of the copy, and no sample shows that the thread has left those frames since the first.
//! Reading an untouched page also maps it, so later copies get past it.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::word;
use crate::collect::cpu::procfs;
use crate::collect::cpu::records::Task;
use crate::collect::host::monotonic_now;
use crate::units::Nanos;

const MOST_BYTES: u64 = 1 << 20;
/// Later samples may be deeper.
const BYTES_BELOW: u64 = 16 << 10;
/// An older snapshot says little of a sample.
const LIFE: Nanos = Nanos(250_000_000);
const MOST_AMBIGUOUS: usize = 100_000;

#[derive(Default)]
struct Snapshot {
    /// When it was being read.
    time: Range<Nanos>,
    start: u64,
    bytes: Vec<u8>,
    /// The highest stack pointer of the last sample before it, and of those since. A frame below
    /// that has returned, so one that is there now is not the one that was read.
    highest: u64,
}

#[derive(Default)]
struct History {
    /// The mapping that holds the stack.
    mapping: Range<u64>,
    earlier: Snapshot,
    latest: Snapshot,
}

/// The snapshots on either side of a sample, or twice the only one there is.
#[derive(Clone, Copy)]
pub(crate) struct Bracket<'a> {
    before: &'a Snapshot,
    after: &'a Snapshot,
    /// Whether what they agree on holds for the sample. If not, only words that never change do.
    pub is_firm: bool,
}

impl Bracket<'_> {
    /// A word before the sample and after it.
    pub(crate) fn words(self, address: u64) -> Option<(u64, u64)> {
        let word = |snapshot: &Snapshot| word(&snapshot.bytes, snapshot.start, address);
        word(self.before).zip(word(self.after))
    }
}

/// A frame, by its stack pointer and its instruction.
pub(crate) type Frame = (u64, u64);

#[derive(Default)]
pub(crate) struct Snapshots {
    threads: FxHashMap<u32, History>,
    /// Last frames of copies that have had different callers beyond them, and looked the same.
    /// For these, two snapshots agree only by chance.
    ambiguous: FxHashSet<Frame>,
}

impl Snapshots {
    /// For every sample, in order of time.
    pub(crate) fn note(&mut self, task: Task, time: Nanos, sp: u64) {
        let history = self.threads.get_mut(&task.tid);
        if let Some(history) = history.filter(|it| it.mapping.contains(&sp)) {
            for it in [&mut history.earlier, &mut history.latest] {
                it.highest = sp.max(if time < it.time.start { 0 } else { it.highest });
            }
        }
    }

    /// For a sample at `time`, whose copy starts at `sp` and ends with `last`.
    pub(crate) fn around(
        &mut self,
        task: Task,
        time: Nanos,
        sp: u64,
        last: Frame,
    ) -> Option<Bracket<'_>> {
        if self.ambiguous.contains(&last) || self.ambiguous.len() >= MOST_AMBIGUOUS {
            return None;
        }
        let history = self.threads.entry(task.tid).or_default();
        if history.latest.time.start < time {
            history.take_another(task, sp);
        }
        let (earlier, latest) = (&history.earlier, &history.latest);
        let is_recent = earlier.time.end < time && latest.time.end.since(earlier.time.start) < LIFE;
        let has_ended = latest.bytes.is_empty();
        let after = if has_ended { earlier } else { latest };
        Some(Bracket {
            before: if is_recent { earlier } else { after },
            after,
            is_firm: is_recent && !has_ended && earlier.highest <= last.0,
        })
    }

    pub(crate) fn distrust(&mut self, last: Frame) {
        self.ambiguous.insert(last);
    }

    /// Frees those that no sample after `time` can use.
    pub(crate) fn expire(&mut self, time: Nanos) {
        self.threads
            .retain(|_, history| time.since(history.latest.time.end) < LIFE);
    }
}

impl History {
    fn take_another(&mut self, task: Task, sp: u64) {
        if !self.mapping.contains(&sp) {
            self.mapping = procfs::mapping_at(task, sp).unwrap_or(sp..sp);
        }
        std::mem::swap(&mut self.earlier, &mut self.latest);
        let start = sp.saturating_sub(BYTES_BELOW).max(self.mapping.start);
        (self.latest.start, self.latest.highest) = (start, sp);
        let Snapshot { time, bytes, .. } = &mut self.latest;
        bytes.resize((self.mapping.end - start).min(MOST_BYTES) as usize, 0);
        time.start = monotonic_now();
        let length = procfs::memory(task, start, bytes).len();
        time.end = monotonic_now();
        bytes.truncate(length);
    }
}
