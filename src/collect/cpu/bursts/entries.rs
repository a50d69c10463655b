//! Chooses the functions whose calls get an anchor: those that have lately drawn many samples.
//! Bursts see too few of the calls of a long function, or of any in a large program.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use rustc_hash::FxHashMap;

use super::code::Code;
use crate::collect::cpu::records::Task;

/// The share of the recent samples that makes a function hot, and the fewest samples.
const HOT: f64 = 0.005;
const FEWEST_SAMPLES: f64 = 8.0;
/// The samples so far count half once there are this many.
const RECENT_SAMPLES: f64 = 2000.0;
const MOST_PENDING: usize = 2048;
const LONGEST_FUNCTION: u64 = 256 << 10;

#[derive(Default)]
pub struct Entries {
    /// The addresses of samples that have not been looked up.
    pending: Vec<u64>,
    samples: FxHashMap<Range<u64>, f64>,
    total: f64,
    /// The functions that have been chosen, each with the address of its anchor if it can have one.
    pub chosen: FxHashMap<Range<u64>, Option<u64>>,
}

impl Entries {
    pub fn add_sample(&mut self, address: u64) {
        self.pending
            .extend((self.pending.len() < MOST_PENDING).then_some(address));
    }

    /// The hot functions that have not been chosen yet.
    pub fn wanted(&mut self, code: &mut Code, task: Task) -> Vec<Range<u64>> {
        self.total += self.pending.len() as f64;
        for function in self
            .pending
            .drain(..)
            .filter_map(|it| code.function(task, it))
        {
            *self.samples.entry(function).or_default() += 1.0;
        }
        if self.total > RECENT_SAMPLES {
            self.total /= 2.0;
            self.samples
                .values_mut()
                .for_each(|samples| *samples /= 2.0);
            self.samples.retain(|_, samples| *samples > 0.5);
        }
        let least = FEWEST_SAMPLES.max(HOT * self.total);
        let hot = self
            .samples
            .iter()
            .filter(|it| *it.1 >= least)
            .map(|it| it.0);
        hot.filter(|it| !self.chosen.contains_key(it))
            .cloned()
            .collect()
    }

    /// A function's share of the recent samples.
    pub fn share(&self, function: &Range<u64>) -> f64 {
        self.samples.get(function).map_or(0.0, |it| it / self.total)
    }
}

/// The first instructions of a function, which run once for each call.
pub fn prologue(code: &Code, function: &Range<u64>) -> Option<Range<u64>> {
    let length = Some(function.end - function.start).filter(|&it| it < LONGEST_FUNCTION)?;
    let (bytes, mut end) = (
        code.read_own(function.start, length as usize)?,
        function.end,
    );
    for instruction in Decoder::with_ip(64, &bytes, function.start, DecoderOptions::NONE) {
        if instruction.flow_control() != FlowControl::Next {
            let target = Some(instruction.near_branch_target()).filter(|it| function.contains(it));
            let loops = target.filter(|_| instruction.flow_control() != FlowControl::Call);
            end = end.min(instruction.next_ip()).min(loops.unwrap_or(end));
        }
    }
    Some(function.start..end)
}
