//! Has a stopped thread make a system call for us.
//!
//! It runs a stub that ends by putting its registers back, so it needs no tracer to go on.

use std::ops::Range;

use iced_x86::Register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
use libc::user_regs_struct as Registers;

use super::assembler::Assembler;
use super::code::Code;
use crate::collect::cpu::ptrace::{Stop, Tracee};
use crate::collect::cpu::records::Task;

/// At the end of the vDSO, where its image leaves room.
const BYTES: u64 = 128;
/// A word that it does not use.
const PADDING: u64 = 112;
const BLANK: [u8; BYTES as usize] = [0; _];

/// Why a system call that was to be made for us has no result.
pub enum Failure {
    /// The thread has stopped for something else, with its own registers, or is gone.
    Interrupted,
    Refused,
}

fn address(code: &Code) -> Option<u64> {
    let vdso = code.regions.iter().find(|it| it.path == b"[vdso]")?;
    Some(vdso.range.end - BYTES)
}

/// Whether two processes are in the same memory, as the child of a `vfork` is. `kcmp` would tell,
/// but not every kernel has it and containers forbid it.
pub fn share_memory(one: &Code, other: &Code) -> bool {
    let probe = || {
        let word = address(one).filter(|&it| address(other) == Some(it))? + PADDING;
        (one.word(word)? == 0 && other.word(word)? == 0).then_some(())?;
        one.write(word, &[1])?;
        let seen = other.word(word);
        one.write(word, &[0]).and(seen)
    };
    probe() == Some(1)
}

/// Maps memory, of which the first `code_bytes` are for code. A range from 0 may go anywhere.
pub fn map(
    code: &Code,
    task: Task,
    own: &Registers,
    range: Range<u64>,
    code_bytes: u64,
) -> Result<u64, Failure> {
    let call = |number, arguments| call(code, Tracee(task.tid), own, number, arguments);
    let fixed = libc::MAP_FIXED_NOREPLACE * i32::from(range.start != 0);
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | fixed) as u64;
    let [executable, writable] =
        [libc::PROT_EXEC, libc::PROT_WRITE].map(|it| (it | libc::PROT_READ) as u64);
    let length = range.end - range.start;
    let start = call(
        libc::SYS_mmap,
        [range.start, length, executable, flags, u64::MAX, 0],
    )?;
    if range.start != 0 && start != range.start {
        return call(libc::SYS_munmap, [start, length, 0, 0, 0, 0]).and(Err(Failure::Refused));
    }
    call(
        libc::SYS_mprotect,
        [start + code_bytes, length - code_bytes, writable, 0, 0, 0],
    )?;
    Ok(start)
}

/// Sets a thread up to make the call once it goes on, and gives the stub's address.
///
/// ```text
/// syscall
/// mov rax, (its own), and so on
/// jmp (its own rip)
/// ```
pub fn divert(
    code: &Code,
    tracee: Tracee,
    own: &Registers,
    number: i64,
    [rdi, rsi, rdx, r10, r8, r9]: [u64; 6],
) -> Option<u64> {
    let stub = address(code)?;
    let mut out = Assembler::new(stub);
    out.syscall();
    let values = [
        own.rax, own.rcx, own.r11, own.rdi, own.rsi, own.rdx, own.r10, own.r8, own.r9,
    ];
    let registers = [RAX, RCX, R11, RDI, RSI, RDX, R10, R8, R9];
    (registers.into_iter().zip(values)).for_each(|(register, value)| out.constant(register, value));
    out.jump_through(stub + BYTES - 8);
    out.copy(&vec![0; (stub + BYTES - 8 - out.here()) as usize]);
    out.literal(own.rip);
    let (bytes, found) = (out.take(), code.read(stub, BLANK.len())?);
    (found == BLANK || found[..4] == bytes[..4]).then(|| code.write(stub, &bytes))??;
    let (rax, rip) = (number as u64, stub);
    tracee.set_registers(&Registers {
        rax,
        rip,
        rdi,
        rsi,
        rdx,
        r10,
        r8,
        r9,
        ..*own
    });
    Some(stub)
}

/// Lets a thread go on to its next stop, and tells whether that is at a system call.
pub fn step(tracee: Tracee) -> bool {
    tracee.resume_to_system_call();
    matches!(tracee.await_stop(), Some(Stop::SystemCall))
}

fn call(
    code: &Code,
    tracee: Tracee,
    own: &Registers,
    number: i64,
    arguments: [u64; 6],
) -> Result<u64, Failure> {
    let stub = divert(code, tracee, own, number, arguments).ok_or(Failure::Refused)?;
    let is_done = step(tracee) && step(tracee);
    // Another thread's `exec` gives the leader's id to a new program.
    let stopped = tracee
        .registers()
        .filter(|it| (stub..stub + BYTES).contains(&it.rip));
    stopped.inspect(|_| tracee.set_registers(own));
    code.write(stub, &BLANK);
    let result = stopped.filter(|_| is_done).ok_or(Failure::Interrupted)?.rax;
    (result as i64 >= 0)
        .then_some(result)
        .ok_or(Failure::Refused)
}
