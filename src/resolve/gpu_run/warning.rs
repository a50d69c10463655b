//! What a GPU recording shows to be missing.

use std::collections::BTreeSet;

use crate::warning::Warning;

/// Each converts to its code, and displays as its message.
#[derive(Debug, strum::IntoStaticStr, thiserror::Error)]
pub(crate) enum GpuRunWarning {
    /// This many processes ended without saying that they had written everything.
    #[strum(serialize = "gpu-tail-lost")]
    #[error(
        "The last launches of {0} process(es) are missing: it was killed, called exec, ended while \
         kernels were running, or found the disk full. Let the program wait for its kernels and \
         exit."
    )]
    TailLost(usize),
    /// This share of the kernels' time has no samples.
    #[strum(serialize = "gpu-partly-sampled")]
    #[error(
"{:.0}% of the kernels' time has no samples, because the sampler overflowed, failed or was \
 taken, or cannot see into a conditional graph. A kernel's costs are scaled up from its \
 other launches, if any were sampled.",
        .0 * 100.0
)]
    Unsampled(f64),
    /// Kernels ran for many periods, and CUPTI gave neither a sample nor an error.
    #[strum(serialize = "gpu-no-samples")]
    #[error(
        "Kernels ran, but CUPTI gave no samples of them, so they have durations and no costs. \
         CUPTI may be too old for the driver: set CYCLEMAP_CUPTI to one of the CUDA version that \
         nvidia-smi shows."
    )]
    Silent,
    /// The same holds for the kernels of these names, while others have samples.
    #[strum(serialize = "gpu-no-samples")]
    #[error(
"CUPTI gave no samples of {} kernel(s), such as {:.80}, so they have durations and no \
 costs. It passes over a CUDA graph that first ran while another process had the sampler. \
 Profile again, with the GPU to this process alone.",
        .0.len(),
        .0.first().map_or("", String::as_str)
)]
    SilentKernels(BTreeSet<String>),
    #[strum(serialize = "gpu-clock-nominal")]
    #[error(
        "The SM clock could not be read, so the nominal {0:.2} GHz is used. Cycles hold, but ns by \
         instruction are too low if the GPU ran slower. Check that nvidia-smi works here: it uses \
         the same library, libnvidia-ml.so.1."
    )]
    NominalClock(f64),
    #[strum(serialize = "no-launch-selected")]
    #[error(
        "The program launched kernels, but none was observed. Check --kernels, --nvtx, \
         --launch-skip and --delay, and where the program calls cudaProfilerStart."
    )]
    NothingSelected,
}

impl From<GpuRunWarning> for Warning {
    fn from(warning: GpuRunWarning) -> Self {
        Warning::new((&warning).into(), warning.to_string())
    }
}
