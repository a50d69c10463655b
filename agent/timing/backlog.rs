//! Tells whether CUPTI may still have many samples to decode. It does not say so itself.

use super::period;
use crate::recording::gpu::GpuDevice;
use crate::units::Nanos;

/// CUPTI decodes this many in a quarter of a second at worst.
const SMALL: f64 = 1e6;
/// With a backlog, it hands over a quarter of a million samples about twice in this time.
const QUIET: Nanos = Nanos(200_000_000);
/// Fewer at once are the end of a backlog, or what kernels that still run add to it.
const TRICKLE: u64 = 50_000;
/// Until so many have come, the GPU was too idle for a backlog.
const FIRST_FLOOD: u64 = 200_000;
/// A full buffer takes less than this, so kernels must be running.
const LONGEST_WAIT: Nanos = Nanos(20_000_000_000);
/// A backlog of this many still fits the buffer, with room for the wait until the GPU is idle.
const LARGE: f64 = 20e6;

#[derive(Default)]
pub struct Backlog {
    sm_cycles_per_ns: f64,
    /// With every SM busy. Zero at a period that CUPTI always keeps up with, whose batches are
    /// large only because they are rare.
    samples_per_ns: f64,
    started: Nanos,
    arrived: u64,
    last_flood: Nanos,
    /// When CUPTI was last seen to have caught up, and the samples that had arrived by then.
    level: (Nanos, u64),
}

impl Backlog {
    pub fn new(device: &GpuDevice) -> Self {
        Backlog {
            sm_cycles_per_ns: period::sm_cycles_per_ns(device),
            ..Backlog::default()
        }
    }

    pub fn started(&mut self, exponent: u32, now: Nanos) {
        self.samples_per_ns = match exponent < period::COARSEST {
            true => self.sm_cycles_per_ns / f64::from(exponent).exp2(),
            false => 0.0,
        };
        (self.started, self.arrived, self.last_flood) = (now, 0, now);
        self.level = (now, 0);
    }

    pub fn arrived(&mut self, samples: u64, now: Nanos) {
        self.arrived += samples;
        if samples > TRICKLE {
            self.last_flood = now;
        } else if now.since(self.last_flood) >= QUIET {
            self.level = (now, self.arrived);
        }
    }

    /// Whether the buffer may soon be full, if every SM has been busy since CUPTI last caught up.
    pub fn can_be_large(&self) -> bool {
        let taken = self.last_flood.since(self.level.0).as_f64() * self.samples_per_ns;
        taken - (self.arrived - self.level.1) as f64 > LARGE
    }

    /// Whether to go on waiting, if the GPU has been idle from `idle` on.
    pub fn is_worth_awaiting(&self, idle: Nanos, now: Nanos) -> bool {
        let most = idle.since(self.started).as_f64() * self.samples_per_ns - self.arrived as f64;
        let can_matter = self.arrived > FIRST_FLOOD && most > SMALL;
        can_matter && now.since(self.last_flood) < QUIET && now.since(idle) < LONGEST_WAIT
    }
}

#[test]
fn only_a_backlog_that_can_be_large_and_still_flows_is_awaited() {
    let ms = |count: u64| Nanos(count * 1_000_000);
    let mut backlog = Backlog::new(&GpuDevice {
        sm_count: 132,
        clock_ghz: 2.0,
        ..GpuDevice::default()
    });
    // At most 16,000 samples a millisecond.
    backlog.started(14, ms(1000));
    assert!(!backlog.is_worth_awaiting(ms(1010), ms(1010)));
    backlog.arrived(60_000, ms(1140));
    assert!(!backlog.is_worth_awaiting(ms(1150), ms(1150)));
    backlog.arrived(20_000_000, ms(5990));
    assert!(backlog.is_worth_awaiting(ms(6000), ms(6100)));
    backlog.arrived(250_000, ms(6100));
    backlog.arrived(900, ms(6200));
    assert!(backlog.is_worth_awaiting(ms(6000), ms(6200)));
    assert!(!backlog.is_worth_awaiting(ms(6000), ms(6350)));
    backlog.started(17, ms(7000));
    backlog.arrived(400_000, ms(60_000));
    assert!(!backlog.is_worth_awaiting(ms(60_000), ms(60_010)));
}

#[test]
fn a_backlog_can_be_large_only_after_seconds_of_slow_decoding() {
    let large_after_ms = |samples_at: fn(u64) -> u64| {
        let mut backlog = Backlog::new(&GpuDevice {
            sm_count: 132,
            clock_ghz: 2.0,
            ..GpuDevice::default()
        });
        backlog.started(14, Nanos(0));
        (100..20_000).step_by(100).find(|&ms| {
            backlog.arrived(samples_at(ms), Nanos(ms * 1_000_000));
            backlog.can_be_large()
        })
    };
    // A busy GPU gives 1.6 million in each 100 ms.
    assert_eq!(large_after_ms(|_| 1_600_000), None);
    assert_eq!(large_after_ms(|_| 400_000), Some(1700));
    assert_eq!(
        large_after_ms(|ms| 400_000 * u64::from(ms % 1000 < 500)),
        None
    );
}
