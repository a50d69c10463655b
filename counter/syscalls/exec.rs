//! Follows `exec`: the counter is executed in the new program's place, with the program's file
//! open and named in the environment. What it cannot count is executed as it is, with a notice.

use core::ffi::CStr;
use core::mem::offset_of;

use super::{Call, Handling, own_executable};
use crate::base::file::{self, File};
use crate::base::guest;
use crate::base::sys::{self, *};
use crate::base::text::Text;
use crate::launch::{DESCRIPTOR_VARIABLE, Interpreters, Refusal, inspect};
use crate::layout::{FOLDER_VARIABLE, PROGRAM_VARIABLE, reason};
use crate::process;
use crate::thread::Thread;

// An `exec` would keep the mask that deferring a signal has set, so it must not follow one.
core::arch::global_asm!(
    ".globl exec_unless_deferred, exec_made, exec_avoided",
    "exec_unless_deferred:",
    "    cmp byte ptr gs:[{deferred}], 0",
    "    jne exec_avoided",
    "    mov r10, rcx",
    "    mov rax, r9",
    "    syscall",
    "exec_made:",
    "    ret",
    "exec_avoided:",
    "    mov rax, -{interrupted}",
    "    ret",
    deferred = const offset_of!(Thread, signals.deferred),
    interrupted = const EINTR,
);

unsafe extern "C" {
    fn exec_unless_deferred(a: u64, b: u64, c: u64, d: u64, e: u64, number: u64) -> u64;
    safe static exec_made: u8;
    safe static exec_avoided: u8;
}

/// Where the runtime goes on after a signal was deferred at `rip`.
pub fn avoid_exec(rip: u64) -> u64 {
    let about_to = exec_unless_deferred as *const () as u64..&raw const exec_made as u64;
    if about_to.contains(&rip) {
        &raw const exec_avoided as u64
    } else {
        rip
    }
}

/// Returns why it failed.
fn make(thread: &mut Thread, number: u32, [a, b, c, d, e]: [u64; 5]) -> Errno {
    thread.signals.release();
    // SAFETY: a failed `exec` changes nothing, and one that succeeds leaves nothing.
    let result = unsafe { exec_unless_deferred(a, b, c, d, e, number.into()) };
    sys::from_register(result).err().unwrap_or(Errno(ENOEXEC))
}

pub(super) fn intercept(thread: &mut Thread, call: &Call) -> Handling {
    let [a, b, c, d, e, _] = call.arguments;
    let (folder, path, arguments, environment, flags) = match call.number {
        number if number == __NR_execve => (AT_FDCWD, a, b, c, 0),
        _ => (a as i32, b, c, d, e as u32),
    };
    let Ok(path) = guest::read_path(path) else {
        return Handling::Unchanged;
    };
    if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
        return Handling::Unchanged;
    }
    let name = if folder == AT_FDCWD || path.as_bytes().starts_with(b"/") {
        path
    } else if path.as_bytes().is_empty() && flags & AT_EMPTY_PATH == 0 {
        return Handling::Unchanged;
    } else {
        let mut name = Text::format(format_args!("/proc/self/fd/{folder}"));
        name.push(if path.as_bytes().is_empty() {
            b""
        } else {
            b"/"
        });
        name.push(path.as_bytes());
        name
    };
    match execute(thread, name.as_c_str(), arguments, environment) {
        Errno(EINTR) => Handling::Again,
        errno => Handling::Done(Err(errno)),
    }
}

/// Executes a program with the two lists at these addresses, and returns why that failed.
pub fn execute(thread: &mut Thread, name: &CStr, arguments: u64, environment: u64) -> Errno {
    let (counter, folder, executable) = {
        let mut process = process::lock();
        if thread.is_inside() {
            process.cache.ledger.handover();
        }
        (
            process.counter.clone(),
            process.cache.ledger.folder().clone(),
            process.executable.clone(),
        )
    };
    let path = if own_executable::is_link_to_it(name.to_bytes()) {
        executable.as_c_str()
    } else {
        name
    };
    let mut interpreters = Interpreters::default();
    let reason = match inspect(path, &mut interpreters) {
        Err(Refusal::Fails(errno)) => return errno,
        Err(Refusal::Uncounted(reason)) => reason,
        Ok(_) if thread.is_traced => reason::TRACED,
        Ok(_) if !can_follow(&counter, &folder) => reason::NO_ACCESS,
        Ok(file) => {
            let request = Request {
                name,
                interpreters: &interpreters,
                arguments,
                environment,
            };
            let outcome = request.execute(thread, &file, &counter, &folder);
            return outcome.unwrap_or_else(|errno| errno);
        }
    };
    let notice = process::lock().cache.ledger.notice(reason, path.to_bytes());
    let errno = make(
        thread,
        __NR_execve,
        [path.as_ptr() as u64, arguments, environment, 0, 0],
    );
    process::lock().cache.ledger.withdraw(notice);
    errno
}

/// It cannot after the program has changed its user or its root folder.
fn can_follow(counter: &Text, folder: &Text) -> bool {
    file::check_access(counter.as_c_str(), X_OK)
        .and(file::check_access(folder.as_c_str(), W_OK))
        .is_ok()
}

struct Request<'a> {
    name: &'a CStr,
    interpreters: &'a Interpreters,
    arguments: u64,
    environment: u64,
}

impl Request<'_> {
    fn execute(
        &self,
        thread: &mut Thread,
        file: &File,
        counter: &Text,
        folder: &Text,
    ) -> Outcome<Errno> {
        let descriptor = Text::format(format_args!("{}", file.descriptor()));
        let variables = [
            variable(FOLDER_VARIABLE, folder.as_bytes()),
            variable(PROGRAM_VARIABLE, self.name.to_bytes()),
            variable(DESCRIPTOR_VARIABLE, descriptor.as_bytes()),
        ];
        // A script's own name takes the place of the first argument, after its interpreters.
        let is_script = self.interpreters.arguments().next().is_some();
        let leading = self
            .interpreters
            .arguments()
            .chain(is_script.then_some(self.name));
        let pointer = |word: &CStr| Ok(word.as_ptr() as u64);
        let (leading, added) = (
            leading.map(pointer),
            variables.iter().map(Text::as_c_str).map(pointer),
        );
        let arguments = leading.chain(list(self.arguments).skip(is_script.into()));
        let environment = list(self.environment).chain(added);
        let mut room = thread.exec_lists();
        let lists = [store(&mut room, arguments)?, store(&mut room, environment)?];
        Ok(make(
            thread,
            __NR_execve,
            [counter.as_c_str().as_ptr() as u64, lists[0], lists[1], 0, 0],
        ))
    }
}

fn variable(name: &str, value: &[u8]) -> Text {
    let mut text = Text::format(format_args!("{name}="));
    text.push(value);
    text
}

/// Writes pointers and a null one at the start of the room, and returns their address.
fn store(room: &mut &mut [u64], pointers: impl Iterator<Item = Outcome>) -> Outcome {
    let address = room.as_ptr() as u64;
    for pointer in pointers.chain([Ok(0)]) {
        *room.split_off_first_mut().ok_or(Errno(E2BIG))? = pointer?;
    }
    Ok(address)
}

/// The pointers before the null one. Linux takes a null list for an empty one.
fn list(address: u64) -> impl Iterator<Item = Outcome> {
    let words = (address..).step_by(8).map(guest::read::<u64>);
    words
        .take(if address == 0 { 0 } else { usize::MAX })
        .take_while(|word| *word != Ok(0))
}
