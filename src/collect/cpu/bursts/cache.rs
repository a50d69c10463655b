//! The memory in the program that holds a copy of its code. One thread at a time runs there, and
//! it is changed only while that thread is stopped.
//!
//! ```text
//! header | traces (read and execute) | spills, table, counters, log (read and write)
//! ```

use std::collections::VecDeque;
use std::ops::Range;

use iced_x86::Register;
use libc::user_regs_struct as Registers;
use rustc_hash::FxHashMap;

use super::code::Code;
use super::log::Log;
use super::translate::{COUNTER_STEP, Data, Entries, Exit, Translator};
use crate::collect::cpu::records::Task;
use crate::recording::bursts::Piece;
use crate::units::RuntimeAddress;

const HEADROOM: u64 = 1 << 20;
/// The header is this, and a word that is not zero while a thread may be inside.
const MAGIC: u64 = u64::from_le_bytes(*b"cmburst1");
const HEADER_BYTES: u64 = 64;
/// Each stop costs as much as translating a few traces, so those that may come next are taken too.
/// More are taken between bursts, while no thread waits.
const TRACES_AT_ONCE: usize = 4;
const TRACES_AHEAD: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Counting,
    /// It counts too.
    Logging,
}

impl Kind {
    pub fn code_bytes(self) -> u64 {
        match self {
            Kind::Counting => 64 << 20,
            Kind::Logging => 16 << 20,
        }
    }

    /// Every piece takes over 24 bytes of code, and 4 of data.
    pub fn bytes(self) -> u64 {
        self.code_bytes() + self.code_bytes() / 4
    }
}

pub struct Cache {
    pub kind: Kind,
    start: u64,
    translator: Translator,
    /// Up to where the program has the code.
    written: u64,
    traces: FxHashMap<u64, Entries>,
    /// For each value of an address's low bits, the newest trace's indirect entry.
    newest: FxHashMap<u16, u64>,
    /// For each address that has no trace, its stub and the ends of the branches that lead there.
    waiting: FxHashMap<u64, (u64, Vec<u64>)>,
    /// For each translation in this burst, the addresses that it left for later.
    ahead: Vec<VecDeque<u64>>,
}

impl Cache {
    /// The start of a cache that an earlier cyclemap, or the process's parent, has no more use for.
    pub fn find_abandoned(code: &Code, kind: Kind) -> Option<u64> {
        let starts = code
            .regions
            .iter()
            .filter(|it| it.is_anonymous_code(kind.code_bytes()));
        let mut starts = starts.map(|it| it.range.start);
        starts.find(|&it| code.word(it) == Some(MAGIC) && code.word(it + 8) == Some(0))
    }

    /// Starts afresh in mapped memory.
    pub fn new(code: &Code, kind: Kind, start: u64) -> Option<Cache> {
        let data = Data(start + kind.code_bytes());
        if code.word(start)? == MAGIC {
            code.write(data.table(), &vec![0; Data::TABLE_BYTES as usize])?;
        }
        code.write(start, &MAGIC.to_le_bytes())?;
        let mut translator = Translator::new(start + HEADER_BYTES, data);
        let log = || Log::new(start + kind.bytes() - Log::BYTES);
        translator.log = (kind == Kind::Logging).then(log);
        Some(Cache {
            kind,
            start,
            translator,
            written: start + HEADER_BYTES,
            traces: FxHashMap::default(),
            newest: FxHashMap::default(),
            waiting: FxHashMap::default(),
            ahead: Vec::new(),
        })
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.kind.code_bytes()
    }

    pub fn log(&self) -> Option<&Log> {
        self.translator.log.as_ref()
    }

    pub fn is_full(&self) -> bool {
        self.written + HEADROOM > self.range().end
    }

    pub fn has(&self, address: u64) -> bool {
        self.traces.contains_key(&address)
    }

    /// Whether a thread that is stopped in a system call has come to the way out.
    pub fn is_exit(&self, rip: u64) -> bool {
        rip == self.translator.left
    }

    pub fn set_occupied(&self, code: &Code, is_occupied: bool) -> Option<()> {
        code.write(self.start + 8, &[is_occupied.into()])?;
        code.write(self.translator.data.go(), &[is_occupied.into()])
    }

    /// Has the thread leave at its next trace.
    pub fn call_back(&self, code: &Code) {
        code.write(self.translator.data.go(), &[0]);
    }

    /// Where to run the program's code at an address. It is translated if it has not been.
    pub fn enter(&mut self, code: &mut Code, task: Task, address: u64) -> Option<u64> {
        if !self.has(address) && !self.is_full() {
            let rest = self.translate(code, task, [address].into(), TRACES_AT_ONCE)?;
            self.ahead.push(rest);
        }
        Some(self.traces.get(&address)?.direct)
    }

