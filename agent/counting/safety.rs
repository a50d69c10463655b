//! Decides, before each launch, whether [`patching`] must stop.

use std::time::Duration;

use super::State;
use super::patching::{self, Clusters};
use crate::driver::{Context, Handle};
use crate::launch::{self, KernelLaunch, LaunchCall, filter, streams};
use crate::warning::Warning;

/// Patched kernels take up to so many times as long.
const SLOWDOWN: u32 = 400;
/// The shortest and the longest wait for kernels that may be waiting for the launch in hand.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

impl State {
    /// Waits for the running kernels, unless they seem to wait for this thread: they are still there
    /// when patched kernels would long have ended. Patching is then frozen.
    pub(super) fn settles(&mut self, context: Context, stream: Handle) -> bool {
        if launch::capturing() || streams::is_idle(context) {
            return true;
        }
        let settings = &self.session.settings;
        let patience = if patching::is_frozen() {
            PATIENCE.0
        } else if streams::others_were_busy(context, stream)
            && settings.filter == Default::default()
        {
            // Without a filter, the timing run has seen all that can be running.
            let timed = settings.expected_kernel_time.unwrap_or_default();
            Duration::from_nanos(timed.0).saturating_mul(SLOWDOWN)
        } else {
            PATIENCE.1
        };
        streams::settles(context, patience.clamp(PATIENCE.0, PATIENCE.1)) || {
            self.freeze(
                context,
                "a running kernel seems to wait for a later one, whose patching would wait for it",
            );
            false
        }
    }

    fn freeze(&mut self, context: Context, reason: &str) {
        let message = format!(
            "Kernels that had not run yet were left uncounted, because {reason}. Their executions \
             are estimated from the samples."
        );
        self.session
            .warn(Warning::new("gpu-counting-stopped", message));
        self.attempt(context, |this, context| {
            patching::freeze()?;
            this.counted(context).patches.spare_launch()
        });
    }

    /// Whether the launch patches a kernel, or may need its functions to itself.
    pub(super) fn must_be_alone(&mut self, launch: &LaunchCall) -> bool {
        let counted = self.counted(launch.context);
        let has_clusters = launch.kernels.iter().any(|it| it.cluster != [0; 3]);
        counted.metrics.is_some()
            && (has_clusters || !counted.patches.new_among(&launch.kernels).is_empty())
    }

    /// Sees to it that the patching of this launch does no harm, or that there is none.
    pub(super) fn make_safe(&mut self, launch: &LaunchCall) -> Clusters {
        let context = launch.context;
        let patches = &self.counted(context).patches;
        let new = patches.new_among(&launch.kernels);
        if let Some(held) = new.iter().find(|it| patches.is_pinned(it)) {
            let name = filter::demangled(&held.kernel.symbol);
            let reason = format!(
                "the GPU launches {name} by itself too, and would not survive its patching"
            );
            self.freeze(context, &reason);
        } else if !new.is_empty() {
            self.settles(context, launch.stream);
        }
        let clusters = self.clusters(context, &launch.kernels);
        if clusters.require(true).is_err() {
            self.freeze(
                context,
                "CUPTI would launch a graph's kernel without its clusters",
            );
        }
        clusters
    }

    pub(super) fn clusters(&mut self, context: Context, kernels: &[KernelLaunch]) -> Clusters {
        Clusters::of(kernels).unwrap_or_else(|launch| {
            let name = filter::demangled(&launch.kernel.symbol);
            let reason =
                format!("a graph gives {name} two shapes of cluster, which CUPTI would drop");
            self.freeze(context, &reason);
            Clusters::default()
        })
    }
}
