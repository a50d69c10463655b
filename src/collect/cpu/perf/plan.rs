//! Chooses the sampling period, the size of the rings and how much of the stack to copy.
//!
//! Rings are locked memory, of which a user gets little, and each sample takes the room of a
//! whole stack copy. So on many cores, the copy shrinks and the rate falls before samples are lost.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::ring::PAGE_BYTES;
use crate::collect::cpu::options::{Options, unround};
use crate::collect::cpu::procfs;

const DEFAULT_PERIOD_NS: f64 = 250_000.0;
/// The share of the program's time that interrupts may take at the default rate.
const INTERRUPT_BUDGET: f64 = 0.03;
/// A ring holds the samples of at least this long, and is read four times as often.
const SHORTEST_BACKLOG_NS: f64 = 16e6;
const LONGEST_READ_INTERVAL: Duration = Duration::from_millis(10);

/// Besides the copy of the stack. Few chains of frame pointers are long.
const SAMPLE_BYTES: usize = 256;
const LARGEST_RING: usize = 4 << 20;
const RING_WITHOUT_STACKS: usize = 128 << 10;
const ALL_RINGS: usize = 128 << 20;
/// The free allowance of locked memory holds this on every core.
const SPARE_RING: usize = 256 << 10;
const SMALLEST_STACK: u32 = 8 << 10;
pub(crate) const SMALLEST_RING: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// Of each core's ring of samples.
    pub ring_bytes: usize,
    /// 0 for no stacks.
    pub stack_bytes: u32,
    pub period_ns: f64,
}

impl Plan {
    pub(crate) fn new(
        options: &Options,
        ring_bytes: usize,
        interrupt_cost_ns: Option<f64>,
    ) -> Plan {
        let stack_bytes = match ring_bytes >> 10 {
            _ if !options.stacks => 0,
            4096.. => 63 << 10,
            2048.. => 32 << 10,
            512.. => 16 << 10,
            128.. => SMALLEST_STACK,
            _ => 0,
        };
        let mut plan = Plan {
            ring_bytes,
            stack_bytes,
            period_ns: 0.0,
        };
        let affordable = interrupt_cost_ns.unwrap_or(0.0) / INTERRUPT_BUDGET;
        let default = DEFAULT_PERIOD_NS
            .max(affordable)
            .max(SHORTEST_BACKLOG_NS / plan.capacity());
        // Above this rate the kernel throttles the event.
        let limit = procfs::number("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or(1e5);
        plan.period_ns = options.period_ns(default).max(unround(2e9 / limit));
        plan
    }

    /// For a core that the program is not expected on. Clearing large rings delays the start.
    pub(crate) fn for_spare_core(self) -> Plan {
        Plan {
            ring_bytes: self.ring_bytes.min(SPARE_RING),
            stack_bytes: self.stack_bytes.min(SMALLEST_STACK),
            ..self
        }
    }

    /// How many samples a ring holds.
    fn capacity(&self) -> f64 {
        (self.ring_bytes / (self.stack_bytes as usize + SAMPLE_BYTES)) as f64
    }

    /// Of each core's ring of mappings, forks and exits.
    pub(crate) fn change_ring_bytes(&self) -> usize {
        change_ring_bytes(self.ring_bytes)
    }

    pub(crate) fn read_interval(&self) -> Duration {
        Duration::from_nanos((self.capacity() * self.period_ns / 4.0) as u64)
            .min(LONGEST_READ_INTERVAL)
    }
}

fn change_ring_bytes(ring_bytes: usize) -> usize {
    ring_bytes.min(128 << 10)
}

/// The largest ring of samples that the limits on locked memory should allow on so many cores.
pub(crate) fn largest_ring(options: &Options, cores: usize) -> usize {
    let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
    let free_kb: usize = procfs::number("/proc/sys/kernel/perf_event_mlock_kb").unwrap_or(516);
    let per_core = free_kb * 1024 + (limit as usize).min(ALL_RINGS) / cores;
    let mut bytes = if options.stacks {
        LARGEST_RING
    } else {
        RING_WITHOUT_STACKS
    };
    while bytes > SMALLEST_RING && bytes + change_ring_bytes(bytes) + 2 * PAGE_BYTES > per_core {
        bytes /= 2;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_rings_and_dear_interrupts_lower_the_default_rate() {
        let options = Options::default();
        let small = Plan::new(&options, 256 << 10, Some(1e3));
        assert!(small.stack_bytes > 0 && small.capacity() * small.period_ns >= SHORTEST_BACKLOG_NS);
        assert!(Plan::new(&options, 8 << 20, Some(30e3)).period_ns >= 30e3 / INTERRUPT_BUDGET);
        assert_eq!(Plan::new(&options, 64 << 10, None).stack_bytes, 0);
    }
}
