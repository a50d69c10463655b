//! A failed call, and what the user can do about it.

use std::ffi::c_char;

use super::{CUPTI, text};
use crate::common::warning::Warning;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub function: &'static str,
    /// What it returned, or `None` if the library or the function is absent.
    pub status: Option<u32>,
    pub(super) from_cupti: bool,
}

impl Error {
    /// The warning for a failure whose `effect` is a sentence such as "There are no samples".
    pub fn warning(&self, effect: &str) -> Warning {
        let (code, advice) = self.diagnosis();
        Warning::new(code, format!("{effect}, because {self}. {advice}"))
    }

    /// A warning's code and advice, by the values of `CUptiResult`.
    fn diagnosis(&self) -> (&'static str, &'static str) {
        match self.status.filter(|_| self.from_cupti) {
            Some(35 | 40) => (
                "gpu-counters-denied",
                "The driver keeps the GPU's counters for administrators (ERR_NVGPUCTRPERM). Run as \
                 root, give the container --cap-add=SYS_ADMIN, or load the nvidia module with \
                 NVreg_RestrictProfilingToAdminUsers=0.",
            ),
            Some(9 | 26) => (
                "gpu-counters-busy",
                "Another tool may hold the GPU's counters. Stop it first; for DCGM, run \
                 `dcgmi profile --pause`.",
            ),
            Some(39) => (
                "cupti-in-use",
                "A process can have only one CUDA profiler. Run without the other one, such as \
                 nsys, ncu or torch.profiler.",
            ),
            Some(14 | 15) => (
                "cupti-mismatch",
                "This CUPTI may be newer than the driver. Set CYCLEMAP_CUPTI to one of the CUDA \
                 version that nvidia-smi shows, or update the driver.",
            ),
            Some(27 | 33 | 41..=45) => (
                "gpu-unsupported",
                "This GPU, or the way it is shared (MIG, vGPU, WSL, confidential computing), does \
                 not offer it. `cyclemap doctor` tells what works here.",
            ),
            Some(8) => (
                "gpu-out-of-memory",
                "Profiling needs device memory of its own. Leave 1 GB free and try again.",
            ),
            _ => ("cupti-failed", "`cyclemap doctor` tells what works here."),
        }
    }

    fn status_name(&self) -> Option<String> {
        type Function = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
        let status = self.status.filter(|_| self.from_cupti)?;
        let function = CUPTI.symbol("cuptiGetResultString")?;
        let mut name = std::ptr::null();
        // SAFETY: that is the function's signature, and it gives a static string.
        unsafe {
            let found = std::mem::transmute::<usize, Function>(function)(status, &mut name) == 0;
            found.then(|| text(name).into_owned())
        }
    }
}

impl std::error::Error for Error {}

impl std::fmt::Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let function = self.function;
        match (self.status_name(), self.status) {
            (Some(name), _) => write!(out, "{function} returned {name}"),
            (None, Some(status)) => write!(out, "{function} returned error {status}"),
            (None, None) => write!(out, "the installed CUDA lacks {function}"),
        }
    }
}
