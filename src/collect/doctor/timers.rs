//! What the timers resolve in practice. `clock_getres` claims 1 ns for nearly all of them.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_getres};

use crate::collect::host::{read_clock, sharpen_sleeps};
use crate::recording::probes::{Device, Timer};

const WATCH_FOR: Duration = Duration::from_millis(10);

pub(crate) fn measure() -> Vec<Timer> {
    let (wall, cpu) = (libc::CLOCK_MONOTONIC, libc::CLOCK_THREAD_CPUTIME_ID);
    // Here `clock_getres` is right, while a thread that shares its core sees only every few ticks.
    let tick = clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64;
    let intervals = "the shortest interval of CPU samples and counters";
    vec![
        watch("CLOCK_MONOTONIC", wall, "wall times, and every timestamp"),
        watch("thread CPU time", cpu, "the cost of a sample"),
        timer(
            "scheduler tick",
            Some(tick),
            "the split of user and system time",
        ),
        timer("timed wake-up", shortest_sleep_ns(), intervals),
    ]
}

fn timer(name: &str, resolution_ns: Option<u64>, used_for: &str) -> Timer {
    Timer {
        name: name.to_owned(),
        resolution_ns: resolution_ns.map(|ns| ns as f64),
        read_ns: None,
        used_for: used_for.to_owned(),
    }
}

fn watch(name: &str, clock: libc::clockid_t, used_for: &str) -> Timer {
    const BURST: usize = 64;
    let read = || read_clock(clock);
    let (mut step, mut burst_time) = (None::<u64>, Duration::MAX);
    let (mut before, begun) = (read(), Instant::now());
    while begun.elapsed() < WATCH_FOR {
        let (mut reads, start) = ([None; BURST], Instant::now());
        reads.fill_with(read);
        burst_time = burst_time.min(start.elapsed());
        for now in reads {
            let moved = before.zip(now).map(|(before, now)| now.since(before).0);
            step = moved.filter(|&ns| ns > 0).into_iter().chain(step).min();
            before = now;
        }
    }
    Timer {
        read_ns: before.map(|_| burst_time.as_nanos() as f64 / BURST as f64),
        ..timer(name, step, used_for)
    }
}

/// The kernel's high-resolution timer, which also drives sampling where there is no PMU.
fn shortest_sleep_ns() -> Option<u64> {
    let sleep = |_| {
        let start = Instant::now();
        std::thread::sleep(Duration::from_micros(5));
        start.elapsed()
    };
    let sleeper = std::thread::spawn(move || {
        sharpen_sleeps();
        std::array::from_fn(sleep)
    });
    let mut sleeps: [Duration; 51] = sleeper.join().ok()?;
    sleeps.sort();
    Some(sleeps[sleeps.len() / 2].as_nanos() as u64)
}

pub(super) fn of_gpu((index, device): (u32, &Device)) -> Option<Timer> {
    let (name, step) = (format!("GPU {index} globaltimer"), device.timer_step_ns?);
    Some(timer(&name, Some(step), "kernels' start and end"))
}
