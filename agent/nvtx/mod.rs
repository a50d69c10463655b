//! The NVTX ranges that are open.
//!
//! The agent is NVTX's tool itself and leaves CUPTI out, because ranges often begin before CUDA
//! is initialised, and a program that never uses CUDA should not pay for loading CUPTI.

mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::process::lock;
use crate::session::Session;

/// The names of nested ranges, outermost first.
pub type Stack = Arc<[Arc<str>]>;

/// Ranges beyond these are left out of a stack, so that ranges that never end cost no time.
const MAX_SHOWN: usize = 16;

struct Range {
    name: Arc<str>,
    domain: usize,
    /// Whether it is the one that the filter names.
    wanted: bool,
}

thread_local! {
    static PUSHED: RefCell<Vec<Range>> = const { RefCell::new(Vec::new()) };
}

/// The ranges that belong to no thread, by their numbers.
static STARTED: Mutex<BTreeMap<u64, Range>> = Mutex::new(BTreeMap::new());
static WANTED_OPEN: AtomicUsize = AtomicUsize::new(0);

/// Any thread's range counts, since frameworks launch a step's kernels from several threads.
pub fn wanted_range_is_open() -> bool {
    WANTED_OPEN.load(Ordering::Relaxed) > 0
}

/// The process's ranges, and inside them this thread's.
pub fn stack() -> Stack {
    let name = |range: &Range| range.name.clone();
    let mut names: Vec<_> = lock(&STARTED).values().take(MAX_SHOWN).map(name).collect();
    let _ =
        PUSHED.try_with(|pushed| names.extend(pushed.borrow().iter().take(MAX_SHOWN).map(name)));
    if names.is_empty() {
        Stack::default()
    } else {
        names.into()
    }
}

impl Range {
    fn open(domain: usize, name: Arc<str>) -> Range {
        let filter = Session::get().and_then(|session| session.settings.filter.nvtx.as_deref());
        let wanted = filter == Some(&name);
        WANTED_OPEN.fetch_add(wanted.into(), Ordering::Relaxed);
        Range {
            name,
            domain,
            wanted,
        }
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        WANTED_OPEN.fetch_sub(self.wanted.into(), Ordering::Relaxed);
    }
}

/// Returns the depth of the new range.
fn push(domain: usize, name: Arc<str>) -> Option<usize> {
    let push = |pushed: &RefCell<Vec<Range>>| {
        let mut pushed = pushed.borrow_mut();
        pushed.push(Range::open(domain, name));
        pushed.len() - 1
    };
    PUSHED.try_with(push).ok()
}

/// Returns the depth of the range that ended.
fn pop(domain: usize) -> Option<usize> {
    let pop = |pushed: &RefCell<Vec<Range>>| {
        let mut pushed = pushed.borrow_mut();
        let depth = pushed.iter().rposition(|range| range.domain == domain)?;
        pushed.remove(depth);
        Some(depth)
    };
    PUSHED.try_with(pop).ok()?
}

fn start(name: Arc<str>) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    lock(&STARTED).insert(number, Range::open(0, name));
    number
}

fn end(number: u64) {
    lock(&STARTED).remove(&number);
}
