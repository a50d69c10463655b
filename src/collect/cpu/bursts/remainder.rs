//! Finishes a write, or a read of random bytes or zeros, that was cut short by a signal which only a traced thread gets.
//!
//! The kernel restarts a call that has done nothing. One that has written a part returns, and a
//! program that handles no signal need not expect that. So the thread writes the rest from a page
//! of its own, which needs no tracer:
//!
//! ```text
//! syscall
//! mov rcx, rax            an error adds nothing; the flags must stay
//! bswap rcx
//! movzx ecx, cl
//! jrcxz 1f
//! mov rax, 0
//! 1: mov rcx, (what was written before)
//! lea rax, [rax + rcx]
//! mov rsi, (its own), and the same for rdi, rdx and rcx
//! jmp (its own rip)
//! ```

use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use iced_x86::Register::{CL, ECX, RAX, RCX, RDI, RDX, RSI};
use iced_x86::{Code as Opcode, Instruction, MemoryOperand};
use libc::user_regs_struct as Registers;
use rustc_hash::FxHashMap;

use super::assembler::{Assembler, SHORT_JUMP_BYTES};
use super::code::{Code, PAGE};
use super::stub::{self, Failure};
use crate::collect::cpu::procfs;
use crate::collect::cpu::ptrace::{CODE_SEGMENT_64, Tracee};
use crate::collect::cpu::records::Task;

const CONSTANT_BYTES: u64 = 10;
/// Where in the page the thread's own address is.
const HOME: u64 = 128;

/// By tid.
#[derive(Default)]
pub struct Remainders(FxHashMap<u32, Remainder>);

struct Remainder {
    page: u64,
    /// From here on, the result is the sum.
    summed: u64,
    /// As the short call left them.
    own: Registers,
}

/// A call's buffer and its length.
fn buffer(call: &mut Registers) -> [&mut u64; 2] {
    match call.orig_rax as i64 {
        libc::SYS_getrandom => [&mut call.rdi, &mut call.rsi],
        _ => [&mut call.rsi, &mut call.rdx],
    }
}

/// Whether a thread has just moved only a part of what, without a signal, it may have moved whole.
pub fn is_cut_short(task: Task, call: &Registers) -> bool {
    let endless = [5, 8, 9].map(|minor| rustix::fs::makedev(1, minor)); // /dev/zero, random and urandom
    let file =
        || std::fs::metadata(procfs::task_file(task, &format!("fd/{}", call.rdi as i32))).ok();
    let is_part = (1..(*buffer(&mut call.clone())[1]).min(1 << 63)).contains(&call.rax);
    (call.cs == CODE_SEGMENT_64 && is_part)
        && match call.orig_rax as i64 {
            libc::SYS_write | libc::SYS_sendto => file().is_some_and(|it| !it.is_file()),
            libc::SYS_read => file()
                .is_some_and(|it| it.file_type().is_char_device() && endless.contains(&it.rdev())),
            call => call == libc::SYS_getrandom,
        }
}

impl Remainders {
    /// Sets a thread up to move the rest once it goes on. Gives its page, if that is new.
    pub fn begin(
        &mut self,
        code: &Code,
        task: Task,
        own: Registers,
    ) -> Result<Option<Range<u64>>, Failure> {
        let page = match self.0.get(&task.tid) {
            Some(earlier) => earlier.page,
            None => stub::map(code, task, &own, 0..PAGE, PAGE)?,
        };
        let mut out = Assembler::new(page);
        out.syscall();
        out.put(Instruction::with2(Opcode::Mov_r64_rm64, RCX, RAX));
        out.put(Instruction::with1(Opcode::Bswap_r64, RCX));
        out.put(Instruction::with2(Opcode::Movzx_r32_rm8, ECX, CL));
        out.branch(
            Opcode::Jrcxz_rel8_64,
            out.here() + SHORT_JUMP_BYTES + CONSTANT_BYTES,
        );
        out.constant(RAX, 0);
        out.constant(RCX, own.rax);
        out.lea(RAX, MemoryOperand::with_base_index(RAX, RCX));
        let summed = out.here();
        for (register, value) in [
            (RDI, own.rdi),
            (RSI, own.rsi),
            (RDX, own.rdx),
            (RCX, own.rcx),
        ] {
            out.constant(register, value);
        }
        out.jump_through(page + HOME);
        out.copy(&vec![0; (page + HOME - out.here()) as usize]);
        out.literal(own.rip);
        code.write(page, &out.take()).ok_or(Failure::Refused)?;
        let earlier = self.0.insert(task.tid, Remainder { page, summed, own });
        let mut rest = Registers {
            rip: page,
            rax: own.orig_rax,
            ..own
        };
        let [start, length] = buffer(&mut rest);
        (*start, *length) = (start.wrapping_add(own.rax), *length - own.rax);
        Tracee(task.tid).set_registers(&rest);
        Ok(earlier.is_none().then_some(page..page + PAGE))
    }

    /// If a thread is in its page, gives it the registers of one call that wrote all so far.
    pub fn restore(&self, tracee: Tracee, registers: &mut Registers) {
        let is_inside = |it: &&Remainder| (it.page..it.page + HOME).contains(&registers.rip);
        if let Some(&Remainder { page, summed, own }) = self.0.get(&tracee.0).filter(is_inside) {
            let rax = match registers.rip {
                rip if rip == page => own.rax,
                rip if rip < summed => own.rax + (registers.rax as i64).max(0) as u64,
                _ => registers.rax,
            };
            *registers = Registers { rax, ..own };
        }
    }
}
