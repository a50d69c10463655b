//! Chooses anchors from the latest bursts of a process.
//!
//! Hot code is well served by an anchor that keeps step with it from burst to burst, and that runs
//! seldom enough to cost nothing. Each choice is the one that serves the most time better than the
//! anchors so far, so a new phase of the program gets one after its first burst.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use crate::recording::bursts::{LEAST_WORK, Mix, Piece, mismatch};
use crate::units::{Nanos, RuntimeAddress};

const BURSTS: usize = 24;
const PIECES_OF_A_BURST: usize = 1500;
const HOT_SEGMENTS: usize = 120;
const CANDIDATES: usize = 250;
const CHOICES_AT_ONCE: usize = 3;
/// The share of the time that another anchor must serve.
const LEAST_GAIN: f64 = 0.015;
/// An anchor that would add more than this to the time of its code would mostly measure itself.
const MOST_OVERHEAD: f64 = 0.1;
/// The copy takes about so many times longer than the program's own code.
const SLOWDOWN: f64 = 2.0;

/// Fewer executions than this say too little of their rate.
const FREQUENT: f64 = 1000.0;
const MONOTONOUS: f64 = 0.97;

type Pieces = Vec<(Range<u64>, f64)>;

#[derive(Default)]
pub struct History {
    /// Each with the bytes that it executed, and for how long it ran.
    bursts: VecDeque<(Pieces, f64, Nanos)>,
}

/// What the bursts of a history add up to.
pub struct Summary {
    mix: Mix,
    /// Every segment that ran, the hottest first, with its share of the time.
    segments: Vec<(usize, f64)>,
    /// For the hottest: their shares by burst, and their ns in the copy.
    hot: Vec<(Vec<(usize, f64)>, f64)>,
}

/// What an anchor at some place would do.
struct Candidate {
    /// For each hot segment, how poorly it would be served, on the scale of a mismatch.
    losses: Vec<f64>,
    /// What it would add to the time of the code that keeps step with it.
    overhead: f64,
}

impl History {
    /// `running` is for how long the burst ran.
    pub fn add(&mut self, pieces: &[Piece<RuntimeAddress>], running: Nanos) {
        let mut pieces = Vec::from_iter(pieces);
        pieces.sort_unstable_by_key(|it| Reverse(it.work()));
        pieces.truncate(PIECES_OF_A_BURST);
        let work = pieces.iter().map(|it| it.work() as f64).sum();
        let counted = pieces
            .iter()
            .map(|it| (it.range(it.start.0), it.executions.into()));
        self.bursts.push_back((counted.collect(), work, running));
        if self.bursts.len() > BURSTS {
            self.bursts.pop_front();
        }
    }

    /// Whether the last two bursts ran the same code in about the same proportions.
    pub fn is_monotonous(&self) -> bool {
        let latest = Vec::from_iter(self.bursts.iter().rev().take(2));
        let pieces = Vec::from_iter(latest.iter().map(|it| &it.0[..]));
        let mix = Mix::new(&pieces, latest.iter().map(|it| 1.0 / it.1).collect());
        let common = |segment| match mix.shares(segment)[..] {
            [(_, a), (_, b)] => a.min(b) * mix.weighted(segment) * mix.bytes(segment),
            _ => 0.0,
        };
        mix.ran().map(common).sum::<f64>() > MONOTONOUS
    }

    /// Whether the last burst ran the instruction at an address.
    pub fn just_ran(&self, address: u64) -> bool {
        self.bursts
            .back()
            .is_some_and(|it| it.0.iter().any(|it| it.0.contains(&address)))
    }

    pub fn summary(&self) -> Summary {
        let bursts = Vec::from_iter(self.bursts.iter().map(|it| &it.0[..]));
        let weights = self
            .bursts
            .iter()
            .map(|it| 1.0 / it.1.max(20.0 * LEAST_WORK));
        let mix = Mix::new(&bursts, weights.collect());
        let mut segments =
            Vec::from_iter(mix.ran().map(|it| (it, mix.weighted(it) * mix.bytes(it))));
        segments.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        let total: f64 = segments.iter().map(|it| it.1).sum();
        segments.iter_mut().for_each(|it| it.1 /= total);
        let ns = |segment| {
            let each = mix.counts(segment).iter().map(|&(burst, count)| {
                let (_, work, running) = &self.bursts[burst as usize];
                f64::from(count) * mix.bytes(segment) / work * running.as_f64()
            });
            each.sum()
        };
        let hot = segments
            .iter()
            .take(HOT_SEGMENTS)
            .map(|it| (mix.shares(it.0), ns(it.0)));
        let hot = hot.collect();
        Summary { mix, segments, hot }
    }
}

