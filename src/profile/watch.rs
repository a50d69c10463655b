//! Counters over time, with the kernels that ran meanwhile. Every instant counts from the start
//! of the run.

use serde::{Deserialize, Serialize};

use super::Device;
use super::gpu::Launch;
use crate::recording::bulk;
use crate::units::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub series: Vec<Series>,
    /// Demangled.
    pub kernel_names: Vec<String>,
    /// Sorted by start. Their devices are numbered like [`Series::index`].
    #[serde(with = "bulk")]
    pub launches: Vec<Launch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub device: Device,
    pub name: String,
    pub unit: String,
    /// The end of each interval, and the counter's value over it. An interval starts where the
    /// point or the gap before it ends.
    pub points: Vec<(Nanos, f64)>,
    /// Which GPU, as CUDA numbers them when all are visible. It is 0 for the CPU.
    pub index: u32,
    /// Whether the values are counts, which add up, rather than rates or shares.
    pub additive: bool,
    /// The stretches without a value, such as the one before the first point.
    pub gaps: Vec<(Nanos, Nanos)>,
}

impl Series {
    /// Whether both are of one counter on one device.
    pub(crate) fn is_like(&self, other: &Series) -> bool {
        (self.device, self.index, &self.name) == (other.device, other.index, &other.name)
    }

    /// Each point as its start, its end and its value.
    pub fn intervals(&self) -> impl Iterator<Item = (Nanos, Nanos, f64)> {
        let mut gaps = self.gaps.iter().peekable();
        let mut previous = Nanos(0);
        self.points.iter().map(move |&(end, value)| {
            while let Some(gap) = gaps.next_if(|gap| gap.1 < end) {
                previous = previous.max(gap.1);
            }
            (std::mem::replace(&mut previous, end), end, value)
        })
    }
}
