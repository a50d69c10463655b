//! Finishes a write that was cut short by a signal which only a traced thread gets.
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
//! mov rsi, (its own), and the same for rdx and rcx
//! jmp (its own rip)
//! ```

use iced_x86::Register::{CL, ECX, RAX, RCX, RDX, RSI};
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

/// Whether a thread has just written only a part to something that can block.
pub fn is_cut_short(task: Task, call: &Registers) -> bool {
    let can_block = || {
        let file = procfs::task_file(task, &format!("fd/{}", call.rdi as i32));
        std::fs::metadata(file).is_ok_and(|it| !it.is_file())
    };
    [libc::SYS_write, libc::SYS_sendto].contains(&(call.orig_rax as i64))
        && call.cs == CODE_SEGMENT_64
        && (1..call.rdx.min(1 << 63)).contains(&call.rax)
        && can_block()
}

impl Remainders {
    /// Sets a thread up to write the rest once it goes on.
    pub fn begin(&mut self, code: &Code, task: Task, own: Registers) -> Result<(), Failure> {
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
        for (register, value) in [(RSI, own.rsi), (RDX, own.rdx), (RCX, own.rcx)] {
            out.constant(register, value);
        }
        out.jump_through(page + HOME);
        out.copy(&vec![0; (page + HOME - out.here()) as usize]);
        out.literal(own.rip);
        code.write(page, &out.take()).ok_or(Failure::Refused)?;
        self.0.insert(task.tid, Remainder { page, summed, own });
        Tracee(task.tid).set_registers(&Registers {
            rip: page,
            rax: own.orig_rax,
            rsi: own.rsi.wrapping_add(own.rax),
            rdx: own.rdx - own.rax,
            ..own
        });
        Ok(())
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