impl Summary {
    fn candidate(&self, segment: usize, hit_ns: f32) -> Candidate {
        let (shares, executions) = (self.mix.dense_shares(segment), self.mix.executions(segment));
        let mismatches = Vec::from_iter(self.hot.iter().map(|it| mismatch(&it.0, &shares)));
        let kin = self.hot.iter().zip(&mismatches);
        let ns: f64 = kin
            .map(|(it, mismatch)| it.1 * (1.0 - mismatch).powi(3))
            .sum();
        let overhead = SLOWDOWN * executions * f64::from(hit_ns) / ns.max(1.0) * self.hot_share();
        let penalty = 2.0 / executions + 2.0 * overhead;
        let losses = mismatches.iter().map(|it| it + penalty).collect();
        Candidate { losses, overhead }
    }

    /// The hot segments stand for all.
    fn hot_share(&self) -> f64 {
        self.segments[..self.hot.len()].iter().map(|it| it.1).sum()
    }

    /// What an anchor at an address adds to the time of its code, if that has run lately.
    pub fn overhead(&self, address: u64, hit_ns: f32) -> Option<f64> {
        Some(
            self.candidate(self.mix.segment_at(address)?, hit_ns)
                .overhead,
        )
    }

    /// Whether the bursts show no sign that an anchor would cost too much.
    pub fn can_afford(&self, address: u64, hit_ns: f32) -> bool {
        let is_frequent = self
            .mix
            .segment_at(address)
            .is_some_and(|it| self.mix.executions(it) > FREQUENT);
        !is_frequent
            || self
                .overhead(address, hit_ns)
                .is_none_or(|it| it < 2.0 * MOST_OVERHEAD)
    }

    /// `anchors` are the addresses that have one. `plan` gives an anchor for some code, if there
    /// can be one, and what a hit would cost in ns.
    pub fn choose<T>(
        &self,
        anchors: impl Iterator<Item = u64>,
        mut plan: impl FnMut(Range<u64>) -> Option<(T, f32)>,
    ) -> Vec<T> {
        let mut least = vec![1.0_f64; self.hot.len()];
        let serve = |least: &mut [f64], losses: &[f64]| {
            (least.iter_mut().zip(losses)).for_each(|(least, &loss)| *least = least.min(loss));
        };
        for segment in anchors.filter_map(|it| self.mix.segment_at(it)) {
            serve(&mut least, &self.candidate(segment, 0.0).losses);
        }
        let scale = 1.0 / self.hot_share();
        let gain = |least: &[f64], losses: &[f64]| -> f64 {
            let each = self.segments.iter().zip(least).zip(losses);
            scale
                * each
                    .map(|((it, least), loss)| it.1 * (least - loss).max(0.0))
                    .sum::<f64>()
        };
        if gain(&least, &vec![0.0; least.len()]) < 2.0 * LEAST_GAIN {
            return Vec::new();
        }
        let useful = |segment, hit_ns| {
            let Candidate { losses, overhead } = self.candidate(segment, hit_ns);
            (overhead < MOST_OVERHEAD && gain(&least, &losses) >= LEAST_GAIN).then_some(losses)
        };
        let (hot, rest) = self.segments.split_at(self.hot.len());
        let others = rest.iter().step_by(1 + rest.len() / CANDIDATES);
        let mut options = Vec::from_iter(hot.iter().chain(others).filter_map(|&(segment, _)| {
            let (anchor, hit_ns) =
                useful(segment, 1.0).and_then(|_| plan(self.mix.range(segment)))?;
            Some((anchor, useful(segment, hit_ns)?))
        }));
        let next = || {
            let gains = options.iter().map(|it| gain(&least, &it.1)).enumerate();
            let best = gains.max_by(|a, b| a.1.total_cmp(&b.1))?;
            let (anchor, losses) = (best.1 >= LEAST_GAIN).then(|| options.swap_remove(best.0))?;
            serve(&mut least, &losses);
            Some(anchor)
        };
        std::iter::from_fn(next).take(CHOICES_AT_ONCE).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(bursts: &[&[(u64, u32)]]) -> History {
        let mut history = History::default();
        for burst in bursts {
            let piece = |&(start, executions)| Piece {
                start: RuntimeAddress(start),
                length: 10,
                executions,
                branch: None,
            };
            history.add(&Vec::from_iter(burst.iter().map(piece)), Nanos(500_000));
        }
        history
    }

    fn chosen(history: &History, anchors: &[u64]) -> Vec<u64> {
        history
            .summary()
            .choose(anchors.iter().copied(), |range| Some((range.start, 1.0)))
    }

    #[test]
    fn each_phase_gets_its_rarest_block_that_keeps_step() {
        let nest: &[_] = &[(100, 200_000), (120, 2000), (140, 1)];
        let other: &[_] = &[(300, 9000)];
        assert_eq!(chosen(&history(&[nest]), &[]), [120]);
        assert_eq!(chosen(&history(&[nest, nest, other]), &[120]), [300]);
        assert_eq!(chosen(&history(&[nest, nest, other]), &[120, 300]), [0; 0]);
    }

    #[test]
    fn a_loop_that_an_anchor_would_slow_gets_none() {
        assert_eq!(chosen(&history(&[&[(100, 200_000)]]), &[]), [0; 0]);
    }
}
