//! Puts Python's frames among the native ones of a sample.
//!
//! A sample is seen some milliseconds late, when the thread is elsewhere or asleep. Its frames of
//! that moment would belong to another native stack, and favour the lines that block. So the line
//! comes from the sample itself: each native frame of the evaluation function holds a pointer into
//! the bytecode (`dispatch`), and the code object that it points into does not change. Only callers
//! without a native frame come from readings of the running thread (`poller`, `callers`, `joining`).

mod callers;
mod dispatch;
mod image;
mod joining;
mod poller;
mod process;

use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::procfs;
use super::records::Task;
use super::unwind::Registers;
use super::warning::SamplingWarning;
use crate::common::python::Code;
use crate::recording::counts::python::absolute;
use crate::recording::cpu::{CpuFrame, Line, Place};
use crate::units::Nanos;
use dispatch::{Location, Value};
pub(crate) use image::{Image, for_counter};
use poller::Poller;
use process::Process;

/// Samples without a line or its callers are worth a warning from this share and number on.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_SAMPLES: u64 = 50;
/// Those that a program's objects can have.
const ADDRESSES: std::ops::Range<u64> = 1 << 16..1 << 56;
/// DWARF's numbers for the registers that a callee preserves.
const PRESERVED: [u16; 6] = [3, 6, 12, 13, 14, 15];
const STACK_POINTER: u8 = 7;

/// A native frame of the evaluation function, as it was at a sample.
#[derive(Clone)]
pub(crate) struct Evaluation {
    /// Its place in the stack.
    pub index: usize,
    pub binary: u32,
    /// What to add to an address in that binary to get the one in the process.
    pub bias: u64,
    pub registers: Registers,
    /// From its stack pointer up.
    pub slots: Vec<u64>,
}

impl Evaluation {
    fn value(&self, value: Value) -> Option<u64> {
        Some(self.at(value.origin)?.wrapping_add_signed(value.plus))
    }

    fn at(&self, location: Location) -> Option<u64> {
        let register = self.registers.get(location.register.into())?;
        let Some(offset) = location.slot else {
            return Some(register);
        };
        let address = register.wrapping_add_signed(offset);
        let above = address.checked_sub(self.registers.stack_pointer()?)?;
        self.slots.get(above as usize / 8).copied()
    }

    /// All that it holds and that may be pointers. Those that are least likely to be left over come first.
    fn pointers(&self) -> impl Iterator<Item = (Location, u64)> {
        let at = |register, slot| Location { register, slot };
        let others = (0..16).filter(|it| self.index == 0 && !PRESERVED.contains(it));
        let registers = PRESERVED.into_iter().chain(others);
        let registers =
            registers.filter_map(move |it| Some((at(it as u8, None), self.registers.get(it)?)));
        let slots = (0..).step_by(8).zip(&self.slots);
        let slots = slots.map(move |(offset, &it)| (at(STACK_POINTER, Some(offset)), it));
        (registers.chain(slots)).filter(|it| ADDRESSES.contains(&it.1) && it.1 % 2 == 0)
    }

    fn words(&self) -> Vec<u64> {
        self.pointers().map(|it| it.1).collect()
    }
}

/// The lines that [`Place::Interpreted`] counts.
#[derive(Default)]
struct Lines {
    all: IndexSet<Line, FxBuildHasher>,
    announced: usize,
}

impl Lines {
    fn index(&mut self, pid: u32, code: &Code, line: u32) -> u32 {
        let folder = || Path::new(&format!("/proc/{pid}/cwd")).read_link().ok();
        let folder = (!code.file.starts_with(['/', '<'])).then(folder).flatten();
        let file = folder.and_then(|it| absolute(&it, &code.file));
        let line = Line {
            function: code.function.clone(),
            file: file.map_or_else(|| code.file.clone(), Arc::from),
            line,
        };
        self.all.insert_full(line).0 as u32
    }
}

#[derive(Default)]
pub(crate) struct Python {
    processes: FxHashMap<u32, Process>,
    lines: Lines,
    poller: Poller,
    samples: u64,
    without_line: u64,
    without_callers: u64,
    is_refused: bool,
}

impl Python {
    /// Adds Python's frames to the stack of a thread at some time. `evaluations` are innermost
    /// first, and all of the thread's if `is_whole`.
    pub(crate) fn interpret(
        &mut self,
        moment: (Task, Nanos),
        image: &mut Image,
        (evaluations, is_whole): (&[Evaluation], bool),
        places: &mut Vec<Place>,
    ) {
        let Some(outermost) = evaluations.last() else {
            return;
        };
        self.samples += 1;
        let process = match self.processes.entry(moment.0.pid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match Process::open(moment.0, image, outermost.bias) {
                Ok(process) => new.insert(process),
                Err(error) => {
                    self.is_refused |= error.kind() == std::io::ErrorKind::PermissionDenied;
                    return self.without_line += 1;
                }
            },
        };
        process.watch(moment, outermost, &mut self.poller);
        let mut sample = process.sample(moment, &mut self.lines);
        let (mut has_line, mut has_callers) = (false, true);
        for (depth, evaluation) in evaluations.iter().rev().enumerate() {
            let frames = sample.frames(image, evaluation, is_whole.then_some(depth));
            has_line |= matches!(frames.first(), Some(Place::Interpreted(_)));
            has_callers &= !frames.contains(&Place::Omitted);
            // A stack starts with the sampled instruction, even where that is the interpreter's.
            let at = evaluation.index.max(1);
            places.splice(at..at, frames);
        }
        self.without_line += u64::from(!has_line);
        self.without_callers += u64::from(has_line && !has_callers);
    }

    /// The frame that describes the lines met since the last.
    pub(crate) fn announce(&mut self) -> Option<CpuFrame> {
        let Lines { all, announced } = &mut self.lines;
        let new = &all[std::mem::replace(announced, all.len())..];
        (!new.is_empty()).then(|| CpuFrame::Lines(new.iter().cloned().collect()))
    }

    /// For a process that has ended, or runs another program.
    pub(crate) fn forget_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    pub(crate) fn forget_thread(&mut self, pid: u32, tid: u32) {
        let process = self.processes.get_mut(&pid);
        process.into_iter().for_each(|it| it.forget(tid));
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = SamplingWarning> + use<> {
        let notable = |samples: u64| {
            let share = samples as f64 / self.samples as f64;
            (samples >= NOTABLE_SAMPLES && share >= NOTABLE_SHARE).then_some(share)
        };
        let lines = match self.is_refused {
            true => Some(SamplingWarning::PythonUnreadable),
            false => notable(self.without_line).map(SamplingWarning::PythonLinesMissing),
        };
        let callers = notable(self.without_callers).map(SamplingWarning::PythonCallersMissing);
        lines.into_iter().chain(callers)
    }
}

/// Reads through the process's first thread once the given one has ended.
fn reader(task: Task) -> impl Fn(u64, &mut [u8]) -> usize {
    let first = Task {
        tid: task.pid,
        ..task
    };
    let has_ended = || std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH);
    move |address, buffer| match procfs::memory(task, address, buffer).len() {
        0 if has_ended() => procfs::memory(first, address, buffer).len(),
        length => length,
    }
}
