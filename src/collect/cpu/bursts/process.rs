//! A process whose threads are all traced, and the memory that it is given.

use std::io;

use libc::user_regs_struct as Registers;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};
use rustc_hash::FxHashSet;

use super::anchor::{self, Anchor};
use super::anchors::Anchors;
use super::burst::Burst;
use super::cache::{Cache, Kind};
use super::code::Code;
use super::log::Logs;
use super::remainder::Remainders;
use super::strides::Strides;
use super::stub::{self, Failure};
use super::{Message, Outbox};
use crate::collect::cpu::procfs::{self, Stat, Status};
use crate::collect::cpu::ptrace::Tracee;
use crate::collect::cpu::records::Task;
use crate::collect::host::{monotonic_now, process_clock, read_clock};
use crate::recording::bursts::{Hits, Obstacle};
use crate::units::Nanos;

/// A shorter time in the copy is lost among the stops.
const SHORTEST_BURST: Nanos = Nanos(20_000);

/// For so many pauses between bursts, a loop that counts itself is taken to go on doing so.
const RELIEF: u64 = 5;

pub struct Process {
    pub pid: u32,
    pub code: Code,
    /// By [`Kind`].
    pub caches: [Option<Cache>; 2],
    pub logs: Logs,
    pub anchors: Anchors,
    pub strides: Strides,
    pub remainders: Remainders,
    /// Set once it is to be left alone. Each thread is let go at its next stop.
    pub is_released: bool,
    /// How often a signal that it ignores has made a timeout start over, or could have done worse.
    pub disturbances: u32,
    /// Where its last signal found a thread, and how much more often than not that was the same again.
    standstill: ([u64; 17], u32),
}

/// What speaks against putting anything into a thread. `filters` is how many seccomp filters are
/// known to allow what that takes.
pub fn obstacle(status: &Status, filters: u32) -> Option<Obstacle> {
    let has_shadow_stack = status.field("x86_Thread_features") == Some("shstk");
    let is_filtered = status.seccomp_filters() > filters;
    (has_shadow_stack.then_some(Obstacle::ShadowStack)).or(is_filtered.then_some(Obstacle::Seccomp))
}

impl Process {
    /// It comes released if another tracer has some of its threads.
    pub fn seize(task: Task) -> Result<Process, Obstacle> {
        if Status::of(task.tid).is_some_and(|it| it.number("TracerPid") != Some(0)) {
            return Err(Obstacle::Debugger);
        }
        let refused = |error: io::Error| match error.raw_os_error() {
            Some(libc::ESRCH | libc::ENOENT) => Obstacle::Gone,
            _ if Stat::of(task.tid).is_none_or(|it| matches!(it.state, 'Z' | 'X')) => {
                Obstacle::Gone
            }
            _ => Obstacle::Denied,
        };
        let code = Code::open(task).map_err(refused)?;
        if procfs::is_limited(task.pid, "Max address space") {
            return Err(Obstacle::NoRoom);
        } else if checks_for_leaks(task, &code) {
            return Err(Obstacle::LeakSanitizer);
        }
        // Threads that a seized one starts are traced by themselves, and refuse a second seizing.
        Tracee(task.tid).seize_process().map_err(refused)?;
        let (mut seen, mut before) = (FxHashSet::from_iter([task.tid]), 0);
        let mut is_contested = false;
        while std::mem::replace(&mut before, seen.len()) != seen.len() {
            let new = procfs::tasks(task.pid)
                .into_iter()
                .filter(|it| seen.insert(it.tid));
            for refusing in new.filter(|it| Tracee(it.tid).seize_process().is_err()) {
                let tracer = Status::of(refusing.tid).and_then(|it| it.number("TracerPid"));
                is_contested |= tracer.is_some_and(|it| it != 0 && it != std::process::id());
            }
        }
        // An `exec` until now has gone unnoticed.
        let code = Code::open(task).map_err(refused)?;
        if !is_contested {
            anchor::disarm_inherited(&code);
        }
        Ok(Process {
            pid: task.pid,
            code,
            caches: [None, None],
            logs: Logs::default(),
            anchors: Anchors::default(),
            strides: Strides::default(),
            remainders: Remainders::default(),
            is_released: is_contested,
            disturbances: 0,
            standstill: Default::default(),
        })
    }

