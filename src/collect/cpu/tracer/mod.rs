//! Samples with `ptrace` where perf events are denied, as they are in a default container.
//!
//! A timer signal inside the program would be cheaper, but it needs code in the program, which
//! static binaries and running processes do not allow, and it takes a signal from the program.

mod sampling;
mod thread;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::SendFlags;

use super::child::{Child, consent_to_tracing};
use super::recorder::{Origin, Recorder};
use super::{Options, Target};
use crate::recording::RunFolder;
use sampling::Tracer;

/// Holds the program before its `exec` until the tracer has it.
pub(crate) struct Handshake {
    program: UnixStream,
    tracer: UnixStream,
}

impl Handshake {
    pub(crate) fn new() -> io::Result<Self> {
        let (program, tracer) = UnixStream::pair()?;
        Ok(Handshake { program, tracer })
    }

    /// The program's part. It is async-signal-safe, and returns too if the tracer has died.
    pub(crate) fn consent(&self) {
        // SAFETY: this process will `exec` or exit without dropping the descriptor.
        unsafe { rustix::io::close(self.tracer.as_raw_fd()) };
        consent_to_tracing();
        let _ = rustix::net::send(&self.program, &[0], SendFlags::NOSIGNAL);
        let _ = (&self.program).read_exact(&mut [0]);
    }
}

pub(crate) struct Session {
    /// Closing it ends the tracer, also when cyclemap is killed. The tracer sends an `errno`, or
    /// 0, once it has seized the program and again when it has written everything.
    control: UnixStream,
    _tracer: Child,
}

impl Session {
    /// `refusal` says why there are no perf events.
    pub(crate) fn start(
        folder: &RunFolder,
        options: &Options,
        target: Target,
        handshake: Option<Handshake>,
        refusal: String,
    ) -> io::Result<Session> {
        let (control, tracer_control) = UnixStream::pair()?;
        let gate = handshake.map(|handshake| handshake.tracer);
        let kept = Vec::from_iter(gate.iter().chain([&tracer_control]).map(AsRawFd::as_raw_fd));
        let work = || {
            let outcome = trace(folder, options, target, gate, &tracer_control, refusal);
            send(&tracer_control, outcome);
        };
        let _tracer = Child::fork(&kept, work)?;
        Ok(Session { control, _tracer })
    }

    /// Waits for the tracer's next word. The first says whether the program is traced.
    pub(crate) fn verdict(&self) -> io::Result<()> {
        let mut errno = [0; 4];
        let received = (&self.control).read_exact(&mut errno);
        received.map_err(|_| io::Error::other("the tracer was killed"))?;
        match i32::from_ne_bytes(errno) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        self.control.shutdown(Shutdown::Write)?;
        self.verdict()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Write);
    }
}

fn trace(
    folder: &RunFolder,
    options: &Options,
    target: Target,
    gate: Option<UnixStream>,
    control: &UnixStream,
    refusal: String,
) -> io::Result<()> {
    if let Some(mut gate) = gate.as_ref() {
        await_consent(gate, control)?;
        gate.read_exact(&mut [0])?;
    }
    let tracer = Tracer::seize(Recorder::new(folder, Origin::Live)?, options, target)?;
    drop(gate);
    send(control, Ok(()));
    control.set_nonblocking(true)?;

    let is_over = move || matches!({ control }.read(&mut [0]), Ok(0));
    tracer.run(is_over, refusal)
}

/// Waits for the program's word, or for cyclemap to give up on starting it.
fn await_consent(gate: &UnixStream, control: &UnixStream) -> io::Result<()> {
    let mut waits = [gate, control].map(|stream| PollFd::new(stream, PollFlags::IN));
    while poll(&mut waits, None).is_err() {}
    match waits[0].revents().is_empty() {
        true => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        false => Ok(()),
    }
}

fn send(mut control: &UnixStream, outcome: io::Result<()>) {
    let errno = outcome.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0);
    let _ = control.write_all(&errno.to_ne_bytes());
}
