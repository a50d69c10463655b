//! Adds up the durations of launches, from CUPTI's kernel records.

use std::collections::HashMap;

use super::stretches::Stretches;
use crate::activity::CUpti_ActivityKernel9;
use crate::cupti;
use crate::launch::{Kernel, KernelLaunch, Launch};
use crate::recorder::{KindKey, Recorder};
use crate::recording::gpu::{Geometry, GpuFrame, Launches, Starts, Stretch, TimedLaunch};
use crate::units::Nanos;

/// Launches that are kept one by one, for a timeline.
const TIMELINE_LAUNCHES: usize = 10_000;
/// Launches in a generation of [`Pending`].
const GENERATION: usize = 1 << 15;

/// The launches whose records are still to come, by correlation id.
///
/// Nothing says how many records a graph will give, and a record can be dropped. So a launch is
/// forgotten after two generations in any case, far more than the driver lets a program queue.
#[derive(Default)]
pub struct Pending {
    young: HashMap<u32, Launch>,
    old: HashMap<u32, Launch>,
    /// Launches of single kernels whose record has not come.
    pub unanswered: u64,
}

impl Pending {
    pub fn insert(&mut self, launch: &Launch) {
        if self.young.len() >= GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.unanswered += u64::from(!launch.is_graph);
        self.young.insert(launch.correlation_id, launch.clone());
    }

    pub fn answer(&mut self, id: u32) -> Option<Launch> {
        let generation = if self.young.contains_key(&id) {
            &mut self.young
        } else {
            &mut self.old
        };
        if generation.get(&id)?.is_graph {
            return generation.get(&id).cloned();
        }
        self.unanswered -= 1;
        generation.remove(&id)
    }
}

#[derive(Default)]
struct Sum {
    launches: u64,
    durations: Vec<(Option<Stretch>, Nanos)>,
    starts: Option<Starts>,
}

/// What has been added up since it was last written.
#[derive(Default)]
pub struct KernelTrace {
    sums: HashMap<KindKey, Sum>,
    timeline: Vec<(KindKey, u32, Nanos, Nanos)>,
    timeline_length: usize,
    /// Kernels that no launch announced, such as those in a graph's conditional nodes.
    unannounced: HashMap<String, std::sync::Arc<Kernel>>,
    /// Where in its graph the last kernel was. The next is most likely just after it.
    graph_position: usize,
    /// Records without times.
    pub untimed: u64,
}

impl KernelTrace {
    pub fn add(&mut self, record: &CUpti_ActivityKernel9, launch: &Launch, stretches: &Stretches) {
        let kernel = self.kernel(record, launch);
        if !kernel.kernel.matches {
            return;
        }
        let (start, end) = (record.start, record.end);
        if start == 0 || end < start {
            self.untimed += 1;
            return;
        }
        let key = KindKey::new(launch, kernel);
        if self.timeline_length < TIMELINE_LAUNCHES {
            self.timeline_length += 1;
            self.timeline.push((
                key.clone(),
                record.streamId,
                Nanos(start),
                Nanos(end - start),
            ));
        }
        let Sum {
            launches,
            durations,
            starts,
        } = self.sums.entry(key).or_default();
        *launches += 1;
        Starts::at(Nanos(start)).add_to(starts);
        stretches.split(launch.context, start, end, |stretch, time| match durations
            .iter_mut()
            .rfind(|part| part.0 == stretch)
        {
            Some(part) => part.1.0 += time,
            None => durations.push((stretch, Nanos(time))),
        });
    }

    /// Which of the launch's kernels a record is of.
    fn kernel(&mut self, record: &CUpti_ActivityKernel9, launch: &Launch) -> KernelLaunch {
        let geometry = Geometry {
            grid: [record.gridX, record.gridY, record.gridZ],
            block: [record.blockX, record.blockY, record.blockZ],
        };
        let dynamic_shared_bytes = record.dynamicSharedMemory;
        if let (false, Some(only)) = (launch.is_graph, launch.kernels.first()) {
            return only.clone();
        }
        // SAFETY: the name lives as long as the record.
        let symbol = unsafe { cupti::text(record.name) };
        let count = launch.kernels.len();
        let mut positions = (1..=count).map(|step| (self.graph_position + step) % count);
        let kernel = match positions.find(|&position| {
            let node = &launch.kernels[position];
            node.geometry == geometry && node.kernel.symbol == symbol
        }) {
            Some(position) => {
                self.graph_position = position;
                launch.kernels[position].kernel.clone()
            }
            None => {
                let known = self.unannounced.entry(symbol.to_string());
                known.or_insert_with(|| Kernel::named(&symbol)).clone()
            }
        };
        KernelLaunch {
            kernel,
            geometry,
            dynamic_shared_bytes,
        }
    }

    pub fn restart_timeline(&mut self) {
        self.timeline_length = 0;
    }

    pub fn write(&mut self, recorder: &mut Recorder) {
        let sums = self.sums.drain().map(
            |(
                key,
                Sum {
                    launches,
                    durations,
                    starts,
                },
            )| Launches {
                kind: recorder.kind(&key),
                launches,
                durations,
                starts,
            },
        );
        let sums: Vec<_> = sums.collect();
        if !sums.is_empty() {
            recorder.write(&GpuFrame::Launches(sums));
        }
        let timed = |(key, stream, start, duration)| TimedLaunch {
            kind: recorder.kind(&key),
            stream,
            start,
            duration,
        };
        let timeline: Vec<_> = self.timeline.drain(..).map(timed).collect();
        if !timeline.is_empty() {
            recorder.write(&GpuFrame::Timeline(timeline));
        }
    }

    /// Whether so many kinds of launch have piled up that they should be written early.
    pub fn is_large(&self) -> bool {
        self.sums.len() > 10_000
    }
}
