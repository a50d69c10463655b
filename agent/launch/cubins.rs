//! The cubins that the process has loaded, and which of them a kernel comes from.
//!
//! CUPTI names no cubin with a launch, and a name does not identify one: each configuration that
//! Triton's autotuner tries is a cubin of its own with the same kernel name. So the cubin is the
//! one loaded during the call that made the kernel's module, or else the newest that defines the name.
//!
//! Nor does a CRC identify one, since it leaves the names out: cuBLAS loads the same code under a
//! name for each cluster shape. So a function is found by both.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use super::symbols::{self, Role};
use crate::cupti::{self, Error, bindings};
use crate::driver::Handle;
use crate::process::lock;
use crate::recording::run::Pass;
use crate::session::Session;
use crate::warning::Warning;

bindings! {
    library CUPTI, headers ["cupti_pcsampling.h"];
    structs {
        CUpti_GetCubinCrcParams { size: usize, cubinSize: usize, cubin: *const u8, cubinCrc: u64 }
    }
    functions { cuptiGetCubinCrc(params: *mut CUpti_GetCubinCrcParams); }
}

pub struct Cubin {
    pub crc: u64,
    /// By the hash of a function's name.
    functions: HashMap<u64, Role>,
    wanted: AtomicBool,
    image: Mutex<Option<Vec<u8>>>,
}

impl Cubin {
    pub fn role(&self, symbol: &str) -> Option<Role> {
        self.functions
            .get(&NAMES.hash_one(symbol.as_bytes()))
            .copied()
    }

    fn defines(&self, symbol: &str) -> bool {
        self.role(symbol).is_some()
    }

    /// Whether a kernel of it has been launched whose name the filter lets through.
    pub fn has_wanted_kernel(&self) -> bool {
        self.wanted.load(Ordering::Relaxed)
    }

    /// Such a kernel runs. Nothing tells of the launches that it makes, so that gets a warning.
    pub fn note_wanted_kernel(&self, symbol: &str) {
        self.wanted.store(true, Ordering::Relaxed);
        if self.role(symbol).is_some_and(|role| role.launches) {
            let message = format!(
                "{} can launch kernels or graphs from the device. CUPTI does not report those \
                 launches, so they are missing from launch counts, durations and totals. To measure \
                 such a kernel, launch it from the host.",
                super::filter::demangled(symbol)
            );
            Session::get().inspect(|it| it.warn(Warning::new("gpu-device-launches", message)));
        }
    }

    /// The bytes, for the first caller only, who is to store them.
    pub fn take_image(&self) -> Option<Vec<u8>> {
        lock(&self.image).take()
    }
}

#[derive(Default)]
struct Loaded {
    /// Oldest first.
    cubins: Vec<Arc<Cubin>>,
    by_module: HashMap<Handle, Arc<Cubin>>,
}

static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(Mutex::default);
static NAMES: LazyLock<RandomState> = LazyLock::new(RandomState::new);

thread_local! {
    /// The CRC of the cubin that this thread has loaded within its current `cuModuleLoad`.
    static JUST_LOADED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Notes a cubin's functions. A pass that shows code keeps a copy, until it is known whether any
/// of it runs.
pub fn keep(image: &[u8], pass: Pass) -> Result<(), Error> {
    let mut params = CUpti_GetCubinCrcParams {
        size: size_of::<CUpti_GetCubinCrcParams>(),
        cubinSize: image.len(),
        cubin: image.as_ptr(),
        cubinCrc: 0,
    };
    // A trace would show the time that this takes.
    if !matches!(pass, Pass::Trace | Pass::Watch) {
        // SAFETY: the parameters describe the slice.
        unsafe { cuptiGetCubinCrc(&mut params) }?;
    }
    let crc = params.cubinCrc;
    let names = symbols::functions(image).unwrap_or_default().into_iter();
    let functions: HashMap<_, _> = names
        .map(|(name, role)| (NAMES.hash_one(name), role))
        .collect();
    let mut loaded = lock(&LOADED);
    let is_same = |known: &Arc<Cubin>| known.crc == crc && known.functions == functions;
    let cubin = match loaded.cubins.iter().position(is_same) {
        Some(index) => loaded.cubins.remove(index),
        None => Arc::new(Cubin {
            crc,
            functions,
            wanted: AtomicBool::new(false),
            image: Mutex::new(matches!(pass, Pass::Time | Pass::Count).then(|| image.to_vec())),
        }),
    };
    loaded.cubins.push(cubin);
    JUST_LOADED.set(Some(crc));
    Ok(())
}

pub(super) fn begin_module() {
    JUST_LOADED.set(None);
}

pub(super) fn end_module(module: Handle) {
    let (crc, mut loaded) = (JUST_LOADED.take(), lock(&LOADED));
    match loaded
        .cubins
        .iter()
        .rfind(|it| Some(it.crc) == crc)
        .cloned()
    {
        Some(cubin) => loaded.by_module.insert(module, cubin),
        None => loaded.by_module.remove(&module),
    };
}

/// The cubin of a function that CUPTI names. Counts carry only the low half of a CRC.
pub fn holding(crc: u64, symbol: &str) -> Option<Arc<Cubin>> {
    let loaded = lock(&LOADED);
    let mut alike = loaded
        .cubins
        .iter()
        .filter(|it| it.crc as u32 == crc as u32);
    let defining = alike.clone().rfind(|cubin| cubin.defines(symbol));
    defining.or_else(|| alike.next_back()).cloned()
}

pub fn defining(symbol: &str, module: Option<Handle>) -> Option<Arc<Cubin>> {
    let loaded = lock(&LOADED);
    let of_module = module.and_then(|module| loaded.by_module.get(&module));
    let mut candidates = of_module.into_iter().chain(loaded.cubins.iter().rev());
    candidates.find(|cubin| cubin.defines(symbol)).cloned()
}
