//! Chooses anchors from the latest bursts of a process.
//!
//! Hot code is well served by an anchor that keeps step with it from burst to burst, and that runs
//! seldom enough to cost nothing. Each choice is the one that serves the most time better than the
//! anchors so far, so a new phase of the program gets one after its first burst.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use crate::recording::bursts::{Mix, Piece, mismatch};
use crate::units::{Nanos, RuntimeAddress};

const BURSTS: usize = 24;
const PIECES_OF_A_BURST: usize = 1500;
const HOT_SEGMENTS: usize = 120;
const CANDIDATES: usize = 250;
const CHOICES_AT_ONCE: usize = 3;
/// The share of the time that another anchor must serve.
const LEAST_GAIN: f64 = 0.02;
/// An anchor that would add more than this to the time of its code could only measure itself.
pub const MOST_OVERHEAD: f64 = 0.1;

#[derive(Default)]
pub struct History {
    bursts: VecDeque<(Vec<(Range<u64>, f64)>, Nanos)>,
}

/// A place in the code, as an anchor there would see the bursts.
struct Candidate {
    shares: Vec<f64>,
    /// What speaks against it, on the scale of a mismatch.
    penalty: f64,
}

impl History {
    /// `running` is for how long the burst ran.
    pub fn add(&mut self, pieces: &[Piece<RuntimeAddress>], running: Nanos) {
        let mut pieces = Vec::from_iter(pieces);
        pieces.sort_unstable_by_key(|it| Reverse(it.work()));
        pieces.truncate(PIECES_OF_A_BURST);
        let counted = pieces
            .iter()
            .map(|it| (it.range(it.start.0), it.executions.into()));
        self.bursts.push_back((counted.collect(), running));
        if self.bursts.len() > BURSTS {
            self.bursts.pop_front();
        }
    }

    /// `anchors` are the addresses that have one. `plan` gives an anchor for some code, if there
    /// can be one, and what a hit would cost in ns.
    pub fn choose<T>(
        &self,
        anchors: impl Iterator<Item = u64>,
        mut plan: impl FnMut(Range<u64>) -> Option<(T, f32)>,
    ) -> Vec<T> {
        let work = |pieces: &[(Range<u64>, f64)]| -> f64 {
            pieces
                .iter()
                .map(|(range, count)| (range.end - range.start) as f64 * count)
                .sum()
        };
        let bursts = self.bursts.iter().map(|(pieces, _)| &pieces[..]);
        let weights = bursts
            .clone()
            .map(|it| 1.0 / work(it) / self.bursts.len() as f64);
        let mix = Mix::new(&Vec::from_iter(bursts), weights.collect());
        let candidate = |segment: usize, hit_ns: f32| {
            let rate = |&(burst, count): &(u32, f32)| {
                f64::from(count * hit_ns) / self.bursts[burst as usize].1.as_f64()
            };
            let overhead = mix.counts(segment).iter().map(rate).fold(0.0, f64::max);
            if overhead >= MOST_OVERHEAD && self.bursts.len() == 3 && mix.ran().count() < 30 {
                dbglog!("dear {:x?} {overhead} {hit_ns}", mix.range(segment));
            } // DBG
            (overhead < MOST_OVERHEAD).then(|| Candidate {
                shares: mix.dense_shares(segment),
                penalty: 2.0 / mix.executions(segment) + 3.0 * overhead,
            })
        };
        let time = |segment| mix.weighted(segment) * mix.range(segment).count() as f64;
        let mut segments = Vec::from_iter(mix.ran().map(|it| (it, time(it))));
        segments.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        let (hot, rest) = segments.split_at(segments.len().min(HOT_SEGMENTS));
        let shares = Vec::from_iter(hot.iter().map(|it| mix.shares(it.0)));
        let losses = |candidate: &Candidate| -> Vec<f64> {
            let loss = |own: &Vec<_>| mismatch(own, &candidate.shares) + candidate.penalty;
            shares.iter().map(loss).collect()
        };
        let mut least = vec![1.0_f64; hot.len()];
        let serve = |least: &mut [f64], losses: &[f64]| {
            (least.iter_mut().zip(losses)).for_each(|(least, &loss)| *least = least.min(loss));
        };
        for present in anchors.filter_map(|it| candidate(mix.segment_at(it)?, 0.0)) {
            serve(&mut least, &losses(&present));
        }
        // The hot segments stand for all.
        let scale = 1.0 / hot.iter().map(|it| it.1).sum::<f64>();
        let gain = |least: &[f64], losses: &[f64]| -> f64 {
            let each = hot.iter().zip(least).zip(losses);
            scale
                * each
                    .map(|((it, least), loss)| it.1 * (least - loss).max(0.0))
                    .sum::<f64>()
        };
        if gain(&least, &vec![0.0; hot.len()]) < 2.0 * LEAST_GAIN {
            return Vec::new();
        }

        let others = rest.iter().step_by(1 + rest.len() / CANDIDATES);
        let mut options = Vec::from_iter(hot.iter().chain(others).filter_map(|&(segment, _)| {
            let is_promising = gain(&least, &losses(&candidate(segment, 1.0)?)) >= LEAST_GAIN;
            let (anchor, hit_ns) = is_promising.then(|| plan(mix.range(segment)))??;
            Some((anchor, losses(&candidate(segment, hit_ns)?)))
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
        history.choose(anchors.iter().copied(), |range| Some((range.start, 1.0)))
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
