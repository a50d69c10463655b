//! Contexts and devices, through the driver's API.

use std::ffi::c_char;

use crate::common::cupti::{self, Error, bindings};
use crate::common::recording::gpu::GpuDevice;

/// Any of the driver's or CUPTI's opaque pointers.
pub type Handle = usize;

bindings! {
    library DRIVER, headers ["cuda.h"];
    constants {
        CU_DEVICE_ATTRIBUTE_CLOCK_RATE: u32 = 13;
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: u32 = 39;
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: u32 = 81;
        CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: u32 = 82;
        CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: u32 = 106;
    }
    functions {
        cuCtxPushCurrent_v2(context: Handle);
        cuCtxPopCurrent_v2(context: *mut Handle);
        cuCtxSynchronize();
        cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
        cuFuncGetAttribute(value: *mut u32, attribute: u32, function: Handle);
        cuLaunchKernel(
            function: Handle, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32,
            shared: u32, stream: Handle, arguments: *const *const u64, extra: *mut usize
        );
        cuDeviceGetPCIBusId(name: *mut c_char, length: u32, device: u32);
        cuDeviceGetAttribute(value: *mut u32, attribute: u32, device: u32);
        cuDeviceGetName(name: *mut c_char, length: u32, device: u32);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    /// The `CUcontext`.
    pub handle: Handle,
    /// The ordinal of its device in this process.
    pub device: u32,
}

impl Context {
    /// Runs `work` with this context current.
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the driver checks the handle.
        let pushed = unsafe { cuCtxPushCurrent_v2(self.handle) }.is_ok();
        let result = work();
        if pushed {
            // SAFETY: the pointer is valid for the call.
            let _ = unsafe { cuCtxPopCurrent_v2(&mut 0) };
        }
        result
    }

    /// Waits for all its work. That would break a graph's capture, if one is under way.
    pub fn synchronize(self) -> Result<(), Error> {
        // SAFETY: the call has no arguments.
        self.enter(|| unsafe { cuCtxSynchronize() })
    }
}

/// Starts `blocks` blocks of `threads` threads.
///
/// # Safety
///
/// `arguments` lists a pointer to each of the kernel's arguments. Without any, it may be null.
pub unsafe fn launch(
    (function, stream): (Handle, Handle),
    [blocks, threads]: [u32; 2],
    arguments: *const *const u64,
) -> Result<(), Error> {
    let extra = std::ptr::null_mut();
    // SAFETY: the driver checks the handles, and the caller vouches for the arguments.
    unsafe {
        cuLaunchKernel(
            function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, extra,
        )
    }
}

/// A `CUfunction_attribute` of a function.
pub fn function_attribute(function: Handle, attribute: u32) -> Result<u32, Error> {
    let mut value = 0;
    // SAFETY: the pointer is valid for the call.
    unsafe { cuFuncGetAttribute(&mut value, attribute, function) }.map(|()| value)
}

/// A `CUdevice_attribute` of a device.
pub fn attribute(device: u32, attribute: u32) -> Result<u32, Error> {
    let mut value = 0;
    // SAFETY: the pointer is valid for the call.
    unsafe { cuDeviceGetAttribute(&mut value, attribute, device) }.map(|()| value)
}

/// The device's address on the bus, as a C string.
pub fn pci_bus_id(device: u32) -> Result<[c_char; 32], Error> {
    let mut name = [0; 32];
    // SAFETY: the last byte is never written.
    unsafe { cuDeviceGetPCIBusId(name.as_mut_ptr(), 31, device) }.map(|()| name)
}

pub fn name(device: u32) -> Result<String, Error> {
    let mut name = [0; 256];
    // SAFETY: the last byte is never written, so the name ends with a NUL.
    unsafe {
        cuDeviceGetName(name.as_mut_ptr(), 255, device)?;
        Ok(cupti::text(name.as_ptr()).into_owned())
    }
}

pub fn compute_capability(device: u32) -> Result<(u32, u32), Error> {
    let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok((major, minor))
}

pub fn describe(device: u32) -> Result<GpuDevice, Error> {
    let get = |which| attribute(device, which);
    Ok(GpuDevice {
        name: name(device)?,
        compute_capability: compute_capability(device)?,
        sm_count: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        clock_ghz: f64::from(get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?) / 1e6,
        max_warps_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)? / 32,
        max_blocks_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
        registers_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
        shared_bytes_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
    })
}
