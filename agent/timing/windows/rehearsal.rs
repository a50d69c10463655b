//! The period before a window, in which launches pass one at a time, and are timed as ever.
//!
//! A window waits for each kernel before the program goes on. That would hang one that waits for a
//! later kernel or for the host. The rehearsal waits likewise, but only for a while, so it shows
//! without harm which kernels end by themselves. It also tells what the window's launches take.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::schedule::New;
use crate::driver::Context;
use crate::launch::{self, Kernel, KernelLaunch, streams};
use crate::process;
use crate::units::Nanos;

/// A window is worth taking for launches that have this share of a period's time.
const LEAST_NEW: f64 = 0.05;

/// Waits a while for the GPU, without sleeping at first, so that a loop that times itself hardly
/// notices.
pub fn settles(context: Context, patience: Duration) -> bool {
    const EAGER: Nanos = Nanos(2_000_000);
    let began = process::now();
    while !streams::is_idle(context) && process::now().since(began) < EAGER {}
    streams::settles(context, patience) && !launch::capturing()
}

/// What launches have in common that are taken to be alike.
pub fn signature(launch: &KernelLaunch) -> u64 {
    FxBuildHasher.hash_one((&launch.kernel, launch.geometry))
}

/// A sum of launches and of their nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub launches: u64,
    pub ns: u64,
}

impl Sum {
    pub fn add(&mut self, ns: u64) {
        self.launches += 1;
        self.ns += ns;
    }

    fn mean(&self) -> u64 {
        self.ns / self.launches.max(1)
    }
}

/// What the trace says of a rehearsal, by signature and by kernel.
#[derive(Default)]
pub struct Durations {
    signatures: FxHashMap<u64, Sum>,
    kernels: FxHashMap<Arc<Kernel>, Sum>,
}

impl Durations {
    pub fn add(&mut self, launch: &KernelLaunch, Nanos(ns): Nanos) {
        let kernel = launch.kernel.clone();
        self.kernels.entry(kernel).or_default().add(ns);
        let signature = signature(launch);
        self.signatures.entry(signature).or_default().add(ns);
    }

    /// What a launch should take. `None` if its kernel was not rehearsed.
    pub fn of(&self, launch: &KernelLaunch) -> Option<u64> {
        let alike = self.signatures.get(&signature(launch));
        Some(alike.or(self.kernels.get(&launch.kernel))?.mean())
    }
}

pub struct Rehearsal {
    pub length: usize,
    pub new: New,
    pub launches: Vec<KernelLaunch>,
    pub began: Nanos,
}

impl Rehearsal {
    pub fn is_worth_a_window(&self, durations: &Durations) -> bool {
        let time = |new_only: bool| {
            let wanted =
                |it: &&KernelLaunch| it.kernel.matches && (!new_only || self.new.holds(it));
            let wanted = self.launches.iter().filter(wanted);
            wanted.filter_map(|it| durations.of(it)).sum::<u64>() as f64
        };
        time(true) > LEAST_NEW * time(false)
    }
}
