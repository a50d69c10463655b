//! The samples that one context has given since they were last written.

use std::ffi::{CStr, CString};

use rustc_hash::FxHashMap;

use super::pc_sampling::PcRecord;
use crate::recorder::Recorder;
use crate::recording::gpu::Pc;

#[derive(Default)]
pub struct Window {
    /// By the cubin's CRC and the function's index in it. Cubins that differ only in their names
    /// share those.
    functions: FxHashMap<(u64, u32), Vec<Function>>,
    /// Samples that no clock reading has been given to yet.
    unclocked: u64,
    /// The other samples, and their sum of nanoseconds per cycle.
    clocked: (u64, f64),
}

struct Function {
    symbol: CString,
    /// By offset and reason.
    samples: FxHashMap<(u32, u32), u64>,
}

impl Window {
    pub fn add(&mut self, record: PcRecord) {
        // SAFETY: the name lives as long as the record.
        let symbol = unsafe { record.symbol.as_ref().map_or(c"", |it| CStr::from_ptr(it)) };
        let key = (record.cubin_crc, record.function_index);
        let alike = self.functions.entry(key).or_default();
        let known = alike.iter().position(|it| *it.symbol == *symbol);
        let index = known.unwrap_or_else(|| {
            alike.push(Function {
                symbol: symbol.into(),
                samples: FxHashMap::default(),
            });
            alike.len() - 1
        });
        let function = &mut alike[index];
        for reason in record.reasons.iter().filter(|reason| reason.samples > 0) {
            let key = (record.offset, reason.pcSamplingStallReasonIndex);
            *function.samples.entry(key).or_default() += u64::from(reason.samples);
            self.unclocked += u64::from(reason.samples);
        }
    }

    pub fn needs_clock(&self) -> bool {
        self.unclocked > 0
    }

    /// Says at what clock the latest samples were taken.
    pub fn clock_was(&mut self, gigahertz: f64) {
        let samples = std::mem::take(&mut self.unclocked);
        self.clocked = (
            self.clocked.0 + samples,
            self.clocked.1 + samples as f64 / gigahertz,
        );
    }

    /// Cycles over time, for the samples that have a reading.
    pub fn clock_ghz(&self) -> Option<f64> {
        (self.clocked.0 > 0).then(|| self.clocked.0 as f64 / self.clocked.1)
    }

    /// The samples of the functions that the filter lets through, by PC and reason.
    pub fn into_counts(self, recorder: &mut Recorder) -> Vec<(Pc, u32, u64)> {
        let mut counts = Vec::new();
        let all = self.functions.into_iter();
        let all = all.flat_map(|((crc, _), alike)| alike.into_iter().map(move |it| (crc, it)));
        for (crc, Function { symbol, samples }) in all {
            if let Some(function) = recorder.observed_function(crc, &symbol.to_string_lossy()) {
                let count = |((offset, reason), count)| (Pc { function, offset }, reason, count);
                counts.extend(samples.into_iter().map(count));
            }
        }
        counts
    }
}
