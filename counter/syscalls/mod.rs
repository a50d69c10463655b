//! The system calls that the runtime must see. Translated code makes all others by itself.

mod clone;
mod exec;
mod mapping;
mod own_executable;

pub use exec::{avoid_exec, execute};
pub use mapping::make_stack_executable;

use crate::base::guest;
use crate::base::sys::{self, *};
use crate::layout::reason;
use crate::signals::Context;
use crate::thread::Thread;
use crate::thread::register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI, RSP};
use crate::translate::SystemCallSite;
use crate::{process, switch};

#[rustfmt::skip]
pub const INTERCEPTED: &[u32] = &[
    __NR_mmap, __NR_munmap, __NR_mprotect, __NR_pkey_mprotect, __NR_mremap, __NR_shmat, __NR_shmdt,
    __NR_rt_sigaction, __NR_rt_sigreturn,
    __NR_clone, __NR_clone3, __NR_fork, __NR_vfork, __NR_exit, __NR_execve, __NR_execveat,
    __NR_readlink, __NR_readlinkat, __NR_open, __NR_openat, __NR_openat2,
    __NR_stat, __NR_newfstatat, __NR_statx,
    __NR_arch_prctl, __NR_rseq, __NR_ptrace, __NR_personality,
];

#[derive(Clone, Copy)]
struct Call {
    number: u32,
    arguments: [u64; 6],
    site: SystemCallSite,
}

impl Call {
    /// # Safety
    /// The counter's own state must be kept in step with what the call does.
    unsafe fn make(&self) -> Outcome {
        // SAFETY: the program asked for it, and the rest is the caller's promise.
        unsafe { sys::call(self.number, &self.arguments) }
    }
}

enum Handling {
    /// Translated code is to make the call as it is.
    Unchanged,
    Done(Outcome),
    /// The call was not made, and the program goes back to its `syscall` instruction.
    Again,
}

/// Returns where to resume.
#[allow(non_upper_case_globals)]
pub fn intercept(thread: &mut Thread, site: SystemCallSite) -> u64 {
    let registers = &thread.registers.general;
    let arguments = [RDI, RSI, RDX, R10, R8, R9].map(|register| registers[register]);
    let call = Call {
        number: registers[RAX] as u32,
        arguments,
        site,
    };
    let handling = match call.number {
        __NR_mmap | __NR_munmap | __NR_mprotect | __NR_pkey_mprotect => mapping::change(&call),
        __NR_mremap | __NR_shmat | __NR_shmdt => mapping::change(&call),
        __NR_rt_sigaction => Handling::Done(change_action(thread, &call)),
        __NR_rt_sigreturn => return_from_handler(thread),
        __NR_clone | __NR_clone3 | __NR_fork | __NR_vfork => clone::create(thread, &call),
        __NR_exit => clone::end_thread(thread, &call),
        __NR_execve | __NR_execveat => exec::intercept(thread, &call),
        __NR_arch_prctl => control_architecture(thread, &call),
        // A restartable sequence is known by its addresses, which translated code does not keep.
        __NR_rseq => Handling::Done(Err(Errno(ENOSYS))),
        __NR_ptrace => note_debugger(thread, &call),
        __NR_personality => note_personality(&call),
        _ => own_executable::redirect(&call),
    };
    match handling {
        Handling::Unchanged => site.unchanged,
        Handling::Done(outcome) => {
            complete(thread, outcome, site.next);
            process::lock().enter(thread, site.next)
        }
        Handling::Again => {
            let mut process = process::lock();
            process.cache.count_departure(thread, site.departure);
            process.enter(thread, site.rip)
        }
    }
}

/// Sets the registers as the kernel leaves them.
fn complete(thread: &mut Thread, outcome: Outcome, next: u64) {
    let registers = &mut thread.registers;
    registers.general[RAX] = sys::to_register(outcome);
    registers.general[RCX] = next;
    registers.general[R11] = registers.flags;
}

fn change_action(thread: &mut Thread, call: &Call) -> Outcome {
    let [signal, new, former, set_size, ..] = call.arguments;
    if set_size != 8 {
        return Err(Errno(EINVAL));
    }
    let new = (new != 0).then(|| guest::read(new)).transpose()?;
    let action = {
        let _process = process::lock();
        thread.actions().change(signal as u32, new)?
    };
    if former != 0 {
        guest::write(former, &action)?;
    }
    Ok(0)
}

fn return_from_handler(thread: &mut Thread) -> Handling {
    let Ok(mut context) = guest::read::<Context>(thread.registers.general[RSP]) else {
        return Handling::Unchanged;
    };
    thread.settle_call(*context.register(RSP));
    context.rip = process::lock().enter(thread, context.rip);
    thread.signals.hold_all();
    thread.signals.forget_held();
    if !thread
        .signals
        .alternate_stack
        .contains(context.register(RSP))
    {
        thread.signals.alternate_stack = 0..0;
    }
    // SAFETY: it is the context that the program asked for, and the lock has been dropped.
    unsafe { switch::return_to(&context) }
}

/// A debugger must find the program that it starts, and not the counter.
fn note_debugger(thread: &mut Thread, call: &Call) -> Handling {
    const PTRACE_TRACEME: u64 = 0;
    thread.is_traced |= call.arguments[0] == PTRACE_TRACEME;
    Handling::Unchanged
}

fn note_personality(call: &Call) -> Handling {
    const READ_IMPLIES_EXEC: u32 = 0x40_0000;
    const QUERY: u32 = u32::MAX;
    let persona = call.arguments[0] as u32;
    process::lock().data_may_execute |= persona != QUERY && persona & READ_IMPLIES_EXEC != 0;
    Handling::Unchanged
}

fn control_architecture(thread: &mut Thread, call: &Call) -> Handling {
    const ARCH_SHSTK_ENABLE: u32 = 0x5001;
    match call.arguments[0] as u32 {
        ARCH_SET_GS => {
            process::lock().let_go(thread, reason::USES_GS, call.site.rip);
            Handling::Again
        }
        ARCH_GET_GS => Handling::Done(guest::write(call.arguments[1], &0_u64).map(|()| 0)),
        // Translated calls and returns are not the instructions that a shadow stack checks.
        ARCH_SHSTK_ENABLE => Handling::Done(Err(Errno(EOPNOTSUPP))),
        _ => Handling::Unchanged,
    }
}
