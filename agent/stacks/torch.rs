//! The PyTorch operators that a thread is in, from an observer like those of PyTorch's own profiler.
//!
//! The autograd engine runs a node on a thread of its own, with nothing of the forward pass on its
//! stack. But each node has a sequence number, so the stack is kept of the operator during which
//! that number was given out.

mod library;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use rustc_hash::FxHashSet;

use super::python::Lines;
use super::schedule::Autograd;
use super::tree::{self, Step};
use super::{LAUNCHES, python};
use crate::process::{self, lock};
use crate::recent::Recent;
use crate::session::Session;
use crate::warning::Warning;
use library::{Library, Record};

/// The engine's range around a node, and around the sums of the gradients that it gives.
const EVALUATING: &str = "autograd::engine::evaluate_function: ";
/// After so many operators on one thread without a launch, they are no longer followed.
const MOST_IDLE: u32 = 500_000;
const MOST_REACH: u64 = 50_000;
const MOST_NAMES: usize = 10_000;

type Path = Arc<[Step]>;

static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
/// The observer's handle, or 0 while there is none, and the launches before it was added.
static OBSERVER: AtomicU64 = AtomicU64::new(0);
static OBSERVED_FROM: AtomicU64 = AtomicU64::new(0);
static REACH: AtomicU64 = AtomicU64::new(0);
static PASSES: AtomicU64 = AtomicU64::new(0);
/// Whether a node has run since the last was made.
static WENT_BACKWARD: AtomicBool = AtomicBool::new(false);
static FORWARD: LazyLock<Mutex<Forward>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Forward {
    /// By PyTorch's thread and sequence number: the stack, and the launches before it.
    nodes: Recent<(u64, u64), (Path, u64), { 1 << 15 }>,
    /// The Python thread that made the last node, and its lines when it waited for the engine.
    thread: Option<u64>,
    caller: Option<Path>,
}

struct Open {
    record: Record,
    name: Arc<str>,
    /// The sequence number that was next when it began.
    first_node: u64,
    backward: Option<Backward>,
}

struct Backward {
    /// Its forward thread and sequence number. A node that adds up a leaf's gradient has none.
    node: Option<(u64, u64)>,
    /// How many Python lines the thread was in already.
    lines_outside: usize,
}

#[derive(Default)]
struct Thread {
    open: Vec<Open>,
    names: FxHashSet<Arc<str>>,
    /// The observer that it was last seen by, and the sequence number that was next after that.
    seen: (u64, u64),
    /// The launches at its last operator, and its operators since they changed.
    idle: (u64, u32),
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

/// Finds PyTorch, if it has been loaded by now.
pub fn look() {
    if LIBRARY.get().is_none()
        && let Some(found) = Library::find()
    {
        if let (Err(reason), Some(session)) = (&found, Session::get()) {
            let message = format!(
                "PyTorch's operators are not named, and backward kernels have no line, because \
                 this version is not one that cyclemap knows: {reason}."
            );
            session.warn(Warning::new("gpu-operators-unknown", message));
        }
        LIBRARY.get_or_init(|| found.ok());
    }
}

fn library() -> Option<&'static Library> {
    LIBRARY.get()?.as_ref()
}

pub fn autograd() -> Option<Autograd> {
    library().map(|_| Autograd {
        reach: REACH.load(Relaxed).min(MOST_REACH),
        passes: PASSES.load(Relaxed),
    })
}

/// Without an observer, PyTorch runs as fast as ever. One thread at a time may add it.
pub fn switch(on: bool) {
    let Some(library) = library().filter(|_| on != (OBSERVER.load(Relaxed) != 0)) else {
        return;
    };
    if on {
        WENT_BACKWARD.store(false, Relaxed);
        OBSERVED_FROM.store(LAUNCHES.load(Relaxed), Relaxed);
        OBSERVER.store(library.observe(began, ended), Relaxed);
    } else if let handle @ 1.. = OBSERVER.swap(0, Relaxed) {
        library.forget(handle);
    }
}

/// The stack of this thread's lines and operators. `None` if a part may have been missed, as may be
/// unless it `was_due` to be seen. If a forward operator was missed even so, later lead-ins are longer.
pub fn stack(lines: &Lines, was_due: bool) -> Option<Option<u32>> {
    let path = THREAD.try_with(|thread| {
        let thread = thread.borrow();
        (!thread.open.is_empty()).then(|| thread.path(lines, was_due))
    });
    let Ok(Some(path)) = path else {
        return was_due.then(|| lines.number());
    };
    let path = path.filter(|it| was_due || matches!(it[0], Step::Line(..)))?;
    tree::number(None, &path).map(Some)
}

fn with_thread(work: impl FnOnce(&mut Thread, &Library)) {
    let work =
        || THREAD.try_with(|it| library().map(|library| work(&mut it.borrow_mut(), library)));
    if process::shielded(work).is_none() {
        // As in the child of a `fork`.
        switch(false);
    }
}

