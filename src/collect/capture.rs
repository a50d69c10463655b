//! Hides the output of a repeat in the same kind of thing that the first run wrote to, since
//! programs buffer by line on a terminal, and some skip their work for `/dev/null`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;

use rustix::event::PollFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};
use xxhash_rust::xxh3::Xxh3;

use super::replay::poll;

const CHUNK: usize = 1 << 16;
const TAIL_BYTES: usize = 2048;
/// A daemon may go on writing after the run, so only this many more reads are made.
const LAST_READS: usize = 256;

/// What is kept of a hidden stream.
#[derive(Default)]
pub(crate) struct Captured {
    hash: Xxh3,
    tail: Vec<u8>,
}

impl Captured {
    pub(crate) fn hash(&self) -> u64 {
        self.hash.digest()
    }

    pub(crate) fn last_lines(&self, most: usize) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.tail);
        let lines = text.split(['\n', '\r']).filter(|it| !it.trim().is_empty());
        let mut last = Vec::from_iter(lines.rev().take(most).map(str::to_owned));
        last.reverse();
        last
    }

    fn add(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.tail
            .extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }
}

/// cyclemap's end of a hidden stream.
pub(crate) enum Capture {
    /// A terminal, pipe or socket, which must be read while the program runs.
    Flowing(File),
    Stored(File),
    /// A device such as `/dev/null`, to which the program writes as before.
    Device,
}

/// Whether standard output and error lead to the same place, as after `2>&1`.
pub(crate) fn are_joined() -> bool {
    let identity = |fd: BorrowedFd| {
        let metadata = File::from(fd.try_clone_to_owned().ok()?).metadata().ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}

impl Capture {
    /// Makes a stream like `shown`, and gives the program's end too.
    pub(crate) fn like(shown: BorrowedFd) -> io::Result<(Self, OwnedFd)> {
        let file = File::from(shown.try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        let flowing = |ours: OwnedFd, theirs| (Capture::Flowing(ours.into()), theirs);
        Ok(if file.is_terminal() {
            let (master, slave) = terminal_like(shown)?;
            flowing(master, slave)
        } else if kind.is_char_device() && is_sink(&file) {
            (Capture::Device, file.into())
        } else if kind.is_file() || kind.is_block_device() {
            let stored = file_beside(shown).map_or_else(tempfile::tempfile, Ok)?;
            (Capture::Stored(stored.try_clone()?), stored.into())
        } else if kind.is_socket() {
            let (ours, theirs) = UnixStream::pair()?;
            flowing(ours.into(), theirs.into())
        } else {
            let (reader, writer) = io::pipe()?;
            flowing(reader.into(), writer.into())
        })
    }

    /// Returns once `stop` is closed, or the stream is.
    pub(crate) fn read(self, stop: &PipeReader) -> Captured {
        let mut captured = Captured::default();
        let mut buffer = vec![0; CHUNK];
        match self {
            Capture::Flowing(mut stream) => {
                let mut last_reads = 0..LAST_READS;
                while poll(&stream, PollFlags::IN, Some(stop))
                    || (last_reads.next().is_some() && poll(&stream, PollFlags::IN, None))
                {
                    match stream.read(&mut buffer) {
                        Ok(length @ 1..) => captured.add(&buffer[..length]),
                        _ => break,
                    }
                }
            }
            Capture::Stored(file) => {
                let _ = { stop }.read(&mut [0]);
                // The length and the end stand for a file, which may be huge.
                let length = file.metadata().map_or(0, |metadata| metadata.len());
                captured.hash.update(&length.to_le_bytes());
                let read = file.read_at(&mut buffer, length.saturating_sub(CHUNK as u64));
                captured.add(&buffer[..read.unwrap_or(0)]);
            }
            Capture::Device => {}
        }
        captured
    }
}

fn is_sink(device: &File) -> bool {
    let number = |metadata: fs::Metadata| metadata.rdev();
    let mut sinks = ["/dev/null", "/dev/zero", "/dev/full"].into_iter();
    let device = device.metadata().map(number).ok();
    sinks.any(|sink| fs::metadata(sink).map(number).ok() == device)
}

/// A file with no name, on the same disk, where writing costs the same and there was room.
fn file_beside(shown: BorrowedFd) -> Option<File> {
    let path = fs::read_link(format!("/proc/self/fd/{}", shown.as_raw_fd())).ok()?;
    tempfile::tempfile_in(path.parent().filter(|it| *it != "/dev")?).ok()
}

/// The master and the slave of a new terminal with the same size and modes.
fn terminal_like(shown: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    let modes = termios::tcgetattr(shown);
    let _ = modes.and_then(|modes| termios::tcsetattr(&slave, OptionalActions::Now, &modes));
    let _ = termios::tcgetwinsize(shown).and_then(|size| termios::tcsetwinsize(&slave, size));
    Ok((master, slave))
}
