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

use crate::cupti::{self, Error, bindings};
use crate::driver::Handle;
use crate::process::lock;

bindings! {
    library CUPTI, headers ["cupti_pcsampling.h"];
    structs {
        CUpti_GetCubinCrcParams { size: usize, cubinSize: usize, cubin: *const u8, cubinCrc: u64 }
    }
    functions { cuptiGetCubinCrc(params: *mut CUpti_GetCubinCrcParams); }
}

pub struct Cubin {
    pub crc: u64,
    /// By the hash of a function's name: whether it is a kernel.
    functions: HashMap<u64, bool>,
    wanted: AtomicBool,
    image: Mutex<Option<Vec<u8>>>,
}

impl Cubin {
    fn defines(&self, symbol: &str) -> bool {
        self.functions
            .contains_key(&NAMES.hash_one(symbol.as_bytes()))
    }

    pub fn has_kernel(&self, symbol: &str) -> bool {
        self.functions.get(&NAMES.hash_one(symbol.as_bytes())) == Some(&true)
    }

    /// Whether a kernel of it has been launched whose name the filter lets through.
    pub fn has_wanted_kernel(&self) -> bool {
        self.wanted.load(Ordering::Relaxed)
    }

    pub(super) fn note_wanted_kernel(&self) {
        self.wanted.store(true, Ordering::Relaxed);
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

/// Keeps a copy of a cubin, until it is known whether any of it runs.
pub fn keep(image: &[u8]) -> Result<(), Error> {
    let mut params = CUpti_GetCubinCrcParams {
        size: size_of::<CUpti_GetCubinCrcParams>(),
        cubinSize: image.len(),
        cubin: image.as_ptr(),
        cubinCrc: 0,
    };
    // SAFETY: the parameters describe the slice.
    unsafe { cuptiGetCubinCrc(&mut params) }?;
    let crc = params.cubinCrc;
    let names = function_names(image).unwrap_or_default().into_iter();
    let functions: HashMap<_, _> = names
        .map(|(name, is_kernel)| (NAMES.hash_one(name), is_kernel))
        .collect();
    let mut loaded = lock(&LOADED);
    let is_same = |known: &Arc<Cubin>| known.crc == crc && known.functions == functions;
    let cubin = match loaded.cubins.iter().position(is_same) {
        Some(index) => loaded.cubins.remove(index),
        None => Arc::new(Cubin {
            crc,
            functions,
            wanted: AtomicBool::new(false),
            image: Mutex::new(Some(image.to_vec())),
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

/// The names of the functions that a 64-bit ELF file defines, and whether each is a kernel.
fn function_names(elf: &[u8]) -> Option<Vec<(&[u8], bool)>> {
    const STO_CUDA_ENTRY: u8 = 0x10;
    const SHT_SYMTAB: usize = 2;
    const STT_FUNC: u8 = 2;
    let number = |bytes: &[u8], at: usize, size: usize| {
        let bytes = bytes.get(at..at + size)?;
        Some(
            bytes
                .iter()
                .rfold(0, |value, &byte| value << 8 | usize::from(byte)),
        )
    };
    let headers = elf.get(number(elf, 0x28, 8)?..)?.chunks_exact(64);
    let content = |header| {
        elf.get(number(header, 0x18, 8)?..)?
            .get(..number(header, 0x20, 8)?)
    };
    let table = headers
        .clone()
        .find(|header| number(header, 4, 4) == Some(SHT_SYMTAB))?;
    let strings = content(headers.clone().nth(number(table, 0x28, 4)?)?)?;
    let symbols = content(table)?.chunks_exact(24);
    let defined = symbols.filter(|symbol| symbol[4] & 15 == STT_FUNC && symbol[6..8] != [0, 0]);
    let name = |symbol| {
        strings
            .get(number(symbol, 0, 4)?..)?
            .split(|&byte| byte == 0)
            .next()
    };
    defined
        .map(|symbol| Some((name(symbol)?, symbol[5] & STO_CUDA_ENTRY != 0)))
        .collect()
}

#[test]
fn names_are_read_from_a_whole_file_and_no_damage_panics() {
    // A header, the headers of the symbols and of their names, one symbol, and its name.
    let mut elf = [0; 64 * 3 + 24].to_vec();
    elf.extend(b"\0saxpy\0");
    let symbols = [
        (64 + 4, 2),
        (64 + 0x18, 192),
        (64 + 0x20, 24),
        (64 + 0x28, 1),
    ];
    let names = [(128 + 0x18, 216), (128 + 0x20, 7)];
    let kernel = [(192, 1), (192 + 4, 2), (192 + 5, 0x10), (192 + 6, 1)];
    for (at, byte) in [&[(0x28, 64)][..], &symbols, &names, &kernel].concat() {
        elf[at] = byte;
    }
    assert_eq!(function_names(&elf), Some(vec![(&b"saxpy"[..], true)]));
    for at in 0..elf.len() {
        assert_eq!(function_names(&elf[..at]), None);
        for byte in 0..=u8::MAX {
            let mut damaged = elf.clone();
            damaged[at] = byte;
            function_names(&damaged);
        }
    }
}
