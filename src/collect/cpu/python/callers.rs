//! Finds the Python callers of a sampled frame, where they have no native frames of their own.
//!
//! From 3.11 they are only in the program's heap, of which a sample has no copy. So a sample takes
//! the callers from the last reading before it that had the same code at the same frame address,
//! and if possible on the same line. Looking back and not ahead keeps shares unbiased: each reading
//! then stands for the CPU time until the next, whether or not the thread sleeps in between.
//! A frame that no reading had is left to `joining`.

use std::collections::VecDeque;
use std::ops::Range;

use itertools::{Itertools, chain, iproduct};
use rustc_hash::FxHashMap;

use super::joining::{Calls, Link};
use super::poller::Reading;
use crate::units::Nanos;

/// A line that stayed while its callees changed so often is not one that comes and goes unseen.
const STEADY_READINGS: u32 = 6;
const MOST_VISITS: usize = 500_000;
/// Enough to go back as far as the recorder can be behind.
const MOST_REMEMBERED: usize = 512;
/// Stands for the address of a generator's frame, which says nothing about its callers.
const ANYWHERE: u64 = 0;
/// Marks an address as that of the frame's caller.
const UNDER: u64 = 1;

/// A frame's stay on one line.
struct Visit {
    code: u64,
    address: u64,
    line: u32,
    outer: Option<u32>,
    is_entry: bool,
    readings: u32,
    /// From the first reading that found it to the last.
    seen: Range<Nanos>,
    /// From the reading before those to the one after.
    possible: Range<Nanos>,
}

impl Visit {
    fn is_steady_at(&self, time: Nanos) -> bool {
        self.readings >= STEADY_READINGS && self.seen.contains(&time)
    }

    /// Whether the frame may have been on this line then, or on another turn of it.
    fn fits(&self, time: Nanos) -> bool {
        self.readings < STEADY_READINGS || self.possible.contains(&time)
    }
}

/// Visits, each with a time from which on it was seen, in order.
#[derive(Default)]
struct History(VecDeque<(Nanos, u32)>);

impl History {
    fn push(&mut self, time: Nanos, visit: u32) {
        if self.0.len() == MOST_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((time, visit));
    }

    /// The last before a time, and then the first after it.
    fn around(&self, time: Nanos) -> impl Iterator<Item = u32> {
        let after = self.0.partition_point(|it| it.0 <= time);
        let indices = [after.wrapping_sub(1), after].into_iter();
        indices.filter_map(|index| Some(self.0.get(index)?.1))
    }
}

/// The readings of one process. Lines are indices, as in `Place::Interpreted`.
#[derive(Default)]
pub(super) struct Readings {
    visits: Vec<Visit>,
    /// By the id of some code, a frame's address, and a line or any.
    frames: FxHashMap<(u64, u64, Option<u32>), History>,
    /// Each thread's current visits, outermost first, and the innermost of each reading.
    threads: FxHashMap<u32, (Vec<u32>, History)>,
    calls: Calls,
}

impl Readings {
    /// `lines` has one for each of the reading's frames.
    pub(super) fn add(&mut self, reading: &Reading, lines: &[u32]) {
        if self.visits.len() > MOST_VISITS {
            *self = Readings::default();
        }
        let (before, now) = (reading.time_before, reading.time);
        let (current, history) = self.threads.entry(reading.tid).or_default();
        let frames = reading.frames.iter().zip(lines).rev();
        let pairs = frames
            .clone()
            .zip(current.iter().map(|&it| &self.visits[it as usize]));
        let kept = pairs
            .take_while(|((frame, line), old)| (frame.address, **line) == (old.address, old.line));
        let kept = kept.count();
        for ended in current.drain(kept..) {
            let visit = &mut self.visits[ended as usize];
            (visit.seen.end, visit.possible.end) = (before, now);
        }
        for &visit in current.iter() {
            self.visits[visit as usize].readings += 1;
        }
        for (index, (frame, &line)) in frames.enumerate().skip(kept) {
            let outer = reading.frames.iter().zip(lines).nth(lines.len() - index);
            let outer = outer.filter(|_| !frame.is_entry);
            self.calls.add(frame, outer.map(|it| (it.0, *it.1)));
            let visit = self.visits.len() as u32;
            self.visits.push(Visit {
                code: frame.code.id,
                address: frame.address,
                line,
                outer: current.last().copied(),
                is_entry: frame.is_entry,
                readings: 1,
                seen: now..Nanos(u64::MAX),
                possible: before..Nanos(u64::MAX),
            });
            let caller = current.last().filter(|_| !frame.is_entry);
            let under = caller.map(|&it| self.visits[it as usize].address | UNDER);
            current.push(visit);
            let own = if frame.is_generator {
                ANYWHERE
            } else {
                frame.address
            };
            for (address, line) in iproduct!(chain([own], under), [Some(line), None]) {
                let history = self.frames.entry((frame.code.id, address, line));
                history.or_default().push(now, visit);
            }
        }
        current
            .last()
            .into_iter()
            .for_each(|&it| history.push(now, it));
    }

