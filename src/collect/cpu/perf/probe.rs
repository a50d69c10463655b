//! Times a thread's next passages through the kernel at one site.
//!
//! Hardware breakpoints on a `syscall` and on the instruction after it fire in user mode, so they
//! need no root. They change no code and send no signal. Page faults have such a pair of events too.
//! Each sample tells for how long the pair has been enabled, and that clock stops off the core.

use std::io;
use std::ops::Range;
use std::time::Instant;

use perf_event_open_sys::bindings as abi;

use super::event::{Attributes, Counter};
use super::ring::Ring;
use crate::collect::cpu::records::{Layout, Record};
use crate::collect::cpu::typical;
use crate::collect::cpu::unwind::{Registers, SYSCALL_BYTES};
use crate::collect::host::monotonic_now;
use crate::recording::stays::Cause;
use crate::units::{Nanos, RuntimeAddress};

/// The sizes to try, each with that of a stack's copy.
const RINGS: [(usize, u32); 2] = [(64 << 10, 10 << 10), (32 << 10, 2 << 10)];
/// The kernel disarms a probe after so many stacks, however late we are.
const STACKS: usize = 4;
/// An exit's copy of the stack, which only tells it from an entry.
const MARK_BYTES: usize = 8;
/// DWARF's number for the register that holds a call's number, and then its result.
const RAX: u16 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Site {
    /// The address of a `syscall`.
    Call(u64),
    PageFaults,
}

/// What a probe saw. Times are the thread's CPU time since it was armed.
#[derive(Clone, Default)]
pub(crate) struct Window {
    pub length: Nanos,
    /// Whether it ended because it had all its stacks.
    pub is_full: bool,
    /// All that began and ended in it.
    pub passages: Vec<Range<Nanos>>,
    pub exits: usize,
    pub examples: Vec<Example>,
}

/// A passage with its stack.
#[derive(Clone)]
pub(crate) struct Example {
    pub cause: Cause,
    pub passage: Range<Nanos>,
    pub returned: i64,
    /// When it was seen.
    pub time: Nanos,
    pub registers: Registers,
    pub stack: Vec<u8>,
}

pub(crate) struct Probe {
    site: Site,
    _passages: [Counter; 2],
    /// That of the examples, which lead the group.
    ring: Ring,
    layout: Layout,
    last_entry: Option<(Nanos, Cause)>,
    is_inside: bool,
    stacks: usize,
    window: Window,
}

impl Probe {
    /// So many passages fit in a ring beside the stacks.
    pub(crate) const LONGEST_STRIDE: u64 = 12;

    /// For a thread, of which 0 is the caller. One passage in `stride` is an example.
    pub(crate) fn open(tid: u32, site: Site, stride: u64) -> io::Result<Probe> {
        let [entries, exits] = match site {
            Site::Call(at) => [at, at.wrapping_add(SYSCALL_BYTES)].map(Attributes::breakpoint),
            Site::PageFaults => [
                abi::PERF_COUNT_SW_PAGE_FAULTS,
                abi::PERF_COUNT_SW_PAGE_FAULTS_MIN,
            ]
            .map(Attributes::software),
        };
        let open =
            |(ring, stack)| Ring::new(exits.timed(stack).every(stride).open(tid, None)?, ring);
        let ring = open(RINGS[0]).or_else(|_| open(RINGS[1]))?;
        let join = |event: Attributes| {
            let counter = event.join(ring.owner(), tid)?;
            counter.write_to(ring.owner()).map(|()| counter)
        };
        Ok(Probe {
            site,
            _passages: [
                join(entries.timed(0))?,
                join(exits.timed(MARK_BYTES as u32))?,
            ],
            ring,
            layout: exits.timed(0).layout(),
            last_entry: None,
            is_inside: false,
            stacks: 0,
            window: Window::default(),
        })
    }

    pub(crate) fn armed(self) -> io::Result<Probe> {
        self.ring.owner().enable_for(STACKS as i32)?;
        Ok(self)
    }

