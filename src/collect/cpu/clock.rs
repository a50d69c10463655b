//! Measures the core clock while the program runs.
//!
//! The time-stamp counter ticks at a fixed rate and virtual machines hide APERF, so the clock is
//! timed with a chain of dependent multiplications. A core that has just woken runs slower than
//! a busy one, so each burst runs on a core where the program has just been sampled.
//!
//! Sampled time also holds the interrupts of the kernel and of a hypervisor, in which the program
//! gets no cycles. So the clock that is reported is less by their share.

use std::arch::asm;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use super::{processor, procfs};
use crate::recording::cpu::CpuFrame;

/// The latency of a 32-bit `imul` on Intel since Core 2, and on AMD since Zen.
const CYCLES_PER_MULTIPLICATION: u64 = 3;
const MULTIPLICATIONS_PER_LAP: u64 = 64;
const LAPS: u64 = 128;
/// A burst is the fastest of this many chains, which leaves out interrupts and cold code.
const CHAINS: usize = 3;
/// Bursts take about 25 µs. They start frequent, so that a short run gets several.
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(30);

/// After this many bursts, the interrupts are watched once, for this long. A run that ends sooner
/// has too few samples for them to matter.
const BURSTS_BEFORE_WATCH: usize = 4;
const WATCH: Duration = Duration::from_millis(12);

/// The share of the calling thread's time that interrupts take.
fn interrupted_share() -> f32 {
    /// Reading the time takes less, and another program's turn on the core more.
    const INTERRUPT: Range<Duration> = Duration::from_nanos(400)..Duration::from_micros(60);
    /// More than this is a passing storm. Over half is a clock that is slow to read.
    const MOST: f32 = 0.05;
    let (mut watched, mut taken, mut last) = (Duration::ZERO, Duration::ZERO, Instant::now());
    let mut preempted = preemptions();
    while watched < WATCH {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut last, now);
        watched += gap.min(INTERRUPT.end);
        if gap >= INTERRUPT.start {
            // cyclemap's other threads take turns on this core that are as short as interrupts.
            let before = std::mem::replace(&mut preempted, preemptions());
            if gap < INTERRUPT.end && before == preempted {
                taken += gap;
            }
            last = Instant::now();
        }
    }
    match taken.div_duration_f32(watched) {
        share if share > 0.5 => 0.0,
        share => share.min(MOST),
    }
}

/// How often the calling thread has had to give way to another.
fn preemptions() -> i64 {
    // SAFETY: `rusage` is plain data, for which all zeros is a value, and the pointer is valid.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw
    }
}

/// The clock of the calling thread's core, in GHz.
pub(crate) fn burst() -> f32 {
    let fastest = |laps| {
        (0..CHAINS)
            .map(|_| time_chain(laps))
            .min()
            .unwrap_or_default()
    };
    // The difference of two lengths leaves out the cost of reading the time.
    let elapsed = fastest(LAPS + 1).saturating_sub(fastest(1));
    (LAPS * MULTIPLICATIONS_PER_LAP * CYCLES_PER_MULTIPLICATION) as f32 / elapsed.as_nanos() as f32
}

fn time_chain(laps: u64) -> Duration {
    let start = Instant::now();
    // SAFETY: it changes only the registers that it names, and the flags.
    unsafe {
        asm!(
            "lfence",
            "2:",
            ".rept {multiplications}",
            "imul {value:e}, {value:e}",
            ".endr",
            "dec {laps}",
            "jnz 2b",
            "lfence",
            multiplications = const MULTIPLICATIONS_PER_LAP,
            value = inout(reg) 3u32 => _,
            laps = inout(reg) laps => _,
            options(nostack),
        );
    }
    start.elapsed()
}

/// A thread that runs bursts where it is told to. It ends when this is dropped.
pub(crate) struct ClockProbe {
    cores: SyncSender<u32>,
    results: Receiver<f32>,
    last: Instant,
    pause: Duration,
    has_told_of_processor: bool,
}

impl ClockProbe {
    /// The cost of the timer is for [`processor::start`].
    pub(crate) fn start(timer_cost_ns: Option<f64>) -> std::io::Result<Self> {
        let (cores, requests) = mpsc::sync_channel(1);
        let (replies, results) = mpsc::channel();
        std::thread::Builder::new()
            .name("clock".into())
            .spawn(move || {
                let mut others = procfs::allowed_cores(std::process::id()).unwrap_or_default();
                let mut interrupted = 0.0;
                for (bursts, core) in (1..).zip(requests.iter().filter(|&core| move_to(&[core]))) {
                    let _ = replies.send(burst() * (1.0 - interrupted));
                    if bursts == BURSTS_BEFORE_WATCH {
                        others.retain(|&other| other != core);
                        move_to(&others);
                        interrupted = interrupted_share();
                        processor::start(timer_cost_ns);
                    }
                }
            })?;
        let (last, pause) = (Instant::now(), Duration::ZERO);
        Ok(ClockProbe {
            cores,
            results,
            last,
            pause,
            has_told_of_processor: false,
        })
    }

    /// Says that the program was just sampled on `core`, which may start a burst there.
    pub(crate) fn saw_program_on(&mut self, core: u32) {
        if self.last.elapsed() >= self.pause && self.cores.try_send(core).is_ok() {
            self.last = Instant::now();
            self.pause = self.pause.mul_f32(1.1).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
    }

    /// The measurements since the last call.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = CpuFrame> + use<> {
        let bursts = Some(Vec::from_iter(self.results.try_iter())).filter(|it| !it.is_empty());
        let processor = processor::measured().filter(|_| !self.has_told_of_processor);
        self.has_told_of_processor |= processor.is_some();
        let processor = processor.cloned().map(CpuFrame::Processor);
        bursts.map(CpuFrame::Clock).into_iter().chain(processor)
    }
}

/// Binds the calling thread to some cores, if there are any. rustix's sets end at core 1,023.
fn move_to(cores: &[u32]) -> bool {
    let mut mask = vec![0u8; cores.iter().max().map_or(0, |&last| last as usize / 8 + 1)];
    for core in cores {
        mask[*core as usize / 8] |= 1 << (core % 8);
    }
    // SAFETY: the mask is as long as the length that is passed.
    unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, mask.len(), mask.as_ptr()) == 0 }
}
