//! Finds the best event that this machine really delivers, and what its interrupt costs.

use std::io;
use std::time::{Duration, Instant};

use perf_event_open_sys::bindings as abi;

use super::event::Attributes;
use super::ring::Ring;
use crate::collect::cpu::{clock, procfs, typical};
use crate::recording::cpu::{Event, Source};

const DEVICES: &str = "/sys/bus/event_source/devices";

const TRIAL_PERIOD_NS: f64 = 103_000.0;
const TRIAL_STACK_BYTES: u32 = 8 << 10;
const TRIAL_INTERRUPTS: usize = 31;
const TRIAL_LIMIT: Duration = Duration::from_millis(40);
/// Reading the time takes less than this, and an interrupt more.
const SHORTEST_INTERRUPT: Duration = Duration::from_nanos(400);

/// The PMU of some of the cores. A hybrid processor has one for each kind of core, and an event
/// of one reads zero on the others.
#[derive(Clone, Debug, Default, PartialEq)]
struct Pmu {
    /// 0 for the only one.
    kind: u32,
    /// Empty for all.
    cores: Vec<u32>,
    /// The highest `precise_ip` that it accepts for cycles.
    precision: u8,
    /// The same for retired instructions, if it can sample them.
    retired_precision: Option<u8>,
}

pub(crate) struct TimeEvent {
    /// Empty for the timer.
    pmus: Vec<Pmu>,
    /// 1 for the timer, and the clock in GHz for cycles.
    counts_per_ns: f64,
    pub interrupt_cost_ns: Option<f64>,
}

impl TimeEvent {
    /// Tries events on the calling thread. An error means that perf events cannot be used.
    pub(crate) fn find(stacks: bool) -> io::Result<TimeEvent> {
        let stack_bytes = if stacks { TRIAL_STACK_BYTES } else { 0 };
        let pmus: Option<Vec<_>> = pmus(DEVICES)
            .into_iter()
            .map(|pmu| with_precision(pmu, stacks))
            .collect();
        if let Some(pmus) = pmus {
            let counts_per_ns = f64::from(clock::burst()).clamp(0.5, 7.0);
            let cycles = TimeEvent {
                pmus,
                counts_per_ns,
                interrupt_cost_ns: None,
            };
            // Some hypervisors offer a PMU that never interrupts.
            if let Ok(cycles) = cycles.tried(stack_bytes) {
                return Ok(cycles);
            }
        }
        let timer = TimeEvent {
            pmus: Vec::new(),
            counts_per_ns: 1.0,
            interrupt_cost_ns: None,
        };
        timer.tried(stack_bytes)
    }

    pub(crate) fn describe(&self) -> Event {
        let precise = self.pmus.iter().all(|pmu| pmu.precision >= 2);
        let (name, source) = match self.pmus.is_empty() {
            true => ("cpu-clock", Source::Timer),
            false => ("cycles", Source::Cycles { precise }),
        };
        Event {
            name: name.to_owned(),
            source,
            period: None,
            interrupt_cost_ns: self.interrupt_cost_ns,
        }
    }

    /// The cost of an interrupt, if it is the timer.
    pub(crate) fn timer_cost_ns(&self) -> Option<f64> {
        self.interrupt_cost_ns.filter(|_| self.pmus.is_empty())
    }

    /// A period in the event's own unit.
    pub(crate) fn period(&self, ns: f64) -> u64 {
        (ns * self.counts_per_ns) as u64 | 1
    }

    fn pmu_of(&self, core: u32) -> Option<&Pmu> {
        let owner = self.pmus.iter().find(|pmu| pmu.cores.contains(&core));
        owner.or(self.pmus.first())
    }

    pub(crate) fn time_on(&self, core: u32) -> Attributes {
        let Some(pmu) = self.pmu_of(core) else {
            return Attributes::software(abi::PERF_COUNT_SW_CPU_CLOCK);
        };
        // Skid is corrected in one way for the whole run, so all cores are precise or none is.
        let precise = self.describe().source == Source::Cycles { precise: true };
        let precision = if precise { pmu.precision } else { 0 };
        Attributes::hardware(abi::PERF_COUNT_HW_CPU_CYCLES, pmu.kind, precision)
    }

    pub(crate) fn instructions_on(&self, core: u32) -> Option<Attributes> {
        let pmu = self.pmu_of(core)?;
        let precision = pmu.retired_precision?;
        Some(Attributes::hardware(
            abi::PERF_COUNT_HW_INSTRUCTIONS,
            pmu.kind,
            precision,
        ))
    }

