//! The kernel gives a traced process no new rights. One that has just started a program that has
//! some, such as `sudo`, starts it once more when it has been let go.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::code::Code;
use super::stub;
use crate::collect::cpu::procfs;
use crate::collect::cpu::ptrace::{CODE_SEGMENT_64, Tracee};
use crate::collect::cpu::records::Task;

/// For a thread that has stopped at the end of an `exec`, and is about to be let go.
pub fn start_over(tracee: Tracee) -> Option<()> {
    let task = Task {
        pid: tracee.0,
        tid: tracee.0,
    };
    let executable = procfs::task_file(task, "exe");
    let program = std::fs::metadata(&executable).ok()?;
    let has_rights = program.mode() & (libc::S_ISUID | libc::S_ISGID) != 0
        || rustix::fs::getxattr(&executable, "security.capability", &mut [0_u8; 64]).is_ok();
    let code = has_rights.then(|| Code::open(task).ok())??;
    tracee.registers().filter(|it| it.cs == CODE_SEGMENT_64)?;

    let vector = std::fs::read(procfs::task_file(task, "auxv")).ok()?;
    let mut entries = vector
        .as_chunks()
        .0
        .iter()
        .map(|&it| u128::from_le_bytes(it));
    let name = (entries.find(|&it| it as u64 == libc::AT_EXECFN)? >> 64) as u64;
    // It is the last thing on the stack, before a null pointer.
    let bytes = code.read(name, (code.region(name)?.range.end - name) as usize)?;
    let path = OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?);
    // A script's name would get its interpreter's arguments.
    let named = std::fs::metadata(Path::new(&procfs::task_file(task, "cwd")).join(path)).ok()?;
    ((named.dev(), named.ino()) == (program.dev(), program.ino())).then_some(())?;

    // The stack holds the number of arguments, and then the arguments and the environment.
    let own = stub::step(tracee).then(|| tracee.registers())??;
    let arguments = own.rsp + 8;
    let environment = arguments + 8 * (code.word(own.rsp)? + 1);
    let call = [name, arguments, environment, 0, 0, 0];
    stub::divert(&code, tracee, &own, libc::SYS_execve, call).map(drop)
}