    pub(super) fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    /// A visit and those outside it.
    fn outward(&self, visit: u32) -> impl Iterator<Item = &Visit> + Clone {
        let outer = |it: &&Visit| self.visits.get(it.outer? as usize);
        std::iter::successors(self.visits.get(visit as usize), outer)
    }

    /// The visits around a time to some code at an address, on a line and then on any. Each has
    /// those outside it in its native call.
    fn chains(
        &self,
        (code, line): Link,
        address: u64,
        time: Nanos,
    ) -> impl Iterator<Item = impl Iterator<Item = &Visit> + Clone> {
        let histories = [Some(line), None].into_iter();
        let histories = histories.filter_map(move |line| self.frames.get(&(code, address, line)));
        let visits = histories.flat_map(move |it| it.around(time));
        visits.map(|it| self.outward(it).take_while_inclusive(|it| !it.is_entry))
    }

    pub(super) fn has_frame(&self, code: u64, address: u64) -> bool {
        self.frames.contains_key(&(code, address, None))
    }

    /// The first of `words` at which a frame of `code` was seen, or else its caller: while a frame
    /// is made or taken down, only that one may be at hand.
    pub(super) fn address(&self, code: u64, words: &[u64]) -> Option<u64> {
        let own = words
            .iter()
            .copied()
            .filter(|&it| it != ANYWHERE && it & UNDER == 0);
        let mut addresses = chain!(own.clone(), own.map(|it| it | UNDER), [ANYWHERE]);
        addresses.find(|&it| self.has_frame(code, it))
    }

    /// The callers, innermost first, of a frame that ran `line` of `code` at `time`, and whose
    /// address is one of `words`.
    pub(super) fn callers(
        &self,
        code: u64,
        line: u32,
        words: &[u64],
        time: Nanos,
    ) -> Option<Vec<u32>> {
        let chains = self.chains((code, line), self.address(code, words)?, time);
        let mut callers = chains.map(|it| it.skip(1));
        let callers = callers.find(|it| it.clone().all(|it| it.fits(time)))?;
        Some(callers.map(|it| it.line).collect())
    }

    /// The same for a frame of some code at an address where it was not seen. `base` is where the
    /// frames of its native call start.
    pub(super) fn joined(
        &self,
        frame: (u64, u64),
        base: Option<u64>,
        time: Nanos,
    ) -> Option<Vec<u32>> {
        let seen = |caller: Link, address| {
            let chains = || self.chains(caller, address, time);
            let mut all = chains().filter_map(|mut it| Some((it.next()?, it)));
            let fits = |it: &Visit| it.fits(time);
            let (_, outer) = all.find(|(own, outer)| fits(own) && outer.clone().all(fits))?;
            // A caller that is known to have gone on to another line calls from there.
            let steady = chains().find_map(|mut it| it.next().filter(|it| it.is_steady_at(time)));
            let own = (caller.0, steady.map_or(caller.1, |it| it.line));
            Some(chain([own], outer.map(|it| (it.code, it.line))).collect())
        };
        let callers = self.calls.join(frame, base, seen)?;
        Some(callers.iter().map(|it| it.1).collect())
    }

