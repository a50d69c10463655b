//! The kernels behind the handles that a program launches.

use std::ffi::c_char;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::calls::KernelRequest;
use super::cubins::{self, Cubin};
use super::filter::name_matches;
use super::symbols::Role;
use crate::cupti::{self, bindings};
use crate::driver::{self, Handle};
use crate::process::lock;
use crate::recording::gpu::{Geometry, Resources};

bindings! {
    library DRIVER, headers ["cuda.h"];
    constants {
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: u32 = 1;
        CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: u32 = 3;
        CU_FUNC_ATTRIBUTE_NUM_REGS: u32 = 4;
    }
    functions {
        cuFuncGetModule(module: *mut Handle, function: Handle);
        cuFuncGetName(name: *mut *const c_char, function: Handle);
        cuKernelGetFunction(function: *mut Handle, kernel: Handle);
        cuKernelGetName(name: *mut *const c_char, kernel: Handle);
    }
}

pub struct Kernel {
    /// The mangled name.
    pub symbol: String,
    /// Whether the filter on names lets it through.
    pub matches: bool,
    /// A `CUfunction` or a `CUkernel`.
    handle: Handle,
    code: OnceLock<Code>,
}

/// Kernels are compared by their address, which is quick.
impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// What is known of a kernel once it is loaded, which may be only by its first launch.
struct Code {
    /// The `CUfunction`.
    function: Handle,
    cubin: Option<Arc<Cubin>>,
    resources: Option<Resources>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KernelLaunch {
    pub kernel: Arc<Kernel>,
    pub geometry: Geometry,
    pub dynamic_shared_bytes: u32,
    /// The shape that a graph's node gives to its clusters, or zeros.
    pub cluster: [u32; 3],
}

impl KernelLaunch {
    /// Known once the kernel has been inspected.
    pub fn resources(&self) -> Option<Resources> {
        let mut resources = self.kernel.code.get()?.resources?;
        resources.shared_bytes_per_block += self.dynamic_shared_bytes;
        Some(resources)
    }
}

impl Kernel {
    fn new(symbol: String, handle: Handle) -> Arc<Self> {
        let (matches, code) = (name_matches(&symbol), OnceLock::new());
        Arc::new(Kernel {
            symbol,
            matches,
            handle,
            code,
        })
    }

    /// A kernel of which only the name is known.
    pub fn named(symbol: &str) -> Arc<Self> {
        Kernel::new(symbol.to_owned(), 0)
    }

    pub fn cubin(&self) -> Option<Arc<Cubin>> {
        match self.code.get() {
            Some(code) => code.cubin.clone(),
            None => cubins::defining(&self.symbol, None),
        }
    }

    /// The same for every handle of one kernel.
    pub fn identity(&self) -> u64 {
        let crc = self.cubin().map(|cubin| cubin.crc);
        BuildHasherDefault::<DefaultHasher>::new().hash_one((crc, &self.symbol))
    }

    pub fn role(&self) -> Role {
        let role = self.cubin().and_then(|cubin| cubin.role(&self.symbol));
        role.unwrap_or_default()
    }

    /// Its `CUfunction`, once it is loaded.
    pub fn function(&self) -> Handle {
        self.code.get().map_or(self.handle, |code| code.function)
    }

    /// Asks the driver about the kernel, once. Its context must be current.
    pub fn inspect(&self) {
        self.code.get_or_init(|| {
            let (mut function, mut module) = (self.handle, 0);
            // SAFETY: the pointers are valid for the calls, and the driver checks the handle's kind.
            let module = unsafe {
                cuFuncGetModule(&mut module, function).or_else(|_| {
                    cuKernelGetFunction(&mut function, self.handle)?;
                    cuFuncGetModule(&mut module, function)
                })
            }
            .map(|()| module);
            let cubin = cubins::defining(&self.symbol, module.ok());
            if let Some(cubin) = cubin.as_ref().filter(|_| self.matches) {
                cubin.note_wanted_kernel(&self.symbol);
            }
            Code {
                function,
                cubin,
                resources: module.and_then(|_| resources(function)).ok(),
            }
        });
    }
}

fn resources(function: Handle) -> Result<Resources, cupti::Error> {
    let get = |attribute| driver::function_attribute(function, attribute);
    Ok(Resources {
        registers_per_thread: get(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
        shared_bytes_per_block: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        local_bytes_per_thread: get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
    })
}

#[derive(Default)]
pub struct Kernels {
    by_handle: Mutex<FxHashMap<Handle, Arc<Kernel>>>,
}

impl Kernels {
    /// `symbol` is the name that CUPTI gives with the launch, or null.
    pub(super) fn launch(&self, request: &KernelRequest, symbol: *const c_char) -> KernelLaunch {
        let handle = request.function;
        let known = lock(&self.by_handle).get(&handle).cloned();
        let kernel = known.unwrap_or_else(|| {
            let kernel = Kernel::new(name(handle, symbol), handle);
            lock(&self.by_handle)
                .entry(handle)
                .or_insert(kernel)
                .clone()
        });
        KernelLaunch {
            kernel,
            geometry: request.geometry,
            dynamic_shared_bytes: request.dynamic_shared_bytes,
            cluster: [0; 3],
        }
    }

    /// Code is being unloaded, so its handles may come to mean other kernels.
    pub fn forget_handles(&self) {
        lock(&self.by_handle).clear();
    }
}

fn name(handle: Handle, mut symbol: *const c_char) -> String {
    // SAFETY: the driver checks the handle's kind, and its names live as long as the kernel.
    unsafe {
        if symbol.is_null() && handle != 0 && cuFuncGetName(&mut symbol, handle).is_err() {
            let _ = cuKernelGetName(&mut symbol, handle);
        }
        cupti::text(symbol).into_owned()
    }
}
