//! The Python lines that a thread is in. They are read without the GIL, which may be another's:
//! a thread's frames change only when that thread runs Python.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::tree::{self, ByIdentity, Step};
use crate::common::python::{Interpreter, Read};
use crate::cupti;
use crate::process::{self, lock};
use crate::units::Nanos;

const PAGE: u64 = 4096;
const KNOWN_PAGES: usize = 1 << 13;
/// For so long a signature stands for the same lines.
const BELIEVED: Nanos = Nanos(1_000_000_000);
const ONLY_FREE_THREADED: &CStr = c"_Py_DecRefShared";

struct Python {
    this_thread: extern "C" fn() -> u64,
    reader: Mutex<Reader>,
}

struct Reader {
    interpreter: Interpreter,
    pages: Pages,
    by_signature: FxHashMap<u64, Arc<Lines>>,
    since: Nanos,
}

#[derive(Default)]
pub struct Lines {
    /// Outermost first.
    pub steps: Vec<Step>,
    number: OnceLock<Option<u32>>,
}

impl Lines {
    pub fn number(&self) -> Option<u32> {
        *self.number.get_or_init(|| tree::number(None, &self.steps))
    }
}

static PYTHON: OnceLock<Python> = OnceLock::new();

/// Finds the process's interpreter, if it has one that can be read.
pub fn look() -> Option<()> {
    // SAFETY: the name ends with a NUL.
    let symbol = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as u64;
    let find = |name| Some(symbol(name)).filter(|&it| it != 0);
    find(ONLY_FREE_THREADED).is_none().then_some(())?;
    // SAFETY: these are the functions' signatures, and neither needs the GIL.
    let (version, this_thread) = unsafe {
        use std::mem::transmute;
        let version = transmute::<u64, extern "C" fn() -> *const c_char>(find(c"Py_GetVersion")?);
        let this_thread = find(c"PyGILState_GetThisThreadState")?;
        let this_thread = transmute::<u64, extern "C" fn() -> u64>(this_thread);
        (cupti::text(version()), this_thread)
    };
    let minor = version
        .strip_prefix("3.")?
        .split('.')
        .next()?
        .parse()
        .ok()?;
    let (runtime, code_type) = (find(c"_PyRuntime")?, find(c"PyCode_Type")?);
    let interpreter = Interpreter::new(minor, runtime, code_type, &read_safely)?;
    let reader = Mutex::new(Reader {
        interpreter,
        pages: Pages(vec![Cell::new(u64::MAX); KNOWN_PAGES]),
        by_signature: FxHashMap::default(),
        since: Nanos(0),
    });
    PYTHON.get_or_init(|| Python {
        this_thread,
        reader,
    });
    Some(())
}

pub fn is_here() -> bool {
    PYTHON.get().is_some()
}

/// An address in the interpreter's code.
pub fn code() -> Option<usize> {
    Some(PYTHON.get()?.this_thread as usize)
}

/// The address of this thread's state, if it has one.
pub fn this_thread() -> Option<u64> {
    Some((PYTHON.get()?.this_thread)()).filter(|&it| it != 0)
}

/// This thread's. `None` if they do not hold together.
pub fn lines() -> Option<Arc<Lines>> {
    let Some(thread) = this_thread() else {
        return Some(Arc::default());
    };
    let (reader, now) = (&mut *lock(&PYTHON.get()?.reader), process::now());
    if now.since(reader.since) > BELIEVED {
        reader.by_signature.clear();
        reader.since = now;
    }
    let pages = &reader.pages;
    let signature = reader.interpreter.signature(thread, |address| {
        let mut bytes = [0; 8];
        (pages.read(address, &mut bytes) == 8).then_some(u64::from_le_bytes(bytes))
    })?;
    reader.by_signature.get(&signature).cloned().or_else(|| {
        let lines = Arc::new(Lines {
            steps: steps(&mut reader.interpreter, thread, &|at, to| {
                pages.read(at, to)
            })?,
            number: OnceLock::new(),
        });
        reader.by_signature.insert(signature, lines.clone());
        Some(lines)
    })
}

/// Those of another thread, which may have ended.
pub fn lines_of(thread: u64) -> Option<Vec<Step>> {
    steps(
        &mut lock(&PYTHON.get()?.reader).interpreter,
        thread,
        &read_safely,
    )
}

/// Pages that have been readable, each in the place that its number gives.
struct Pages(Vec<Cell<u64>>);

impl Pages {
    /// What this thread's frames point to is alive, though what lies beyond its page may not be.
    /// A pointer that is none, as in a build with another layout, leads to no known page.
    #[inline(always)]
    fn read(&self, address: u64, to: &mut [u8]) -> usize {
        let page = address / PAGE;
        let known = &self.0[page as usize % KNOWN_PAGES];
        if known.get() == page && address % PAGE + to.len() as u64 <= PAGE {
            // SAFETY: as said.
            unsafe { std::ptr::copy(address as *const u8, to.as_mut_ptr(), to.len()) };
            return to.len();
        }
        let length = read_safely(address, to);
        if length > 0 {
            known.set(page);
        }
        length
    }
}

fn steps(interpreter: &mut Interpreter, thread: u64, read: Read) -> Option<Vec<Step>> {
    interpreter.refresh();
    let frames = interpreter.frames(thread, read)?.into_iter().rev();
    Some(Vec::from_iter(
        frames.map(|it| Step::Line(ByIdentity(it.code), it.line)),
    ))
}

/// The kernel reports a bad address, where a load would fault.
fn read_safely(address: u64, to: &mut [u8]) -> usize {
    let part = |start: u64, iov_len| libc::iovec {
        iov_base: start as *mut _,
        iov_len,
    };
    let first = to.len().min((PAGE - address % PAGE) as usize);
    let rest = address.wrapping_add(first as u64);
    let from = [part(address, first), part(rest, to.len() - first)];
    let to = part(to.as_mut_ptr() as u64, to.len());
    // SAFETY: only `to` is written.
    unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, from.as_ptr(), 2, 0) }.max(0) as usize
}
