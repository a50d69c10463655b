//! What the measurement of the processor says: latencies, and how far samples stray from their cause.
//!
//! An instruction can retire some cycles before or after its result is ready, by an amount that
//! depends on its class and on the core. Call that its *lag*. In a chain, each link then shows
//!
//! ```text
//! its latency + its lag − the lag of the link before
//! ```
//!
//! Simple instructions have no lag by definition, so a link behind one shows its own. Floating
//! point is left out: there the same instruction has had other lags in other chains.

use rustc_hash::FxHashMap;

use crate::estimate::allowances::cpu::LEAST_SKID_CYCLES;
use crate::estimate::interval::Z95;
use crate::estimate::spread::mean;
use crate::profile::operation::Operation;
use crate::recording::processor::{Class, Processor};

/// A simple link is out of the reach of another class's lag behind this many like itself.
const SETTLED_AFTER: usize = 3;
/// A latency is whole, and reads this much less at most. A busy sibling thread can add most of a cycle.
const ROUNDED_UP: f32 = 0.15;

pub(crate) struct Core {
    latencies: FxHashMap<Class, f64>,
    lags: FxHashMap<Class, f64>,
    /// The most instructions that it starts in a cycle.
    pub width: f64,
    /// The cycles by which 95% of simple links are off at most. `None` if no chain was sampled.
    pub skid_cycles: Option<f64>,
}

impl Core {
    pub(crate) fn of(processor: &Processor) -> Self {
        let plausible = processor
            .latencies
            .iter()
            .filter(|it| (0.0..200.0).contains(&it.1));
        let mut core = Core {
            latencies: plausible
                .map(|it| (it.0, (it.1 + ROUNDED_UP).floor().into()))
                .collect(),
            lags: FxHashMap::default(),
            // Less than any core's is the doing of a busy sibling thread, so the usual is assumed.
            width: match processor.width.round() {
                width @ 4.0.. => f64::from(width).min(8.0),
                _ => 6.0,
            },
            skid_cycles: None,
        };
        core.learn(&processor.chain);
        core
    }

    fn learn(&mut self, chain: &[(Class, u32)]) {
        let cycles: f64 = chain.iter().map(|it| self.latency(it.0)).sum();
        let per_sample = cycles / chain.iter().map(|it| f64::from(it.1)).sum::<f64>();
        if !per_sample.is_normal() {
            return;
        }
        let chain = Vec::from_iter(chain.iter().copied().filter(|it| it.0 != Class::Free));
        let (mut surpluses, mut variances) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for (at, &(class, samples)) in chain.iter().enumerate() {
            let surplus = f64::from(samples) * per_sample - self.latency(class);
            let since = &chain[at.saturating_sub(SETTLED_AFTER)..=at];
            match class {
                Class::Simple if since.iter().any(|it| it.0 != class) => {}
                // A Poisson variance is no fault of the core's.
                Class::Simple => variances.push(surplus.powi(2) - per_sample),
                _ => surpluses.entry(class).or_default().push(surplus),
            }
        }
        self.lags = surpluses.iter().map(|it| (*it.0, mean(it.1))).collect();
        if !variances.is_empty() {
            let spread = Z95 * mean(&variances).max(0.0).sqrt();
            self.skid_cycles = Some(spread.max(LEAST_SKID_CYCLES));
        }
    }

    /// The least that it can be.
    pub(crate) fn latency(&self, class: Class) -> f64 {
        let unmeasured = f64::from(class != Class::Free);
        self.latencies.get(&class).copied().unwrap_or(unmeasured)
    }

    /// From the last of its operands to be ready, which may be an address.
    pub(crate) fn whole_latency(&self, operation: &Operation) -> f64 {
        let load = operation.load().map_or(0.0, |it| self.latency(it.class()));
        load + self.latency(operation.class)
    }

    /// `None` if it was not measured.
    pub(crate) fn lag(&self, operation: &Operation) -> Option<f64> {
        let is_simple = match operation.class {
            Class::Other | Class::FloatMaximum => false,
            class => self.latency(class) <= 1.0,
        };
        let class = match operation.load() {
            Some(_) if !is_simple || operation.uses_vectors() => return None,
            Some(_) => Class::IndexedLoad,
            None if is_simple => return Some(0.0),
            None => operation.class,
        };
        self.lags.get(&class).copied()
    }
}