    /// The lines, innermost first, that a thread stayed on from before `time` until after it, in the
    /// evaluation that has `depth` others outside it.
    pub(super) fn steady(&self, tid: u32, depth: usize, time: Nanos) -> Vec<u32> {
        let innermost = self
            .threads
            .get(&tid)
            .and_then(|it| it.1.around(time).next());
        let visits = Vec::from_iter(innermost.into_iter().flat_map(|it| self.outward(it)));
        let mut evaluations = visits.split_inclusive(|it| it.is_entry);
        let visits = evaluations.nth_back(depth).unwrap_or_default().iter();
        let steady = visits.filter(|it| it.is_steady_at(time));
        steady.map(|it| it.line).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::common::python::{Code, Frame};

    const MAIN: u64 = 0x1000;
    const CALLEE: u64 = 0x1100;
    const WORK: u64 = 2;

    /// Readings, 10 ns apart, of `main` on a line and of a callee's code and line.
    fn read(stacks: &[(u32, Option<(u64, u32)>)]) -> Readings {
        let mut readings = Readings::default();
        for (time, &(line, callee)) in (10..).step_by(10).zip(stacks) {
            let frame = |address, (code, line)| Frame {
                address,
                code: Arc::new(Code::numbered(code)),
                line,
                is_entry: address == MAIN,
                is_generator: false,
            };
            let callee = callee.map(|it| frame(CALLEE, it));
            let reading = Reading {
                tid: 1,
                frames: chain(callee, [frame(MAIN, (1, line))]).collect(),
                time: Nanos(time),
                time_before: Nanos(time - 10),
            };
            readings.add(
                &reading,
                &Vec::from_iter(reading.frames.iter().map(|it| it.line)),
            );
        }
        readings
    }

    #[test]
    fn a_sample_takes_the_callers_before_it_and_never_those_of_a_sleep() {
        let readings = read(&[
            (5, Some((WORK, 20))),
            (6, None),
            (7, Some((WORK, 20))),
            (8, None),
        ]);
        let at = |time| readings.callers(WORK, 20, &[CALLEE], Nanos(time)).unwrap()[0];
        assert_eq!([5, 15, 29, 35, 45].map(at), [5, 5, 5, 7, 7]);
        assert_eq!(
            readings.callers(WORK, 21, &[MAIN], Nanos(15)),
            Some(vec![5])
        );
        assert_eq!(readings.callers(WORK, 20, &[0x2000], Nanos(15)), None);
    }

    #[test]
    fn callers_from_a_phase_that_is_over_give_way_to_the_steady_ones() {
        let first = (0..8).map(|turn| (5, Some((WORK, 20 + turn))));
        let second = (0..8).map(|turn| (6, Some((3, 30 + turn))));
        let readings = read(&Vec::from_iter(first.chain(second)));
        assert_eq!(
            readings.callers(WORK, 20, &[CALLEE], Nanos(55)),
            Some(vec![5])
        );
        assert_eq!(readings.callers(WORK, 20, &[CALLEE], Nanos(125)), None);
        assert_eq!(readings.steady(1, 0, Nanos(125)), [6]);
        assert_eq!(readings.steady(1, 0, Nanos(85)), [0; 0]);
        assert_eq!(
            readings.joined((WORK, CALLEE), None, Nanos(125)),
            Some(vec![6])
        );
    }

    /// Readings of whole stacks, outermost first. Code is numbered by the size of its frame, and so
    /// is its line.
    fn of_sizes(stacks: &[&[u64]]) -> Readings {
        let mut readings = Readings::default();
        for (time, sizes) in (1..).zip(stacks) {
            let frame = |(depth, &size): (usize, &u64)| Frame {
                address: MAIN + sizes[..depth].iter().sum::<u64>(),
                code: Arc::new(Code::numbered(size)),
                line: size as u32,
                is_entry: depth == 0,
                is_generator: false,
            };
            let reading = Reading {
                tid: 1,
                frames: sizes.iter().enumerate().map(frame).rev().collect(),
                time: Nanos(time),
                time_before: Nanos(time - 1),
            };
            let lines = Vec::from_iter(reading.frames.iter().map(|it| it.line));
            readings.add(&reading, &lines);
        }
        readings
    }

    #[test]
    fn a_frame_is_joined_only_where_the_sizes_of_seen_calls_add_up() {
        let readings = of_sizes(&[&[80, 96, 96, 104], &[80, 88, 96]]);
        let joined = |code, above, base| readings.joined((code, MAIN + above), base, Nanos(3));
        assert_eq!(joined(104, 80 + 96, None), Some(vec![96, 80]));
        assert_eq!(
            joined(104, 80 + 88 + 2 * 96, None),
            Some(vec![96, 96, 88, 80])
        );
        assert_eq!(joined(104, 80 + 88, None), None);
        // Under a native call, and in code that no reading had.
        assert_eq!(joined(104, 1000 + 96, Some(MAIN + 1000)), Some(vec![96]));
        assert_eq!(joined(200, 1000, Some(MAIN + 1000)), Some(vec![]));
        assert_eq!(joined(200, 1000 + 96, Some(MAIN + 1000)), None);
    }

    #[test]
    fn two_ways_that_are_about_as_likely_join_nothing() {
        let stacks: [&[u64]; 4] = [&[72, 192, 104], &[72, 88, 104], &[80, 192], &[80, 104, 88]];
        let joined = |stacks| of_sizes(stacks).joined((104, MAIN + 80 + 192), None, Nanos(5));
        assert_eq!(joined(&stacks[..3]), Some(vec![192, 80]));
        assert_eq!(joined(&stacks), None);
    }
}
