//! What a GPU recording shows to be missing.

use std::collections::BTreeSet;

use crate::warning::Warning;

pub(crate) enum GpuRunWarning {
    /// This many processes ended without saying that they had written everything.
    TailLost(usize),
    /// This share of the kernels' time has no samples.
    Unsampled(f64),
    /// Kernels ran for many periods, and CUPTI gave neither a sample nor an error.
    Silent,
    /// The same holds for the kernels of these names, while others have samples.
    SilentKernels(BTreeSet<String>),
    NominalClock(f64),
    NothingSelected,
}

impl From<GpuRunWarning> for Warning {
    fn from(warning: GpuRunWarning) -> Self {
        match warning {
            GpuRunWarning::TailLost(processes) => Warning::new(
                "gpu-tail-lost",
                format!(
                    "The last launches of {processes} process(es) are missing: it was killed, \
                     called exec, ended while kernels were running, or found the disk full. Let \
                     the program wait for its kernels and exit."
                ),
            ),
            GpuRunWarning::Unsampled(share) => Warning::new(
                "gpu-partly-sampled",
                format!(
                    "{:.0}% of the kernels' time has no samples, because the sampler overflowed, \
                     failed or was taken, or cannot see into a conditional graph. A kernel's costs \
                     are scaled up from its other launches, if any were sampled.",
                    share * 100.0
                ),
            ),
            GpuRunWarning::Silent => Warning::new(
                "gpu-no-samples",
                "Kernels ran, but CUPTI gave no samples of them, so they have durations and no \
                 costs. CUPTI may be too old for the driver: set CYCLEMAP_CUPTI to one of the \
                 CUDA version that nvidia-smi shows.",
            ),
            GpuRunWarning::SilentKernels(names) => Warning::new(
                "gpu-no-samples",
                format!(
                    "CUPTI gave no samples of {} kernel(s), such as {:.80}, so they have durations \
                     and no costs. It passes over a CUDA graph that first ran while another \
                     process had the sampler. Profile again, with the GPU to this process alone.",
                    names.len(),
                    names.first().map_or("", String::as_str)
                ),
            ),
            GpuRunWarning::NominalClock(gigahertz) => Warning::new(
                "gpu-clock-nominal",
                format!(
                    "The SM clock could not be read, so the nominal {gigahertz:.2} GHz is used. \
                     Cycles hold, but ns by instruction are too low if the GPU ran slower. Check \
                     that nvidia-smi works here: it uses the same library, libnvidia-ml.so.1."
                ),
            ),
            GpuRunWarning::NothingSelected => Warning::new(
                "no-launch-selected",
                "The program launched kernels, but none was observed. Check --kernels, --nvtx, \
                 --launch-skip and --delay, and where the program calls cudaProfilerStart.",
            ),
        }
    }
}