    fn read(&mut self) {
        while let Some((header, body)) = self.ring.peek() {
            if let Some(Record::Sample(sample)) = self.layout.parse(header, body)
                && let (Some(registers), Some(now)) = (sample.registers, sample.enabled)
            {
                let (cause, registers) = match self.site {
                    Site::Call(at) => (
                        Cause::Call(registers.get(RAX).unwrap_or(0) as u16),
                        registers.at(RuntimeAddress(at)),
                    ),
                    Site::PageFaults => (Cause::PageFault, registers),
                };
                let window = &mut self.window;
                if sample.stack.is_empty() {
                    (self.last_entry, self.is_inside) = (Some((now, cause)), true);
                } else if std::mem::take(&mut self.is_inside) {
                    // An example's exit has two samples, and the first is the earlier.
                    window.passages.extend(self.last_entry.map(|it| it.0..now));
                }
                window.exits += usize::from(sample.stack.len() == MARK_BYTES);
                if sample.stack.len() > MARK_BYTES {
                    self.stacks += 1;
                    let both = self.last_entry.zip(window.passages.last().cloned());
                    window
                        .examples
                        .extend(both.map(|((_, cause), passage)| Example {
                            cause,
                            passage,
                            returned: registers.get(RAX).unwrap_or(0) as i64,
                            time: monotonic_now(),
                            registers,
                            stack: sample.stack.to_vec(),
                        }));
                }
            }
            self.ring.release(header);
        }
    }

    /// Whether it is full, or has watched for so long and is outside a call.
    pub(crate) fn is_done(&mut self, length: Nanos) -> bool {
        self.read();
        let watched = || self.ring.owner().second_value().map(Nanos);
        self.stacks >= STACKS || (!self.is_inside && watched().is_none_or(|it| it >= length))
    }

    pub(crate) fn finish(mut self) -> Option<Window> {
        self.ring.owner().set_enabled(false).ok()?;
        self.read();
        let enabled = Nanos(self.ring.owner().second_value()?);
        let unfinished = self.last_entry.filter(|_| self.is_inside);
        Some(Window {
            length: unfinished.map_or(enabled, |it| it.0),
            is_full: self.stacks >= STACKS,
            ..self.window
        })
    }

    /// What the breakpoints add to the time of a call, or `None` if they do not work.
    pub(crate) fn cost_of_hit() -> Option<f64> {
        const CALLS: u32 = 16;
        /// The rest of an empty call is entry and exit, which samples count as user time.
        const SYSTEM_SHARE: f64 = 1.0 / 3.0;
        let (site, start) = (Site::Call(empty_call()), Instant::now());
        (0..CALLS).for_each(|_| _ = empty_call());
        let native_ns = (start.elapsed() / CALLS).as_nanos().min(1000) as f64;
        let probe = Probe::open(0, site, 3).and_then(Probe::armed).ok()?;
        (0..CALLS).for_each(|_| _ = empty_call());
        let passages = probe.finish()?.passages.into_iter();
        let timings = passages.map(|it| it.end.since(it.start).as_f64()).collect();
        Some((typical(timings)? - SYSTEM_SHARE * native_ns).max(0.0))
    }
}

/// Counts a thread's page faults.
pub(crate) struct Faults {
    counter: Counter,
    told: u64,
}

impl Faults {
    pub(crate) fn open(tid: u32) -> io::Result<Faults> {
        let counter = Attributes::software(abi::PERF_COUNT_SW_PAGE_FAULTS_MIN).open(tid, None)?;
        counter.set_enabled(true)?;
        Ok(Faults { counter, told: 0 })
    }

    /// Those since it was last asked.
    pub(crate) fn take(&mut self) -> Option<u64> {
        let all = self.counter.value().ok()?;
        all.checked_sub(std::mem::replace(&mut self.told, all))
    }
}

/// Makes a system call that does nothing, and gives the address of its `syscall`.
#[inline(never)]
fn empty_call() -> u64 {
    let next: u64;
    // SAFETY: `getppid` touches no memory, and `syscall` changes only the registers that are named.
    unsafe {
        std::arch::asm!(
            "syscall",
            inout("rax") libc::SYS_getppid => _,
            out("rcx") next,
            out("r11") _,
            options(nostack),
        );
    }
    next - SYSCALL_BYTES
}