    /// Moves a stopped thread out of all code of ours, and gives its registers.
    pub fn bring_home(&self, tracee: Tracee) -> Option<Registers> {
        let mut registers = tracee.registers()?;
        let rip = registers.rip;
        match (self.caches.iter().flatten()).find(|it| it.range().contains(&rip)) {
            Some(cache) => cache.restore(&self.code, &mut registers)?,
            None => registers.rip = self.anchors.own_address(rip).unwrap_or(rip),
        }
        self.remainders.restore(tracee, &mut registers);
        if registers.rip != rip {
            tracee.set_registers(&registers);
            tracee.move_fault(rip, registers.rip);
        }
        Some(registers)
    }

    /// Takes a thread at a signal, and tells how many have lately found it where the one before did.
    pub fn stalls(&mut self, at: &Registers) -> u32 {
        let place = [
            at.rip, at.rsp, at.rax, at.rcx, at.rdx, at.rbx, at.rbp, at.rsi, at.rdi, at.r8, at.r9,
            at.r10, at.r11, at.r12, at.r13, at.r14, at.r15,
        ];
        let (last, stalls) = self.standstill;
        let is_stalled = place == last && (at.orig_rax as i64) < 0;
        self.standstill = (
            place,
            stalls.saturating_add_signed(if is_stalled { 1 } else { -1 }),
        );
        self.standstill.1
    }

    /// Makes sure that neither the copy nor an anchor stands for code that has changed.
    pub fn refresh(&mut self, task: Task) {
        let changed = self.code.refresh(task);
        changed
            .iter()
            .for_each(|it| self.anchors.retire(&mut self.code, it));
        for cache in &mut self.caches {
            if let Some(stale) = cache.take_if(|it| !changed.is_empty() || it.is_full()) {
                *cache = Cache::new(&self.code, stale.kind, stale.range().start);
            }
        }
    }

    /// For this and the next, the thread must be stopped outside any system call, at `registers`.
    pub fn provide_caches(
        &mut self,
        task: Task,
        registers: &Registers,
        outbox: &mut Outbox,
    ) -> Result<(), Failure> {
        for kind in [Kind::Counting, Kind::Logging] {
            if self.caches[kind as usize].is_some() {
                continue;
            }
            let start = match Cache::find_abandoned(&self.code, kind) {
                Some(start) => start,
                None => stub::map(
                    &self.code,
                    task,
                    registers,
                    0..kind.bytes(),
                    kind.code_bytes(),
                )?,
            };
            let cache = Cache::new(&self.code, kind, start).ok_or(Failure::Refused)?;
            outbox.send(&Message::Detour(self.pid, cache.range(), None));
            self.caches[kind as usize] = Some(cache);
        }
        Ok(())
    }

    pub fn place_anchors(
        &mut self,
        task: Task,
        registers: &Registers,
        outbox: &mut Outbox,
    ) -> Result<(), Failure> {
        while let Some(anchor) = self.anchors.wanted.pop() {
            let is_ready = match self.provide_trampoline(task, registers, &anchor) {
                Err(Failure::Interrupted) => return Err(Failure::Interrupted),
                outcome => outcome.is_ok(),
            };
            if is_ready {
                let home = anchor.own_address(anchor.code().start);
                outbox.send(&Message::Detour(self.pid, anchor.code(), Some(home)));
            }
            self.anchors.settle(anchor, is_ready, monotonic_now());
        }
        Ok(())
    }

