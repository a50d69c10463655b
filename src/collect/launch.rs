//! Starts a program in a process that is held before its `exec`, so that collectors can attach
//! to it and miss nothing.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::Program;
use crate::recording::run::Exit;
use crate::units::Nanos;

/// The program could not be started.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("cannot find `{0}`; check the name, or give its path")]
    NotFound(String),
    #[error("cannot find `{0}` in PATH; to run the one in this folder, write ./{0}")]
    NotInPath(String),
    #[error("cannot run `{0}`: its interpreter or dynamic loader is missing; see `file {0}`")]
    NoInterpreter(String),
    #[error("cannot run `{0}`: {1}; check that it is a program and that you may execute it")]
    Refused(String, io::Error),
}

impl LaunchError {
    /// The status that a shell would give.
    pub(crate) fn status(&self) -> u8 {
        match self {
            LaunchError::Refused(..) => 126,
            _ => 127,
        }
    }
}

/// What replaces the program's standard input, output and error. `None` is cyclemap's own.
#[derive(Default)]
pub struct Streams {
    pub input: Option<OwnedFd>,
    pub output: Option<OwnedFd>,
    pub error: Option<OwnedFd>,
}

impl Program {
    /// Looks up a command line's program as a shell would.
    pub(crate) fn find(command: &[OsString]) -> Result<Self, LaunchError> {
        let name = command.first().map_or(OsStr::new(""), OsString::as_os_str);
        let shown = || name.to_string_lossy().into_owned();
        let candidates: Vec<PathBuf> = if name.as_bytes().contains(&b'/') {
            vec![name.into()]
        } else {
            let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
            let files = std::env::split_paths(&path).map(|folder| match folder.as_os_str().len() {
                0 => Path::new(".").join(name),
                _ => folder.join(name),
            });
            files.filter(|file| file.is_file()).collect()
        };
        let Some(file) = candidates.iter().find(|file| is_executable(file)) else {
            return Err(if candidates.iter().any(|file| file.exists()) {
                LaunchError::Refused(shown(), io::ErrorKind::PermissionDenied.into())
            } else if Path::new(name).is_file() {
                LaunchError::NotInPath(shown())
            } else {
                LaunchError::NotFound(shown())
            });
        };
        let (mut executable, mut arguments) = (file.clone(), command.to_vec());
        if is_bare_script(file) {
            arguments.splice(..1, [SHELL.into(), file.into()]);
            executable = SHELL.into();
        }
        Ok(Program {
            executable,
            arguments,
            environment: Vec::new(),
        })
    }

    /// cyclemap's own environment in its order, with this program's variables on top.
    fn whole_environment(&self) -> Vec<OsString> {
        let mut variables: Vec<_> = std::env::vars_os().collect();
        for (name, value) in &self.environment {
            variables.retain(|(existing, _)| existing != name);
            variables.push((name.clone(), value.clone()));
        }
        let join = |(name, value): (OsString, OsString)| [name, value].join(OsStr::new("="));
        variables.into_iter().map(join).collect()
    }
}

const SHELL: &str = "/bin/sh";

/// Text without a `#!` line, which the kernel refuses and shells give to [`SHELL`].
fn is_bare_script(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(128).read_to_end(&mut start));
    read.is_ok() && !start.starts_with(b"#!") && !start.contains(&0)
}

fn is_executable(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

/// The program's process. If it is dropped before [`release`](Self::release), it ends without
/// having run anything, and so it does when cyclemap dies.
pub(crate) struct Process {
    pid: libc::pid_t,
    name: String,
    gate: Option<PipeWriter>,
    /// Closed by a successful `exec`, or given the `errno` of a failed one.
    verdict: PipeReader,
}

/// How a process ended, and the CPU time that the kernel charged to it.
pub(crate) struct Usage {
    pub exit: Exit,
    pub user: Nanos,
    pub system: Nanos,
}

impl Process {
    /// Forks. `before_exec` runs in the child, and must be async-signal-safe.
    pub(crate) fn hold(
        program: &Program,
        streams: Streams,
        before_exec: &dyn Fn(),
    ) -> io::Result<Self> {
        let executable = CString::new(program.executable.as_os_str().as_bytes())?;
        let arguments = c_strings(program.arguments.clone())?;
        let environment = c_strings(program.whole_environment())?;
        let (argv, envp) = (pointers(&arguments), pointers(&environment));
        let (gate_reader, gate) = io::pipe()?;
        let (verdict, verdict_writer) = io::pipe()?;
        // SAFETY: the child makes only async-signal-safe calls, on memory prepared above, and
        // leaves by `exec` or `_exit`.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::close(gate.as_raw_fd());
                for (fd, stream) in (0..).zip([&streams.input, &streams.output, &streams.error]) {
                    if let Some(stream) = stream {
                        libc::dup2(stream.as_raw_fd(), fd);
                    }
                }
                // Rust's runtime ignores SIGPIPE, and an ignored signal would survive `exec`.
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                if (&gate_reader).read_exact(&mut [0]).is_ok() {
                    before_exec();
                    libc::execvpe(executable.as_ptr(), argv.as_ptr(), envp.as_ptr());
                    let errno = *libc::__errno_location();
                    let _ = (&verdict_writer).write(&errno.to_ne_bytes());
                }
                libc::_exit(127);
            }
            pid
        };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Process {
            pid,
            name: program.executable.display().to_string(),
            gate: Some(gate),
            verdict,
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.unsigned_abs()
    }

    /// Lets the process `exec`, and waits until it has.
    pub(crate) fn release(&mut self) -> Result<(), LaunchError> {
        if let Some(mut gate) = self.gate.take() {
            // A process that has already been killed reports that through `wait`.
            let _ = gate.write_all(&[0]);
        }
        let mut errno = [0; 4];
        if self.verdict.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        let _ = self.wait();
        Err(match i32::from_ne_bytes(errno) {
            libc::ENOENT => LaunchError::NoInterpreter(self.name.clone()),
            errno => LaunchError::Refused(self.name.clone(), io::Error::from_raw_os_error(errno)),
        })
    }

    pub(crate) fn wait(&mut self) -> io::Result<Usage> {
        let mut status = 0;
        // SAFETY: `rusage` is plain data, for which all zeros is a value.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are valid for the call.
        while unsafe { libc::wait4(self.pid, &mut status, 0, &mut usage) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let nanos = |time: libc::timeval| {
            Nanos(time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_usec.unsigned_abs() * 1000)
        };
        Ok(Usage {
            exit: if libc::WIFSIGNALED(status) {
                Exit::Signal(libc::WTERMSIG(status) as u8)
            } else {
                Exit::Code(libc::WEXITSTATUS(status) as u8)
            },
            user: nanos(usage.ru_utime),
            system: nanos(usage.ru_stime),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.gate.take().is_some() {
            let _ = self.wait();
        }
    }
}

fn c_strings(strings: Vec<OsString>) -> io::Result<Vec<CString>> {
    let convert = |string: OsString| Ok(CString::new(string.into_vec())?);
    strings.into_iter().map(convert).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const libc::c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr());
    pointers.chain([std::ptr::null()]).collect()
}
