//! Adds up the durations of launches, from CUPTI's kernel records.

use rustc_hash::{FxHashMap, FxHashSet};

use super::bodies::Conditionals;
use super::excerpts::Excerpts;
use super::stretches::Stretches;
use crate::launch::{Kernel, KernelLaunch, LaunchCall};
use crate::recent::Recent;
use crate::recorder::{KindKey, Recorder};
use crate::recording::gpu::{GpuFrame, Launch, Launches, Origin, Origins, Starts, Stretch};
use crate::units::Nanos;

/// The launches whose records are still to come, by correlation id.
///
/// Nothing says how many records a graph will give, and a record can be dropped. So a launch is
/// forgotten after two generations in any case, far more than the driver lets a program queue.
#[derive(Default)]
pub struct Pending {
    calls: Recent<u32, LaunchCall, { 1 << 15 }>,
    conditionals: Conditionals,
    /// Launches of single kernels whose record has not come.
    pub unanswered: u64,
    /// Records that fit no launch.
    strays: u64,
    /// Whether some launches were left out, whose records fit none.
    is_partial: bool,
}

impl Pending {
    pub fn insert(&mut self, call: &LaunchCall) {
        if !call.bodies.is_empty() {
            self.conditionals.insert(call);
        }
        if !call.selected {
            self.is_partial = true;
            return;
        }
        self.unanswered += u64::from(!call.is_graph);
        self.calls.insert(call.correlation_id, call.clone());
    }

    /// The chosen call that a record comes from.
    pub fn answer(&mut self, symbol: &str, launch: &Launch) -> Option<LaunchCall> {
        let call = match launch.correlation {
            0 => self.conditionals.launch_of(symbol, launch.start).cloned(),
            id => self.take(id),
        };
        self.strays += u64::from(call.is_none());
        call.filter(|call| call.selected)
    }

    pub fn take(&mut self, id: u32) -> Option<LaunchCall> {
        let call = self.calls.remove(id)?;
        match call.is_graph {
            true => self.calls.insert(id, call.clone()),
            false => self.unanswered -= 1,
        }
        Some(call)
    }

    pub fn end_warm_up(&mut self) {
        *self = Pending::default();
        self.is_partial = true;
    }

    /// How many kernels ran whose launches were not seen, if any and if that can be told.
    pub fn strays(&self) -> Option<u64> {
        (self.strays > 0 && !self.is_partial).then_some(self.strays)
    }
}

#[derive(Default)]
struct Sum {
    launches: u64,
    durations: Vec<(Option<Stretch>, Nanos)>,
    starts: Option<Starts>,
    timeline: Vec<Launch>,
    origins: Vec<Origin<u32>>,
}

/// What has been added up since it was last written.
#[derive(Default)]
pub struct KernelTrace {
    sums: FxHashMap<KindKey, Sum>,
    pub excerpts: Excerpts,
    /// Kernels that no launch announced, such as those that do a graph's copies.
    unannounced: FxHashMap<String, std::sync::Arc<Kernel>>,
    /// The kernels that the host has launched. The sampler knows no others in a body.
    known: FxHashSet<String>,
    /// Where in its graph the last kernel was. The next is most likely just after it.
    graph_position: usize,
    /// Records without times.
    pub untimed: u64,
}

impl KernelTrace {
    /// Returns whether the launch counts.
    pub fn add(
        &mut self,
        symbol: &str,
        launch: &Launch,
        call: &LaunchCall,
        stretches: &Stretches,
    ) -> bool {
        let kernel = self.kernel(symbol, launch, call);
        if !kernel.kernel.matches {
            return false;
        }
        if launch.start == Nanos(0) {
            self.untimed += 1;
            return false;
        }
        let sum = self.sums.entry(KindKey::new(call, kernel)).or_default();
        sum.launches += 1;
        if let Some(taken) = call.taken {
            taken.origin(launch).add_to(&mut sum.origins);
        }
        Starts::at(launch.start).add_to(&mut sum.starts);
        let (start, end) = (launch.start.0, launch.start.0 + launch.duration.0);
        let is_sampled = self.known.contains(symbol)
            || (launch.correlation != 0 && self.known.insert(symbol.to_owned()));
        stretches.split(call.context, start, end, |stretch, time| {
            let stretch = stretch.filter(|_| is_sampled);
            match sum.durations.iter_mut().rfind(|part| part.0 == stretch) {
                Some(part) => part.1.0 += time,
                None => sum.durations.push((stretch, Nanos(time))),
            }
        });
        if self.excerpts.admit(launch.start) {
            sum.timeline.push(launch.clone());
        }
        true
    }

    /// Which of the call's kernels a record is of.
    fn kernel(&mut self, symbol: &str, launch: &Launch, call: &LaunchCall) -> KernelLaunch {
        let nodes = match (call.is_graph, call.kernels.first()) {
            (false, Some(only)) => return only.clone(),
            _ if launch.correlation == 0 => &call.bodies,
            _ => &call.kernels,
        };
        let mut positions =
            (1..=nodes.len()).map(|step| (self.graph_position + step) % nodes.len());
        let kernel = match positions.find(|&position| {
            nodes[position].geometry == launch.geometry && nodes[position].kernel.symbol == symbol
        }) {
            Some(position) => {
                self.graph_position = position;
                nodes[position].kernel.clone()
            }
            None => {
                let known = self.unannounced.entry(symbol.to_owned());
                known.or_insert_with(|| Kernel::named(symbol)).clone()
            }
        };
        KernelLaunch {
            kernel,
            geometry: launch.geometry,
            dynamic_shared_bytes: launch.dynamic_shared_bytes,
            cluster: [0; 3],
        }
    }

    pub fn write(&mut self, recorder: &mut Recorder) {
        let origins = |(key, sum): (_, &mut Sum)| {
            Origins(recorder.kind(key), std::mem::take(&mut sum.origins))
        };
        let origins = self.sums.iter_mut().map(origins).collect();
        let launches = |(key, sum): (_, Sum)| Launches {
            kind: recorder.kind(&key),
            launches: sum.launches,
            durations: sum.durations,
            starts: sum.starts,
            timeline: sum.timeline,
        };
        let sums: Vec<_> = self.sums.drain().map(launches).collect();
        if !sums.is_empty() {
            recorder.write(&GpuFrame::Launches(sums));
            recorder.write(&GpuFrame::Origins(origins));
        }
    }

    /// Whether so many kinds of launch have piled up that they should be written early.
    pub fn is_large(&self) -> bool {
        self.sums.len() > 10_000
    }
}
