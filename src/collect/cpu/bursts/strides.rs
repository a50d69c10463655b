//! Counts a loop that is too tight for an anchor, by its own induction variable.
//!
//! Such a loop has no rarer block because it runs for milliseconds on end. A burst shows which
//! register advances by a fixed stride, and that register then tells how many iterations lay between
//! two bursts. A loop that started over meanwhile gives a wrong number, but not a steady rate, since
//! the pauses between bursts are drawn at random.

use std::ops::Range;

use libc::user_regs_struct as Registers;
use rustc_hash::FxHashMap;

use crate::recording::bursts::Piece;
use crate::units::{Nanos, RuntimeAddress};

/// In a burst: the fewest iterations, and the most ns that each may take.
const FEWEST_ITERATIONS: i64 = 2000;
const LONGEST_ITERATION_NS: f64 = 60.0;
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

struct Loop {
    /// The last byte of a piece in it.
    place: u64,
    /// The registers that advance evenly, and by how much.
    strides: Vec<(usize, i64)>,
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
        let hottest = pieces.iter().max_by_key(|it| it.executions);
        let hottest = hottest.map_or(0, |it| it.range(it.start.0).end - 1);
        let known = before.as_ref().map(|it| it.place);
        let place = known
            .filter(|&it| 2 * executions(it) > executions(hottest))
            .unwrap_or(hottest);
        let iterations = executions(place);
        let rate_in_burst = iterations as f64 / running.as_f64();
        if iterations < FEWEST_ITERATIONS
            || rate_in_burst * LONGEST_ITERATION_NS < 1.0
            || self.0.len() > MOST_THREADS
        {
            return Vec::new();
        }
        let stride = |register| {
            let advance = left.advance(&began, register);
            let stride = (advance as f64 / iterations as f64).round() as i64;
            let is_even = (1..=LONGEST_STRIDE).contains(&stride.saturating_abs())
                && (advance - stride * iterations).abs() <= 2 * stride.abs();
            is_even.then_some((register, stride))
        };
        let strides = Vec::from_iter((0..began.values.len()).filter_map(stride));
        let continued = before
            .filter(|it| it.place == place)
            .and_then(|mut before| {
                let &(register, stride) = before.strides.iter().find(|it| strides.contains(it))?;
                let iterations =
                    u64::try_from(began.advance(&before.left, register) / stride).ok()?;
                let rate = iterations as f64 / began.cpu.since(before.left.cpu).as_f64().max(1.0);
                let is_steady = |it: &Stretch| (it.rate / rate).ln().abs() < STEADY.ln();
                // The copy is slower than the program's own code, and no core is 50 times faster.
                (0.9..50.0)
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
                place,
                strides,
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