    /// Samples a loop that reads the time, in which each interrupt leaves a gap.
    fn tried(mut self, stack_bytes: u32) -> io::Result<Self> {
        let period = self.period(TRIAL_PERIOD_NS);
        let mut cores: Vec<_> = self
            .pmus
            .iter()
            .filter_map(|pmu| pmu.cores.first())
            .collect();
        if cores.is_empty() {
            cores.push(&0);
        }
        let open = |&core| {
            let attributes = self.time_on(core).every(period).with_stack(stack_bytes);
            let ring = Ring::new(attributes.open(0, None)?, 1 << 16)?;
            ring.owner().set_enabled(true).map(|()| ring)
        };
        let mut rings = cores
            .into_iter()
            .map(open)
            .collect::<io::Result<Vec<_>>>()?;
        let gaps = gaps_with_samples(&mut rings);
        if gaps.is_none() && !self.pmus.is_empty() {
            return Err(io::Error::other("the PMU delivers no samples"));
        }
        self.interrupt_cost_ns = gaps.and_then(typical);
        Ok(self)
    }
}

/// The gaps in which a sample arrived, in ns, or `None` if no sample did.
fn gaps_with_samples(rings: &mut [Ring]) -> Option<Vec<f64>> {
    let mut drain = || {
        let mut sampled = false;
        for ring in rings.iter_mut() {
            while let Some((header, _)) = ring.peek() {
                sampled |= header.kind == abi::PERF_RECORD_SAMPLE;
                ring.release(header);
            }
        }
        sampled
    };
    let (mut gaps, mut spun, mut last) = (Vec::new(), Duration::ZERO, Instant::now());
    while gaps.len() < TRIAL_INTERRUPTS && spun < TRIAL_LIMIT {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut last, now);
        // Time in which another program had the core does not count.
        spun += gap.min(Duration::from_micros(100));
        if gap > SHORTEST_INTERRUPT {
            if drain() {
                gaps.push(gap.as_nanos() as f64);
            }
            last = Instant::now();
        }
    }
    (!gaps.is_empty() || drain()).then_some(gaps)
}

fn pmus(devices: &str) -> Vec<Pmu> {
    let hybrid = ["cpu_core", "cpu_atom", "cpu_lowpower"]
        .iter()
        .filter_map(|name| {
            Some(Pmu {
                kind: procfs::number(&format!("{devices}/{name}/type"))?,
                cores: procfs::core_list(&format!("{devices}/{name}/cpus"))?,
                ..Pmu::default()
            })
        });
    let mut pmus: Vec<_> = hybrid.collect();
    if pmus.is_empty() {
        pmus.push(Pmu::default());
    }
    pmus
}

/// A precise sample's address is from the overflow, and its stack from the interrupt some
/// instructions later, perhaps in another function. So samples with stacks are not precise.
fn with_precision(pmu: Pmu, stacks: bool) -> Option<Pmu> {
    let highest = |config, precisions: &[u8]| {
        precisions.iter().copied().find(|&precision| {
            let event = Attributes::hardware(config, pmu.kind, precision).every(1_000_003);
            event.open(0, pmu.cores.first().copied()).is_ok()
        })
    };
    let precision = highest(
        abi::PERF_COUNT_HW_CPU_CYCLES,
        if stacks { &[0] } else { &[3, 2, 0] },
    )?;
    // The highest precision has a single counter, which the cycles may hold.
    let retired_precision = highest(abi::PERF_COUNT_HW_INSTRUCTIONS, &[2, 0]);
    Some(Pmu {
        precision,
        retired_precision,
        ..pmu
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_core_of_a_hybrid_processor_gets_its_own_pmu() {
        let devices = tempfile::tempdir().unwrap();
        for (name, kind, cores) in [
            ("cpu_core", "4\n", "0-3\n"),
            ("cpu_atom", "10\n", "4-5,7\n"),
        ] {
            let folder = devices.path().join(name);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("type"), kind).unwrap();
            std::fs::write(folder.join("cpus"), cores).unwrap();
        }
        let pmus = pmus(devices.path().to_str().unwrap());
        let mut event = TimeEvent {
            pmus,
            counts_per_ns: 3.0,
            interrupt_cost_ns: None,
        };
        let kinds = [0, 3, 4, 7].map(|core| event.pmu_of(core).unwrap().kind);
        assert_eq!(kinds, [4, 4, 10, 10]);
        event.pmus[0].precision = 3;
        assert_eq!(event.describe().source, Source::Cycles { precise: false });
        event.pmus[1].precision = 2;
        assert_eq!(event.describe().source, Source::Cycles { precise: true });
    }
}
