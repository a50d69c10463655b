//! As much of the CUDA driver's API as it takes to run a kernel from PTX.

use std::ffi::{CString, c_char};
use std::ptr;

use anyhow::{Context as _, Result};

use crate::collect::cupti_host::start_driver;
use crate::common::cupti::driver::{self, Context};
use crate::common::cupti::{self, Error, bindings, text};

bindings! {
    library DRIVER, headers ["cuda.h"];
    constants { CU_JIT_GENERATE_LINE_INFO: u32 = 13; }
    functions {
        cuDriverGetVersion(version: *mut u32);
        cuGetErrorName(error: u32, name: *mut *const c_char);
        cuDeviceGetCount(count: *mut u32);
        cuDevicePrimaryCtxRetain(context: *mut usize, device: u32);
        cuCtxSetCurrent(context: usize);
        cuMemAlloc_v2(address: *mut u64, bytes: usize);
        cuMemcpyHtoD_v2(to: u64, from: *const u64, bytes: usize);
        cuMemcpyDtoH_v2(to: *mut u64, from: u64, bytes: usize);
        cuModuleLoadDataEx(
            module: *mut usize, image: *const c_char, count: u32, options: *const u32,
            values: *const usize,
        );
    }
}

const WARP_THREADS: u32 = 32;

/// The newest CUDA that the driver runs, as 1000 × major + 10 × minor.
pub fn version() -> Result<u32, Error> {
    let mut version = 0;
    // SAFETY: the pointer is valid for the call.
    unsafe { cuDriverGetVersion(&mut version) }.map(|()| version)
}

/// Such as `CUDA_ERROR_NO_DEVICE`.
pub(crate) fn error_name(status: u32) -> String {
    let mut name = ptr::null();
    // SAFETY: the pointer is valid for the call, and gets a static string.
    let name = unsafe { cuGetErrorName(status, &mut name).map(|()| text(name).into_owned()) };
    name.unwrap_or_else(|_| format!("error {status}"))
}

/// Initialises the driver, and gives the GPUs' ordinals. Without a GPU that fails.
pub(crate) fn devices() -> Result<std::ops::Range<u32>, Error> {
    start_driver()?;
    let mut count = 0;
    // SAFETY: the pointer is valid for the call.
    unsafe { cuDeviceGetCount(&mut count) }.map(|()| 0..count)
}

#[derive(Clone, Copy)]
pub(crate) struct DevicePointer(pub u64);

#[derive(Clone, Copy)]
pub(crate) struct Module(usize);

impl Context {
    /// Makes the device's primary context current. It lasts, with all that is made in it, until
    /// the process ends.
    pub(crate) fn primary(device: u32) -> Result<Context, Error> {
        let mut handle = 0;
        // SAFETY: the pointer is valid for the call, and gets a context.
        unsafe {
            cuDevicePrimaryCtxRetain(&mut handle, device)?;
            cuCtxSetCurrent(handle)?;
        }
        Ok(Context { handle, device })
    }

    pub(crate) fn allocate(&self, words: usize) -> Result<DevicePointer, Error> {
        let mut address = 0;
        // SAFETY: the pointer is valid for the call.
        unsafe { cuMemAlloc_v2(&mut address, words * size_of::<u64>()) }?;
        Ok(DevicePointer(address))
    }

    pub(crate) fn write(&self, to: DevicePointer, words: &[u64]) -> Result<(), Error> {
        // SAFETY: the words have that size, and the driver checks the device's side.
        unsafe { cuMemcpyHtoD_v2(to.0, words.as_ptr(), size_of_val(words)) }
    }

    pub(crate) fn read(&self, from: DevicePointer) -> Result<u64, Error> {
        let mut word = 0;
        // SAFETY: the word has that size, and the driver checks the device's side.
        unsafe { cuMemcpyDtoH_v2(&mut word, from.0, size_of::<u64>()) }.map(|()| word)
    }

    /// Has the driver compile PTX, and keep its source lines.
    pub(crate) fn load(&self, ptx: &str) -> Result<Module> {
        let (ptx, mut module) = (CString::new(ptx)?, 0);
        // SAFETY: the text ends with a NUL, and there is one option with one value.
        unsafe { cuModuleLoadDataEx(&mut module, ptx.as_ptr(), 1, &CU_JIT_GENERATE_LINE_INFO, &1) }
            .context("the driver cannot compile PTX; is libnvidia-ptxjitcompiler installed?")?;
        Ok(Module(module))
    }

    /// Runs blocks of one warp to their end. `arguments` are all of the kernel's, of 64 bits each.
    pub(crate) fn launch(
        &self,
        module: Module,
        kernel: &str,
        blocks: u32,
        arguments: &[u64],
    ) -> Result<()> {
        let (kernel, mut function) = (CString::new(kernel)?, 0);
        let arguments: Vec<_> = arguments.iter().map(ptr::from_ref).collect();
        // SAFETY: the name ends with a NUL, and each pointer leads to one of the arguments.
        unsafe {
            driver::cuModuleGetFunction(&mut function, module.0, kernel.as_ptr())?;
            driver::launch((function, 0), [blocks, WARP_THREADS], arguments.as_ptr())?;
            Ok(driver::cuCtxSynchronize()?)
        }
    }
}
