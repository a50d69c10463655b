//! The functions that NVTX calls, and their places in its tables (`nvtxTypes.h`).

use std::collections::BTreeSet;
use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use crate::cupti;
use crate::process::{lock, shielded};

const NVTX_ETID_CALLBACKS: u32 = 1;
const NVTX_CB_MODULE_CORE: u32 = 1;
const NVTX_CB_MODULE_CORE2: u32 = 5;
const NVTX_MESSAGE_TYPE_ASCII: u32 = 1;
const NVTX_MESSAGE_TYPE_UNICODE: u32 = 2;
const NVTX_MESSAGE_TYPE_REGISTERED: u32 = 3;

/// `NvtxExportTableCallbacks`
#[repr(C)]
pub struct Callbacks {
    size: usize,
    function_table: unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> i32,
}

/// `nvtxEventAttributes_t`
#[repr(C)]
struct Attributes {
    version_category_colour_and_payload: [u64; 4],
    message_type: u32,
    message: usize,
}

/// Called by each copy of NVTX in the process, since `NVTX_INJECTION64_PATH` names this library.
///
/// # Safety
///
/// `export_table` is NVTX's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> i32 {
    let core: [(u32, *const ()); 8] = [
        (4, range_start::<*const Attributes> as _),
        (5, range_start::<*const c_char> as _),
        (6, range_start::<*const libc::wchar_t> as _),
        (7, range_end as _),
        (8, range_push::<*const Attributes> as _),
        (9, range_push::<*const c_char> as _),
        (10, range_push::<*const libc::wchar_t> as _),
        (11, range_pop as _),
    ];
    let domains: [(u32, *const ()); 8] = [
        (2, domain_range_start as _),
        (3, domain_range_end as _),
        (4, domain_range_push::<*const Attributes> as _),
        (5, domain_range_pop as _),
        (10, register_string::<*const c_char> as _),
        (11, register_string::<*const libc::wchar_t> as _),
        (12, handle::<*const c_char> as _),
        (13, handle::<*const libc::wchar_t> as _),
    ];
    // SAFETY: each table has `size` slots, and each function the signature that its slot needs.
    unsafe {
        let Some(callbacks) = export_table(NVTX_ETID_CALLBACKS).as_ref() else {
            return 0;
        };
        for (module, functions) in [(NVTX_CB_MODULE_CORE, core), (NVTX_CB_MODULE_CORE2, domains)] {
            let (mut table, mut size) = (std::ptr::null(), 0);
            (callbacks.function_table)(module, &mut table, &mut size);
            for (slot, function) in functions.into_iter().filter(|&(slot, _)| slot < size) {
                **table.add(slot as usize) = function as usize;
            }
        }
    }
    1
}

/// One of the forms in which NVTX passes a name. It is null, or valid during the call.
trait Message: Copy {
    fn name(self) -> Arc<str>;
}

impl Message for *const c_char {
    fn name(self) -> Arc<str> {
        // SAFETY: NVTX's strings end with a NUL.
        unsafe { cupti::text(self) }.into()
    }
}

impl Message for *const libc::wchar_t {
    fn name(self) -> Arc<str> {
        if self.is_null() {
            return Arc::default();
        }
        // SAFETY: NVTX's strings end with a NUL.
        let units = unsafe { std::slice::from_raw_parts(self, libc::wcslen(self)) };
        let letter = |&unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        units.iter().map(letter).collect::<String>().into()
    }
}

impl Message for *const Attributes {
    fn name(self) -> Arc<str> {
        // SAFETY: the attributes are valid during the call.
        let Some(attributes) = (unsafe { self.as_ref() }) else {
            return Arc::default();
        };
        match attributes.message_type {
            NVTX_MESSAGE_TYPE_ASCII | NVTX_MESSAGE_TYPE_REGISTERED => {
                (attributes.message as *const c_char).name()
            }
            NVTX_MESSAGE_TYPE_UNICODE => (attributes.message as *const libc::wchar_t).name(),
            _ => Arc::default(),
        }
    }
}

/// The handle of a domain or a registered string: the address of a lasting copy of its name.
extern "C" fn handle<M: Message>(message: M) -> usize {
    static NAMES: Mutex<BTreeSet<Box<str>>> = Mutex::new(BTreeSet::new());
    let intern = || {
        let name: Box<str> = format!("{}\0", message.name()).into();
        let mut names = lock(&NAMES);
        names.insert(name.clone());
        names.get(&name).map(|name| name.as_ptr() as usize)
    };
    shielded(intern).flatten().unwrap_or(0)
}

fn depth(change: impl FnOnce() -> Option<usize>) -> i32 {
    shielded(change).flatten().map_or(-1, |depth| depth as i32)
}

extern "C" fn range_start<M: Message>(message: M) -> u64 {
    shielded(|| super::start(message.name())).unwrap_or(0)
}

extern "C" fn range_end(number: u64) {
    shielded(|| super::end(number));
}

extern "C" fn range_push<M: Message>(message: M) -> i32 {
    domain_range_push(0, message)
}

extern "C" fn range_pop() -> i32 {
    domain_range_pop(0)
}

extern "C" fn domain_range_start(_domain: usize, attributes: *const Attributes) -> u64 {
    range_start(attributes)
}

extern "C" fn domain_range_end(_domain: usize, number: u64) {
    range_end(number);
}

extern "C" fn domain_range_push<M: Message>(domain: usize, message: M) -> i32 {
    depth(|| super::push(domain, message.name()))
}

extern "C" fn domain_range_pop(domain: usize) -> i32 {
    depth(|| super::pop(domain))
}

extern "C" fn register_string<M: Message>(_domain: usize, message: M) -> usize {
    handle(message)
}
