//! Gives stays outside user mode their stacks.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Recorder;
use super::stacks::Stack;
use crate::collect::cpu::records::Sample;
use crate::collect::cpu::stays::{Observation, Whence};
use crate::recording::cpu::Place;
use crate::recording::stays::{Amount, State, Stay};
use crate::units::RuntimeAddress;

/// The stack of a thread's last wait, before Python's frames are added and after.
pub(super) struct Waiting {
    native: Stack,
    places: Vec<Place>,
}

/// A look finds a wait of 10 µs about once in so many.
const MOST_UNCLAIMED: f64 = 256.0;

/// Divides the times that a thread blocked among its stacks. Looks miss most brief waits, so a wait
/// that is found comes with the number since the last.
#[derive(Default)]
pub(super) struct Blocks {
    unclaimed: f64,
    /// By a stack's hash: its waits that one look found, less twice those that two did.
    brevity: FxHashMap<u64, i64>,
}

impl Blocks {
    /// A wait that outlasts a look is only one. The rest go to the next stack whose waits are brief.
    fn claim(&mut self, stack: u64, count: f64, has_lasted: bool) -> f64 {
        let brevity = self.brevity.entry(stack).or_default();
        *brevity += if has_lasted { -2 } else { 1 };
        if has_lasted {
            self.unclaimed = MOST_UNCLAIMED.min(self.unclaimed + count - 1.0);
            1.0
        } else if *brevity > 0 {
            count + std::mem::take(&mut self.unclaimed)
        } else {
            count
        }
    }
}

impl Recorder {
    pub(crate) fn stay(&mut self, seen: &Observation) {
        let (task, time) = (seen.task, seen.time);
        let Some(thread) = self.threads.get_mut(task.tid) else {
            return;
        };
        let (index, mut waiting) = (thread.thread.index, thread.waiting.take());
        let places = match (&seen.stack, &mut waiting) {
            (Whence::LastSample, _) => thread.last_sample.clone(),
            // A wait may have begun since, and must keep its stack.
            (Whence::Unknown, _) if seen.state == State::Running => Vec::new(),
            (Whence::LastWait, None) | (Whence::Unknown, _) => return,
            (Whence::LastWait, Some(waiting)) => {
                // Python's callers are read only once the thread has been seen.
                if waiting.places.contains(&Place::Omitted) {
                    let mut stack = waiting.native.clone();
                    self.interpret(task, time, &mut stack);
                    if stack.places.len() >= waiting.places.len() {
                        waiting.places = stack.places;
                    }
                }
                waiting.places.clone()
            }
            (Whence::Copy(registers, stack), _) => {
                let sample = Sample {
                    task,
                    ip: RuntimeAddress(registers.next_instruction().unwrap_or(0)),
                    registers: Some(**registers),
                    stack,
                    ..Sample::default()
                };
                let native = self.unwind(time, &sample);
                let mut stack = native.clone();
                self.interpret(task, time, &mut stack);
                if seen.state != State::Running {
                    let places = stack.places.clone();
                    waiting = Some(Waiting { native, places }.into());
                }
                stack.places
            }
        };
        let (thread, Amount { ns, mut count, .. }) = (self.threads.get_or_add(task), seen.amount);
        thread.waiting = waiting;
        if seen.state != State::Running && count > 0.0 {
            count = (thread.blocks).claim(FxBuildHasher.hash_one(&places), count, ns > 0.0);
        }
        if places.is_empty() {
            return;
        }
        if self.batcher.is_due(time) {
            self.end_batch();
        }
        self.introduce(task, &places);
        self.batcher.add_stay(time, &places, |node| Stay {
            thread: index,
            node,
            cause: seen.cause,
            state: seen.state,
            amount: Amount {
                count,
                ..seen.amount
            },
        });
    }
}

#[test]
fn brief_waits_among_long_ones_keep_their_count() {
    // Ten brief waits and a long one, of which a look finds one brief one in every fourth round.
    let (mut blocks, mut counts) = (Blocks::default(), [0.0; 2]);
    for round in 1..=100 {
        let before = if round % 4 == 0 { 6.0 } else { 0.0 };
        if before > 0.0 {
            counts[0] += blocks.claim(0, before, false);
        }
        counts[1] += blocks.claim(1, 11.0 - before, true);
    }
    assert_eq!(counts, [996.0, 100.0]);
    assert_eq!(blocks.claim(1, 1.0, false), 1.0);
}
