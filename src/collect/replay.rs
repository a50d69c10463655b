//! Gives every run of a program the same standard input, and shows its output only once.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{OFlags, fcntl_getfl, inotify};

use super::capture::{self, Capture, Captured};
use super::effects::inherited_descriptors;
use super::launch::Streams;

/// More piped input than this is passed on but not kept, and the program is not repeated.
const SPOOL_LIMIT: u64 = 4 << 30;
const CHUNK: usize = 1 << 16;

pub(crate) struct Replay {
    input: Input,
    /// Files on standard input or opened as with `3<FILE`, and where each run starts in them.
    files: Vec<(File, u64)>,
    runs: u32,
}

/// What a run wrote out of sight. That is nothing for the first.
#[derive(Default)]
pub(crate) struct Hidden {
    pub output: Captured,
    /// `None` when it went where the output did.
    error: Option<Captured>,
}

impl Hidden {
    pub(crate) fn error(&self) -> &Captured {
        self.error.as_ref().unwrap_or(&self.output)
    }
}

enum Input {
    /// Passed on as it is: a device such as `/dev/null`, or one of the files that are rewound.
    Direct,
    Pipe(Spool),
    /// `reads` is an inotify descriptor that is readable once the terminal has been read.
    Terminal {
        reads: Option<OwnedFd>,
    },
}

struct Spool {
    source: File,
    /// `None` once the copy is incomplete.
    copy: Option<File>,
    length: u64,
}

/// Whether a path is a pipe that is not replayed, as `mkfifo` and a shell's `<(…)` make.
pub(crate) fn is_other_pipe(path: &std::path::Path) -> bool {
    std::fs::metadata(path).is_ok_and(|file| {
        let is_stream = |fd| {
            let stream = std::fs::metadata(format!("/proc/self/fd/{fd}"));
            stream.is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()))
        };
        file.file_type().is_fifo() && !(0..3).any(is_stream)
    })
}

fn input_file(fd: RawFd) -> Option<(File, u64)> {
    // SAFETY: nothing closes an inherited descriptor.
    let mut file = File::from(
        unsafe { BorrowedFd::borrow_raw(fd) }
            .try_clone_to_owned()
            .ok()?,
    );
    let start = file.stream_position().ok()?;
    let writes = fcntl_getfl(&file)
        .ok()?
        .intersects(OFlags::WRONLY | OFlags::RDWR);
    (!writes && file.metadata().ok()?.is_file()).then_some((file, start))
}

impl Replay {
    pub(crate) fn of_standard_input() -> io::Result<Self> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        let inherited = inherited_descriptors().into_iter();
        let mut files = Vec::from_iter(inherited.filter_map(input_file));
        let input = if file.is_terminal() {
            Input::Terminal {
                reads: watch_terminal(),
            }
        } else if kind.is_fifo() || kind.is_socket() {
            Input::Pipe(Spool {
                source: file,
                copy: tempfile::tempfile().ok(),
                length: 0,
            })
        } else if kind.is_file() {
            let start = file.stream_position()?;
            files.push((file, start));
            Input::Direct
        } else {
            Input::Direct
        };
        Ok(Replay {
            input,
            files,
            runs: 0,
        })
    }

    /// Why another run cannot be given the same input, if it cannot.
    pub(crate) fn obstacle(&self) -> Option<&'static str> {
        match &self.input {
            Input::Pipe(Spool { copy: None, .. }) => {
                Some("its piped input could not be kept; redirect it from a file")
            }
            Input::Terminal { reads: Some(reads) } if poll(reads, PollFlags::IN, None) => {
                Some("it read from the terminal; redirect its input from a file")
            }
            _ => None,
        }
    }

    /// Calls `run` with the streams for one more run. After the first, the output is hidden.
    pub(crate) fn run<T>(&mut self, run: impl FnOnce(Streams) -> T) -> io::Result<(T, Hidden)> {
        let is_repeat = self.runs > 0;
        self.runs += 1;
        for (file, start) in &mut self.files {
            file.seek(SeekFrom::Start(*start))?;
        }
        let (stop, running) = io::pipe()?;
        std::thread::scope(|scope| {
            let (stop, running) = (&stop, running);
            let mut streams = Streams::default();
            match &mut self.input {
                Input::Terminal { .. } if is_repeat => {
                    streams.input = Some(File::open("/dev/null")?.into());
                }
                Input::Pipe(spool) => {
                    let (reader, writer) = io::pipe()?;
                    streams.input = Some(reader.into());
                    scope.spawn(move || spool.feed(writer, stop));
                }
                Input::Terminal { .. } | Input::Direct => {}
            }
            let (mut output, mut error) = (None, None);
            if is_repeat {
                let (capture, writer) = Capture::like(io::stdout().as_fd())?;
                output = Some(scope.spawn(move || capture.read(stop)));
                streams.error = Some(writer.try_clone()?);
                streams.output = Some(writer);
                if !capture::are_joined() {
                    let (capture, writer) = Capture::like(io::stderr().as_fd())?;
                    error = Some(scope.spawn(move || capture.read(stop)));
                    streams.error = Some(writer);
                }
            }
            let result = run(streams);
            drop(running);
            let [output, error] = [output, error].map(|thread| thread?.join().ok());
            let output = output.unwrap_or_default();
            Ok((result, Hidden { output, error }))
        })
    }
}

impl Spool {
    /// Writes what has been kept, and then what still arrives, until the input or the run ends.
    fn feed(&mut self, mut program: PipeWriter, stop: &PipeReader) {
        let _ = rustix::io::ioctl_fionbio(&program, true);
        let mut buffer = vec![0; CHUNK];
        let mut position = 0;
        while let Some(length) = self.next(position, &mut buffer, stop) {
            position += length as u64;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                if !poll(&program, PollFlags::OUT, Some(stop)) {
                    return;
                }
                match program.write(rest) {
                    Ok(written) => rest = &rest[written..],
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => return,
                }
            }
        }
    }

    fn next(&mut self, position: u64, buffer: &mut [u8], stop: &PipeReader) -> Option<usize> {
        if position < self.length {
            let read = self.copy.as_ref()?.read_at(buffer, position);
            return read.ok().filter(|&n| n > 0);
        }
        poll(&self.source, PollFlags::IN, Some(stop)).then_some(())?;
        let length = self.source.read(buffer).ok().filter(|&n| n > 0)?;
        let keep = |copy: &File| copy.write_all_at(&buffer[..length], position).is_ok();
        self.copy
            .take_if(|copy| position >= SPOOL_LIMIT || !keep(copy));
        self.length += length as u64;
        Some(length)
    }
}

/// Whether `fd` is ready. With `stop`, waits until it is, and is false once `stop` is closed.
pub(super) fn poll(fd: &impl AsFd, events: PollFlags, stop: Option<&PipeReader>) -> bool {
    let mut entries = vec![PollFd::new(fd, events)];
    entries.extend(stop.map(|stop| PollFd::new(stop, PollFlags::IN)));
    let timeout = stop.is_none().then(Timespec::default);
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut entries, timeout.as_ref()));
    let is_ready = |entry: &PollFd| !entry.revents().is_empty();
    is_ready(&entries[0]) && !entries.get(1).is_some_and(is_ready)
}

fn watch_terminal() -> Option<OwnedFd> {
    let reads = inotify::init(inotify::CreateFlags::CLOEXEC).ok()?;
    inotify::add_watch(&reads, "/proc/self/fd/0", inotify::WatchFlags::ACCESS).ok()?;
    Some(reads)
}
