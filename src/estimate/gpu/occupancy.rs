//! How many warps of a launch an SM can hold, by the rules of CUDA's occupancy calculator.

use serde::Serialize;

use super::concurrency::Concurrency;
use super::observed::{Launches, duration_ns, product, warps_per_block};
use crate::estimate::allowances::gpu::*;

pub(crate) const SCHEDULERS: f64 = 4.0;
/// Registers go to a warp in multiples of this.
const REGISTER_UNIT: f64 = 256.0;

/// The shared memory that a block takes. From Ampere on, each gives 1 KiB to the system, and the
/// unit is smaller.
fn allocated_shared_bytes(used: u32, major: u32) -> f64 {
    let (reserved, unit) = if major >= 8 { (1024, 128) } else { (0, 256) };
    (u64::from(used) + reserved).next_multiple_of(unit) as f64
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Occupancy {
    /// The most warps that are resident on one SM.
    pub warps: u32,
    /// The most that the device allows.
    pub max_warps: u32,
    pub limit: Limit,
}

/// What keeps more warps off an SM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Warps,
    Blocks,
    Registers,
    SharedMemory,
    /// The grid has no more blocks.
    Grid,
}

impl Occupancy {
    pub(super) fn of(launches: &Launches) -> Option<Self> {
        let (device, resources) = (launches.device?, launches.of.resources?);
        let warps = warps_per_block(launches.of);
        let round_up = |amount: f64, unit: f64| (amount / unit).ceil() * unit;
        let registers = round_up(
            f64::from(resources.registers_per_thread) * 32.0,
            REGISTER_UNIT,
        );
        let per_scheduler = (f64::from(device.registers_per_sm) / SCHEDULERS / registers).floor();
        let shared = allocated_shared_bytes(
            resources.shared_bytes_per_block,
            device.compute_capability.0,
        );
        let grid = product(launches.of.geometry.grid);
        let limits = [
            (f64::from(device.max_warps_per_sm) / warps, Limit::Warps),
            (f64::from(device.max_blocks_per_sm), Limit::Blocks),
            (per_scheduler * SCHEDULERS / warps, Limit::Registers),
            (
                f64::from(device.shared_bytes_per_sm) / shared,
                Limit::SharedMemory,
            ),
            ((grid / f64::from(device.sm_count)).ceil(), Limit::Grid),
        ];
        let known = limits.into_iter().filter(|(blocks, _)| blocks.is_finite());
        let (blocks, limit) = known.min_by_key(|&(blocks, _)| blocks as u64)?;
        (blocks >= 1.0 && warps >= 1.0).then_some(Occupancy {
            warps: (blocks.floor() * warps) as u32,
            max_warps: device.max_warps_per_sm,
            limit,
        })
    }
}

/// What a kernel's geometries say about the warps on a busy SM.
#[derive(Clone, Copy)]
pub(crate) struct Residency {
    pub most: f64,
    /// The mean over the launches, by their duration.
    pub typical: f64,
    /// The standard deviation of the logarithm of the truth around `typical`.
    pub spread: f64,
    pub launch_ns: f64,
    pub concurrency: Concurrency,
}

impl Residency {
    /// The share of a launch that the samples may miss.
    pub(crate) fn edges(&self) -> f64 {
        LAUNCH_EDGE_NS / self.launch_ns
    }

    /// The share of a launch in which the SMs are filling or emptying.
    pub(crate) fn ramps(&self) -> f64 {
        self.crowding() * RAMP_NS / self.launch_ns
    }

    /// How much the number of resident warps can vary: 0 for a single warp, and 1 for 32.
    pub(crate) fn crowding(&self) -> f64 {
        match self.concurrency {
            Concurrency::Concurrent => CONCURRENT_CROWDING,
            _ => self.most.log2() / 5.0,
        }
    }

    pub(crate) fn of(all: &[Launches], concurrency: Concurrency) -> Option<Self> {
        let mut sum = Residency {
            most: 0.0,
            typical: 0.0,
            spread: 0.0,
            launch_ns: 0.0,
            concurrency,
        };
        for launches in all {
            let occupancy = Occupancy::of(launches)?;
            let (blocks, sms) = (
                product(launches.of.geometry.grid),
                launches.device?.sm_count,
            );
            let all_warps = blocks * warps_per_block(launches.of);
            let share = all_warps / blocks.min(sms.into());
            let one_wave = share <= f64::from(occupancy.warps);
            let weight = duration_ns(launches.of);
            sum.most = sum.most.max(occupancy.warps.into());
            sum.typical += weight * share.min(occupancy.warps.into());
            sum.spread += weight
                * match concurrency {
                    Concurrency::Concurrent => CONCURRENT_SPREAD,
                    _ if one_wave && occupancy.warps == 1 => LONE_SPREAD,
                    _ if one_wave => ONE_WAVE_SPREAD,
                    _ => WAVES_SPREAD,
                };
            sum.launch_ns += weight * weight / launches.of.launches as f64;
        }
        let total: f64 = all.iter().map(|launches| duration_ns(launches.of)).sum();
        (total > 0.0).then(|| Residency {
            typical: sum.typical / total,
            spread: sum.spread / total,
            launch_ns: sum.launch_ns / total,
            ..sum
        })
    }
}

/// The figures are those of `cuda_occupancy.h`.
#[test]
fn shared_memory_is_allocated_in_the_units_of_its_generation() {
    let blocks = |per_sm: f64, major| (per_sm / allocated_shared_bytes(3100, major)) as u32;
    assert_eq!(allocated_shared_bytes(3100, 7), 3328.0);
    assert_eq!((blocks(98_304.0, 7), blocks(102_400.0, 8)), (29, 24));
}