    /// Translates more of what lies near the code that the last burst was the first to run.
    pub fn look_ahead(&mut self, code: &mut Code, task: Task) {
        while let Some(wanted) = self.ahead.pop().filter(|_| !self.is_full()) {
            self.translate(code, task, wanted, TRACES_AHEAD);
        }
    }

    /// Gives the addresses that it did not get to.
    fn translate(
        &mut self,
        code: &mut Code,
        task: Task,
        mut wanted: VecDeque<u64>,
        most: usize,
    ) -> Option<VecDeque<u64>> {
        let mut made = 0;
        let (mut links, data) = (Vec::new(), self.translator.data);
        let counted = self.translator.pieces.len();
        while made < most
            && let Some(start) = wanted.pop_front()
        {
            let (bits, missed) = (start as u16, self.translator.missed);
            let other = *self.newest.get(&bits).unwrap_or(&missed);
            let decode = |address| code.decode(task, address);
            let trace = (!self.has(start)).then(|| self.translator.trace(start, other, decode));
            let Some(entries) = trace.flatten() else {
                continue;
            };
            made += 1;
            self.traces.insert(start, entries);
            self.newest.insert(bits, entries.indirect);
            let slot = data.table() + 4 * u64::from(bits);
            links.push((slot, (entries.indirect - missed) as u32));
            let sources = self.waiting.remove(&start).into_iter().flat_map(|it| it.1);
            links.extend(sources.map(|end| link(end, entries.direct)));
            wanted.extend(self.translator.returns.drain(..));
            for Exit { end, target } in std::mem::take(&mut self.translator.exits) {
                links.push(link(end, self.destination(end, target)));
                wanted.push_back(target);
            }
        }
        let mut bytes = self.translator.out.take();
        let new = self.written..self.translator.out.here();
        self.written = new.end;
        let (inside, outside): (Vec<_>, _) = links.iter().partition(|it| new.contains(&it.0));
        for (address, word) in inside {
            bytes[(address - new.start) as usize..][..4].copy_from_slice(&u32::to_le_bytes(word));
        }
        let counters = vec![0; 4 * (self.translator.pieces.len() - counted)];
        code.write(data.counter(counted), &counters)?;
        code.write(new.start, &bytes)?;
        (outside.into_iter())
            .try_for_each(|(address, word)| code.write(address, &word.to_le_bytes()))?;
        Some(wanted)
    }

    fn destination(&mut self, end: u64, target: u64) -> u64 {
        if let Some(entries) = self.traces.get(&target) {
            return entries.direct;
        }
        let stub = || (self.translator.stub(target), Vec::new());
        let (stub, sources) = self.waiting.entry(target).or_insert_with(stub);
        sources.push(end);
        *stub
    }

    /// Gives a thread that is stopped in the copy the registers that the program would have.
    pub fn restore(&self, code: &Code, registers: &mut Registers) -> Option<()> {
        let (marks, data) = (&self.translator.marks, self.translator.data);
        let after = marks.partition_point(|it| it.address <= registers.rip);
        let mark = marks.get(after.checked_sub(1)?)?;
        registers.rip = mark.rip.or_else(|| code.word(data.target()))?;
        for register in mark.spilled.into_iter().flatten() {
            *match register {
                Register::RAX => &mut registers.rax,
                Register::RBX => &mut registers.rbx,
                Register::RCX => &mut registers.rcx,
                Register::RSI => &mut registers.rsi,
                Register::RDI => &mut registers.rdi,
                _ => &mut registers.r11,
            } = code.word(data.spill(register))?;
        }
        // Or the kernel would take the program's rax for the result of the exit's system call.
        registers.orig_rax = u64::MAX;
        Some(())
    }

    /// What has been counted since the last call.
    pub fn take_counts(&self, code: &Code) -> Option<Vec<Piece<RuntimeAddress>>> {
        let (pieces, first) = (&self.translator.pieces, self.translator.data.counter(0));
        let mut bytes = code.read(first, 4 * pieces.len())?;
        let counts = bytes.as_chunks().0.iter();
        let counts = Vec::from_iter(counts.map(|&it| u32::from_le_bytes(it) / COUNTER_STEP));
        bytes.fill(0);
        code.write(first, &bytes)?;
        let ran = (0..pieces.len()).filter(|&it| counts[it] > 0 && !pieces[it].range.is_empty());
        let piece = |index: usize| {
            let (range, executions) = (&pieces[index].range, counts[index]);
            let taken = || executions.saturating_sub(counts[index + 1]);
            Piece {
                start: RuntimeAddress(range.start),
                length: (range.end - range.start) as u16,
                executions,
                branch: (pieces[index].branch).map(|it| ((it - range.start) as u16, taken())),
            }
        };
        Some(ran.map(piece).collect())
    }
}

/// The address and the value of the displacement that takes the branch ending at `end` to `target`.
fn link(end: u64, target: u64) -> (u64, u32) {
    (end - 4, target.wrapping_sub(end) as u32)
}
