//! Samples the calling thread by the timer, as often as the machine allows.

use std::io;

use perf_event_open_sys::bindings as abi;

use super::event::Attributes;
use super::ring::{PAGE_BYTES, Ring};
use crate::collect::cpu::procfs;
use crate::collect::cpu::records::{Layout, Record};

const SHORTEST_PERIOD_NS: f64 = 15_013.0;

pub(crate) struct OwnSampler {
    ring: Ring,
    layout: Layout,
}

impl OwnSampler {
    pub(crate) fn start(interrupt_cost_ns: f64) -> io::Result<Self> {
        let limit = procfs::number("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or(1e5);
        let period = SHORTEST_PERIOD_NS
            .max(2.0 * interrupt_cost_ns)
            .max(1.5e9 / limit);
        let timer = Attributes::software(abi::PERF_COUNT_SW_CPU_CLOCK).every(period as u64);
        // The program's rings may need the rest of the locked memory.
        let ring = Ring::new(timer.open(0, None)?, PAGE_BYTES)?;
        ring.owner().set_enabled(true)?;
        let layout = timer.layout();
        Ok(OwnSampler { ring, layout })
    }

    /// Where the samples landed since the last call.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = u64> {
        let next = || {
            let (header, body) = self.ring.peek()?;
            let address = match self.layout.parse(header, body) {
                Some(Record::Sample(sample)) => Some(sample.ip.0),
                _ => None,
            };
            self.ring.release(header);
            Some(address)
        };
        std::iter::from_fn(next).flatten()
    }
}
