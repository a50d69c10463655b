//! The start and end of threads and processes.
//!
//! A child that shares memory gets a `Thread` of its own, and counts into the same ledger. One
//! that does not carries on with its copy of the parent's `Thread`, and a new ledger.

use core::mem::offset_of;

use super::{Call, Handling, complete};
use crate::base::guest;
use crate::base::sys::{self, *};
use crate::layout::reason;
use crate::signals::SignalState;
use crate::thread::Thread;
use crate::thread::register::RSP;
use crate::{process, switch};

/// What a child needs to know, in registers, since it cannot use its parent's stack.
struct Child<'a> {
    thread: &'a mut Thread,
    flags: u64,
    /// The instruction after the program's `syscall`.
    next: u64,
}

#[allow(non_upper_case_globals)]
pub fn create(thread: &mut Thread, call: &Call) -> Handling {
    let flags = match call.number {
        __NR_fork => 0,
        __NR_vfork => (CLONE_VM | CLONE_VFORK).into(),
        __NR_clone => call.arguments[0] & u64::from(u32::MAX),
        _ => match guest::read(call.arguments[0]) {
            Ok(flags) => flags,
            Err(_) => return Handling::Unchanged,
        },
    };
    // The child must take no signal before GS is its own.
    if thread.signals.hold_all() {
        return Handling::Again;
    }
    let next = call.site.next;
    if flags & u64::from(CLONE_VM) == 0 {
        // Held so that the child's copy is of a whole state.
        let _process = process::lock();
        return Handling::Done(make_child(
            call,
            Child {
                thread,
                flags,
                next,
            },
        ));
    }
    let Some(child) = prepare_sharing(thread, flags) else {
        let mut process = process::lock();
        process.let_go(thread, reason::TOO_MANY_THREADS, call.site.rip);
        process.cache.ledger.detach_slots();
        return Handling::Again;
    };
    // Only the child of a `vfork` goes on in its parent's frames.
    let shares_stack = call.number == __NR_vfork;
    child.call_top = if shares_stack { thread.call_top } else { 0 };
    let outcome = make_child(
        call,
        Child {
            thread: child,
            flags,
            next,
        },
    );
    if outcome.is_err() || is_awaited(flags) {
        child.release();
    }
    Handling::Done(outcome)
}

/// Whether the call returns only when the child has left this address space.
fn is_awaited(flags: u64) -> bool {
    flags & u64::from(CLONE_VFORK | CLONE_THREAD) == u64::from(CLONE_VFORK)
}

/// `None` if there is no room for another thread.
fn prepare_sharing(parent: &mut Thread, flags: u64) -> Option<&'static mut Thread> {
    let process = &mut *process::lock();
    let child = process.threads.acquire(&mut process.cache.ledger).ok()?;
    if parent.is_inside() {
        process.cache.ledger.handover();
    }
    child.registers = parent.registers;
    child.signals = SignalState::inherited_from(&parent.signals);
    if flags & u64::from(CLONE_SIGHAND) == 0 {
        child.adopt_actions();
    }
    child.is_released_by_parent = is_awaited(flags);
    Some(child)
}

/// Returns only in the parent.
fn make_child(call: &Call, child: Child) -> Outcome {
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let result;
    // SAFETY: the child moves to the top of its runtime stack before it touches any stack. If
    // the kernel gave it a stack, that is the program's to have.
    unsafe {
        core::arch::asm!(
            "mov r15, rsp",
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "cmp r15, rsp",
            "je 3f",
            "mov [r12 + {saved_rsp}], rsp",
            "3: mov rsp, [r12 + {runtime_stack}]",
            "mov rdi, r12",
            "mov rsi, r13",
            "mov rdx, r14",
            "call {start_child}",
            "2:",
            saved_rsp = const offset_of!(Thread, registers.general) + 8 * RSP,
            runtime_stack = const offset_of!(Thread, runtime_stack),
            start_child = sym start_child,
            inlateout("rax") u64::from(call.number) => result,
            in("rdi") first, in("rsi") second, in("rdx") third, in("r10") fourth, in("r8") fifth,
            in("r12") child.thread, in("r13") child.flags, in("r14") child.next,
            out("r15") _, out("rcx") _, out("r11") _,
        );
    }
    sys::from_register(result)
}

extern "C" fn start_child(thread: &mut Thread, flags: u64, next: u64) -> ! {
    let mut process = if flags & u64::from(CLONE_VM) != 0 {
        thread.install();
        process::lock()
    } else {
        // SAFETY: `create` forked under the lock.
        let mut locked = unsafe { process::inherit_lock() };
        let process = &mut *locked;
        process.threads.keep_only(thread, &mut process.cache.ledger);
        locked
    };
    thread.is_traced = false;
    if flags & CLONE_CLEAR_SIGHAND != 0 {
        thread.actions().start();
    }
    complete(thread, Ok(0), next);
    thread.resume = process.enter(thread, next);
    drop(process);
    // SAFETY: the thread's registers and `resume` are set, and the lock has been dropped.
    unsafe { switch::leave_runtime() }
}

pub fn end_thread(thread: &mut Thread, call: &Call) -> Handling {
    if thread.is_released_by_parent || thread.has_own_actions() {
        return Handling::Unchanged;
    }
    if thread.signals.hold_all() {
        return Handling::Again;
    }
    // SAFETY: once the area is marked free nothing here touches it, and no signal can come.
    unsafe {
        core::arch::asm!(
            "mov dword ptr [{}], 0",
            "syscall",
            in(reg) thread.in_use.as_ptr(),
            in("rax") __NR_exit,
            in("rdi") call.arguments[0],
            options(noreturn),
        )
    }
}