/// Returns a null `unique_ptr`.
extern "C" fn began(context: &mut usize, record: Record) -> &mut usize {
    with_thread(|thread, library| thread.begin(record, library));
    *context = 0;
    context
}

extern "C" fn ended(record: Record, _context: usize) {
    with_thread(|thread, library| thread.end(record, library));
}

impl Thread {
    fn begin(&mut self, record: Record, library: &Library) {
        let (observer, first_node) = (OBSERVER.load(Relaxed), library.next_node());
        let (last_observer, unclaimed) = std::mem::replace(&mut self.seen, (observer, first_node));
        if self.open.is_empty() && last_observer == observer {
            // A function in C++ makes its node outside any operator, just before its first.
            self.claim(unclaimed..first_node, library);
        }
        let (text, node) = (library.name(record), library.node(record));
        let evaluated = text.strip_prefix(EVALUATING);
        let mut backward = None;
        if let Some(node) = node
            && let Some(around) = self.open.last_mut().and_then(|it| it.backward.as_mut())
        {
            around.node = node;
            return;
        } else if evaluated.is_some() || node.is_some() {
            WENT_BACKWARD.store(true, Relaxed);
            backward = Some(Backward {
                node: node.flatten(),
                lines_outside: python::lines().map_or(0, |it| it.steps.len()),
            });
        }
        let name = self.name(evaluated.unwrap_or(&text));
        self.open.push(Open {
            record,
            name,
            first_node,
            backward,
        });
        let launches = LAUNCHES.load(Relaxed);
        self.idle = (
            launches,
            1 + self.idle.1 * u32::from(self.idle.0 == launches),
        );
        if self.idle.1 > MOST_IDLE {
            self.idle.1 = 0;
            super::rest();
        }
    }

    fn end(&mut self, record: Record, library: &Library) {
        if let Some(depth) = self.open.iter().rposition(|it| it.record == record) {
            self.open.truncate(depth + 1);
            self.seen.1 = library.next_node();
            self.claim(self.open[depth].first_node..self.seen.1, library);
            self.open.pop();
        }
    }

    fn name(&mut self, text: &str) -> Arc<str> {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(text);
            (self.names).extend((self.names.len() < MOST_NAMES).then(|| name.clone()));
            name
        })
    }

    /// Gives the present stack to those of these nodes that no inner operator has made.
    fn claim(&self, numbers: std::ops::Range<u64>, library: &Library) -> Option<()> {
        (!numbers.is_empty()).then_some(())?;
        let nodes = numbers
            .take(MOST_REACH as usize)
            .map(|it| (library.thread(), it));
        let new = Vec::from_iter(nodes.filter(|&it| lock(&FORWARD).nodes.get(it).is_none()));
        (!new.is_empty()).then_some(())?;
        let made = (
            Path::from(self.path(&*python::lines()?, false)?),
            LAUNCHES.load(Relaxed),
        );
        let mut forward = lock(&FORWARD);
        for node in new {
            forward.nodes.insert(node, made.clone());
        }
        if self.open.iter().all(|it| it.backward.is_none()) {
            (forward.thread, forward.caller) = (python::this_thread(), None);
            PASSES.fetch_add(WENT_BACKWARD.swap(false, Relaxed).into(), Relaxed);
        }
        Some(())
    }

    fn path(&self, lines: &Lines, was_due: bool) -> Option<Vec<Step>> {
        let mut lines = lines.steps.clone();
        let (mut path, mut inside) = (Vec::new(), &self.open[..]);
        let nodes = self.open.iter().map(|it| it.backward.as_ref()).enumerate();
        if let Some((depth, backward)) = nodes.rev().find_map(|it| Some((it.0, it.1?))) {
            path.extend(lines.drain(..backward.lines_outside.min(lines.len())));
            match backward.node {
                Some(node) => path = forward_of(node, was_due)?.to_vec(),
                None if path.is_empty() && python::is_here() => path = caller()?.to_vec(),
                None => {}
            }
            path.push(Step::Backward(self.open[depth].name.clone()));
            inside = &self.open[depth + 1..];
        }
        path.append(&mut lines);
        path.extend(inside.iter().map(|it| Step::Operator(it.name.clone())));
        Some(path)
    }
}

fn forward_of(node: (u64, u64), was_due: bool) -> Option<Path> {
    let (found, now) = (lock(&FORWARD).nodes.get(node), LAUNCHES.load(Relaxed));
    let reach = match &found {
        Some((_, then)) => now.saturating_sub(*then),
        None => 2 * now.saturating_sub(OBSERVED_FROM.load(Relaxed)) * u64::from(was_due),
    };
    REACH.fetch_max(reach, Relaxed);
    found.map(|it| it.0)
}

/// The lines that called the engine.
fn caller() -> Option<Path> {
    let mut forward = lock(&FORWARD);
    if forward.caller.is_none() {
        forward.caller = python::lines_of(forward.thread?).map(Path::from);
    }
    forward.caller.clone()
}
