//! Counts a loop that runs for milliseconds on end by its own induction variable, at no cost.
//!
//! An anchor could slow such a loop, by far more than its own instructions if it upsets the branch
//! predictor, and there is no rarer block to put it in. A burst shows which register advances by a
//! fixed stride, and that register then tells how many iterations lay between two bursts. A loop that
//! started over meanwhile gives a wrong number, but not a steady rate, since the pauses between
//! bursts are drawn at random.

use std::ops::Range;

use libc::user_regs_struct as Registers;
use rustc_hash::FxHashMap;

use crate::recording::bursts::Piece;
use crate::units::{Nanos, RuntimeAddress};

/// In a burst.
const FEWEST_ITERATIONS: i64 = 200;
/// Of the pieces that did the most work, this many may be in the loop.
const MOST_PLACES: usize = 32;
const LONGEST_STRIDE: i64 = 512;
/// So many stretches in a row must have rates within this factor of each other.
const WITNESSES: usize = 3;
const STEADY: f64 = 1.4;
const MOST_THREADS: usize = 1024;

/// A thread at one end of a burst.
#[derive(Clone, Copy)]
pub struct Sighting {
    values: [u64; 15],
    pub time: Nanos,
    pub cpu: Nanos,
}

impl Sighting {
    pub fn new(r: &Registers, time: Nanos, cpu: Nanos) -> Self {
        let values = [
            r.rbx, r.rbp, r.r12, r.r13, r.r14, r.r15, r.rax, r.rcx, r.rdx, r.rsi, r.rdi, r.r8,
            r.r9, r.r10, r.r11,
        ];
        Sighting { values, time, cpu }
    }

    fn advance(&self, earlier: &Sighting, register: usize) -> i64 {
        self.values[register].wrapping_sub(earlier.values[register]) as i64
    }
}

/// The iterations of a loop between two bursts.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    pub place: RuntimeAddress,
    pub time: Range<Nanos>,
    pub iterations: u64,
    /// For each ns of CPU time.
    rate: f64,
}

/// A register that advances evenly with the last byte of a piece.
#[derive(Clone, Copy, PartialEq)]
struct Induction {
    place: u64,
    register: usize,
    stride: i64,
}

struct Loop {
    /// The one that was used last comes first.
    inductions: Vec<Induction>,
    left: Sighting,
    /// The latest stretches, while their rate is steady.
    run: Vec<Stretch>,
}

#[derive(Default)]
pub struct Strides(FxHashMap<u32, Loop>);

impl Strides {
    /// Takes a thread's burst, and gives the stretches before it that are now certain.
    pub fn add(
        &mut self,
        tid: u32,
        pieces: &[Piece<RuntimeAddress>],
        [began, left]: [Sighting; 2],
        running: Nanos,
    ) -> Vec<Stretch> {
        let before = self.0.remove(&tid);
        let executions = |place: u64| -> i64 {
            let over = pieces
                .iter()
                .filter(|it| it.range(it.start.0).contains(&place));
            over.map(|it| i64::from(it.executions)).sum()
        };
        let mut hot = Vec::from_iter(pieces);
        hot.sort_unstable_by_key(|it| std::cmp::Reverse(it.work()));
        let known = before
            .iter()
            .filter_map(|it| Some(it.inductions.first()?.place));
        let places = known.chain(
            hot.iter()
                .take(MOST_PLACES)
                .map(|it| it.range(it.start.0).end - 1),
        );
        let mut inductions = Vec::new();
        for (place, iterations) in places
            .map(|it| (it, executions(it)))
            .filter(|it| it.1 >= FEWEST_ITERATIONS)
        {
            inductions.extend((0..began.values.len()).filter_map(|register| {
                let advance = left.advance(&began, register);
                let stride = (advance as f64 / iterations as f64).round() as i64;
                // A long stride would fit almost any number of few iterations.
                let longest = LONGEST_STRIDE.min(iterations / 20);
                let is_even = (1..=longest).contains(&stride.saturating_abs())
                    && (advance - stride * iterations).abs() <= 2 * stride.abs();
                is_even.then_some(Induction {
                    place,
                    register,
                    stride,
                })
            }));
        }
        if inductions.is_empty() || self.0.len() > MOST_THREADS {
            return Vec::new();
        }
        let continued = before.and_then(|mut before| {
            let induction = *before
                .inductions
                .iter()
                .find(|it| inductions.contains(it))?;
            inductions.insert(0, induction);
            let Induction {
                place,
                register,
                stride,
            } = induction;
            let iterations = u64::try_from(began.advance(&before.left, register) / stride).ok()?;
            let rate_in_burst = executions(place) as f64 / running.as_f64();
            let rate = iterations as f64 / began.cpu.since(before.left.cpu).as_f64().max(1.0);
            let is_steady =
                |it: &Stretch| it.place.0 == place && (it.rate / rate).ln().abs() < STEADY.ln();
            // The copy is slower than the program's own code, and no core is 50 times faster.
            (0.8..50.0)
                .contains(&(rate / rate_in_burst))
                .then_some(())?;
            if !before.run.iter().all(is_steady) {
                before.run.clear();
            }
            let (place, time) = (RuntimeAddress(place), before.left.time..began.time);
            before.run.push(Stretch {
                place,
                time,
                iterations,
                rate,
            });
            Some(before.run)
        });
        let mut run = continued.unwrap_or_default();
        let certain = match run.len() {
            ..WITNESSES => Vec::new(),
            WITNESSES => run.clone(),
            _ => {
                run.remove(0);
                run[WITNESSES - 1..].to_vec()
            }
        };
        self.0.insert(
            tid,
            Loop {
                inductions,
                left,
                run,
            },
        );
        certain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The iterations that are reported of a loop that takes 1 ns natively and 4 ns in a burst, and
    /// that starts over after `length` iterations.
    fn reported(length: u64) -> Vec<u64> {
        let (mut strides, mut done, mut time, mut all) = (Strides::default(), 0, 0, Vec::new());
        let sight = |done: u64, time| Sighting {
            values: std::array::from_fn(|it| {
                if it == 7 {
                    4096 + 8 * (done % length)
                } else {
                    5
                }
            }),
            time: Nanos(time),
            cpu: Nanos(time),
        };
        for pause_ms in [20, 17, 24, 19, 22, 16, 23] {
            let piece = Piece {
                start: RuntimeAddress(64),
                length: 9,
                executions: 50_000,
                branch: None,
            };
            let ends = [sight(done, time), sight(done + 50_000, time + 200_000)];
            all.extend(strides.add(1, &[piece], ends, Nanos(200_000)));
            (done, time) = (
                done + 50_000 + pause_ms * 1_000_000,
                time + 200_000 + pause_ms * 1_000_000,
            );
        }
        all.iter().map(|it| it.iterations / 1_000_000).collect()
    }

    #[test]
    fn a_long_loop_is_counted_once_and_exactly() {
        assert_eq!(reported(u64::MAX / 16), [20, 17, 24, 19, 22, 16]);
    }

    #[test]
    fn a_loop_that_starts_over_between_bursts_is_not_counted() {
        for length in (1..=16).map(|it| it * 1_000_000) {
            assert_eq!(reported(length), [0; 0], "{length}");
        }
    }
}
