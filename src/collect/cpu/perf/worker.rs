//! Runs the recorder on a thread of its own.
//!
//! The rings hold only some milliseconds of samples. The recorder can take far longer over one,
//! to read a large library's frame information or to write to a slow disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use crate::collect::cpu::recorder::Recorder;

const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// Roughly what a job takes, besides the data that it owns.
const JOB_BYTES: usize = 512;

type Job = Box<dyn FnOnce(&mut Recorder) + Send>;

#[derive(Default)]
struct Bundle {
    jobs: Vec<Job>,
    bytes: usize,
}

pub(crate) struct Worker {
    unsent: Bundle,
    bundles: Sender<Bundle>,
    backlog_bytes: Arc<AtomicUsize>,
    thread: JoinHandle<io::Result<()>>,
}

impl Worker {
    pub(crate) fn start(mut recorder: Recorder) -> io::Result<Worker> {
        let (bundles, received) = mpsc::channel();
        let backlog_bytes = Arc::new(AtomicUsize::new(0));
        let backlog = Arc::clone(&backlog_bytes);
        let work = move || {
            for Bundle { jobs, bytes } in received {
                jobs.into_iter().for_each(|job| job(&mut recorder));
                backlog.fetch_sub(bytes, Ordering::Relaxed);
            }
            recorder.finish()
        };
        let thread = std::thread::Builder::new().name("recorder".into());
        Ok(Worker {
            unsent: Bundle::default(),
            bundles,
            backlog_bytes,
            thread: thread.spawn(work)?,
        })
    }

    /// Queues a job that owns `bytes` of data. It is done after the next [`send`](Self::send).
    pub(crate) fn queue(&mut self, bytes: usize, job: impl FnOnce(&mut Recorder) + Send + 'static) {
        self.unsent.jobs.push(Box::new(job));
        self.unsent.bytes += JOB_BYTES + bytes;
    }

    pub(crate) fn send(&mut self) {
        let bundle = std::mem::take(&mut self.unsent);
        self.backlog_bytes
            .fetch_add(bundle.bytes, Ordering::Relaxed);
        // If the thread has failed, `finish` says so.
        let _ = self.bundles.send(bundle);
    }

    /// Whether samples should be left in the rings, where the kernel counts those that are lost.
    pub(crate) fn is_full(&self) -> bool {
        self.backlog_bytes.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES
    }

    /// Waits for all jobs to be done, and finishes the recording.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.send();
        drop(self.bundles);
        let outcome = self.thread.join();
        outcome.map_err(|_| io::Error::other("the recorder's thread failed"))?
    }
}
