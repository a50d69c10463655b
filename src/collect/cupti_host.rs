//! What CUPTI knows about chips and their metrics, asked from cyclemap's own process.

use anyhow::{Context, Result};

pub use crate::common::cupti::host::*;

use crate::common::cupti::{self, bindings};

bindings! {
    library DRIVER, headers ["cuda.h"];
    functions { cuInit(flags: u32); }
}

/// Finds and loads CUPTI, which everything else here needs, and returns its path.
pub fn load() -> Result<&'static std::path::Path> {
    Ok(cupti::load_cupti()?)
}

/// Initialises the driver. It fails where there is no driver or no GPU.
pub(crate) fn start_driver() -> Result<(), cupti::Error> {
    // SAFETY: the call has no preconditions.
    unsafe { cuInit(0) }
}

pub(crate) fn require_gpu() -> Result<()> {
    let started = start_driver().ok();
    started.context("no NVIDIA GPU can be used here; `cyclemap doctor` says why")
}

/// The chip of the first GPU that programs see here, such as `GH100`.
pub(crate) fn local_chip() -> Result<String> {
    require_gpu()?;
    load()?;
    chip_name(0)
        .map_err(|error| anyhow::anyhow!(error.warning("The GPU's chip is unknown").message))
}

/// The product name and the chip of each GPU that programs see here, by CUDA's ordinal.
pub(crate) fn local_gpus() -> Result<Vec<(String, String)>> {
    local_chip()?;
    let describe = |device| Ok((cupti::driver::name(device)?, chip_name(device)?));
    super::doctor::driver::devices()?.map(describe).collect()
}