    fn provide_trampoline(
        &self,
        task: Task,
        registers: &Registers,
        anchor: &Anchor,
    ) -> Result<(), Failure> {
        if !anchor.is_there(&self.code) {
            stub::map(
                &self.code,
                task,
                registers,
                anchor.range(),
                anchor::CODE_BYTES,
            )?;
            anchor.write(&self.code).ok_or(Failure::Refused)?;
        }
        Ok(())
    }

    /// Reports a burst that has just ended, and learns from it.
    pub fn conclude(&mut self, burst: &Burst, now: Nanos, outbox: &mut Outbox) {
        let (task, running) = (burst.task, burst.running.max(SHORTEST_BURST));
        burst.pay_for_log(&mut self.logs);
        let used = self.caches.iter().flatten();
        let used = used.filter(|it| it.kind == Kind::Counting || burst.logged.is_some());
        let counts = used.filter_map(|cache| {
            cache.set_occupied(&self.code, false)?;
            cache.take_counts(&self.code)
        });
        let pieces = Vec::from_iter(counts.flatten());
        if pieces.is_empty() || self.is_released {
            return;
        }
        let stretches = self.strides.add(task.tid, &pieces, burst.ends, running);
        let counted = stretches.last().map(|it| it.time.end.since(it.time.start));
        for stretch in stretches {
            let (place, hits) = (stretch.place, stretch.iterations);
            let hits = vec![Hits {
                place,
                hits,
                hit_ns: 0.0,
                function_bytes: None,
            }];
            outbox.send(&Message::Hits(task.pid, Some(task.tid), stretch.time, hits));
        }
        self.anchors.history.add(&pieces, running);
        outbox.send(&Message::Burst(task.pid, now, pieces));
        match counted {
            Some(pause) => self.anchors.relieve(Nanos(now.0 + RELIEF * pause.0)),
            None => self.anchors.choose(&mut self.code, task),
        }
        let log = (burst.logged).and(
            self.caches[Kind::Logging as usize]
                .as_ref()
                .and_then(Cache::log),
        );
        if let Some(seen) = log.and_then(|it| self.logs.observe(it, &self.code, task)) {
            outbox.send(&Message::Log(task.pid, now, seen));
        }
        (self.caches.iter_mut().flatten()).for_each(|it| it.look_ahead(&mut self.code, task));
    }

    /// Reports what the anchors have counted since they were last read.
    pub fn read_anchors(&mut self, outbox: &mut Outbox) {
        let (to, cpu) = (
            monotonic_now(),
            process_clock(self.pid).ok().and_then(read_clock),
        );
        let (from, hits) = self
            .anchors
            .read(&mut self.code, to, cpu.unwrap_or_default());
        if !hits.is_empty() {
            outbox.send(&Message::Hits(self.pid, None, from..to, hits));
        }
    }

    /// Gives it its own code back.
    pub fn release(&mut self) {
        self.is_released = true;
        self.anchors.retire(&mut self.code, &(0..u64::MAX));
    }
}

/// LeakSanitizer traces its own process when that ends, and fails if somebody else does.
fn checks_for_leaks(task: Task, code: &Code) -> bool {
    let is_runtime = |path: &[u8]| {
        let path = String::from_utf8_lossy(path);
        ["/libasan.", "/liblsan.", "/libclang_rt."]
            .iter()
            .any(|it| path.contains(it))
    };
    let is_linked_in = || {
        let cache = ReadCache::new(std::fs::File::open(procfs::task_file(task, "exe")).ok()?);
        let elf = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
        // A sanitizer starts from there. Its library may not have been loaded yet.
        elf.section_by_name(".preinit_array")?;
        let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
        Some(symbols.any(|it| matches!(it.name_bytes(), Ok(b"__asan_init" | b"__lsan_init"))))
    };
    code.regions.iter().any(|it| is_runtime(&it.path)) || is_linked_in() == Some(true)
}
