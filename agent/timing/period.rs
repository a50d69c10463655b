//! Chooses the sampling period, as the exponent of a power of two.
//!
//! Short kernels need a short period, but CUPTI decodes only some 20 million samples a second, and
//! fewer of a program with much code. A first run knows nothing of the work, and its first kernel
//! may run for minutes, so it takes the shortest period at which CUPTI keeps up with one kernel.
//! Later runs take the one that suits the work seen. Any run relaxes once it has samples enough,
//! or has had a window over a long step.

use crate::recording::gpu::GpuDevice;
use crate::units::Nanos;

/// Below this, the hardware drops samples.
const FINEST: u32 = 9;
/// Decoding takes about a tenth of one core here, however long the job.
pub const COARSEST: u32 = 17;
/// Only overflows lead beyond [`COARSEST`], and no further than this.
const LAST_RESORT: u32 = 23;
const DECODED_PER_NS: f64 = 0.017;
/// Samples to aim for in a run whose work is known.
const PLANNED: f64 = 6e6;
const ENOUGH: u64 = 25_000_000;

pub fn first(device: &GpuDevice, expected_kernel_time: Option<Nanos>) -> u32 {
    match expected_kernel_time {
        Some(time) => within_limits(
            (time.as_f64() * sm_cycles_per_ns(device) / PLANNED)
                .log2()
                .round(),
        ),
        None => sustainable(device),
    }
}

/// The shortest period that CUPTI keeps up with while every SM is busy: 2^14 on an H100.
fn sustainable(device: &GpuDevice) -> u32 {
    within_limits((sm_cycles_per_ns(device) / DECODED_PER_NS).log2().ceil())
}

/// After so many samples the period lengthens. A backlog must not have time to fill the buffer.
pub fn enough(may_be_behind: bool) -> u64 {
    if may_be_behind {
        PLANNED as u64
    } else {
        ENOUGH
    }
}

pub fn after_overflow(exponent: u32) -> u32 {
    (exponent + 2).clamp(COARSEST, LAST_RESORT)
}

pub fn sm_cycles_per_ns(device: &GpuDevice) -> f64 {
    device.clock_ghz * f64::from(device.sm_count)
}

fn within_limits(exponent: f64) -> u32 {
    (exponent as u32).clamp(FINEST, COARSEST)
}
