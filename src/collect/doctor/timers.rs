//! What the timers resolve in practice. `clock_getres` claims 1 ns for nearly all of them.

use std::time::{Duration, Instant};

use crate::collect::host::{read_clock, sharpen_sleeps};
use crate::recording::probes::{Device, Timer};
use crate::units::Nanos;

const WATCH_FOR: Duration = Duration::from_millis(10);

pub fn measure() -> Vec<Timer> {
    let clock = |name, clock, used_for| watch(name, used_for, || read_clock(clock));
    vec![
        clock(
            "CLOCK_MONOTONIC",
            libc::CLOCK_MONOTONIC,
            "wall times, and every timestamp",
        ),
        clock(
            "thread CPU time",
            libc::CLOCK_THREAD_CPUTIME_ID,
            "the cost of a sample",
        ),
        scheduler_tick(),
        shortest_sleep(),
    ]
}

fn watch(name: &str, used_for: &str, read: impl Fn() -> Option<Nanos>) -> Timer {
    const BURST: usize = 64;
    let (mut step, mut burst_time) = (None::<u64>, Duration::MAX);
    let (mut before, begun) = (read(), Instant::now());
    while begun.elapsed() < WATCH_FOR {
        let (mut reads, start) = ([None; BURST], Instant::now());
        reads.fill_with(&read);
        burst_time = burst_time.min(start.elapsed());
        for now in reads {
            let moved = before.zip(now).map(|(before, now)| now.since(before).0);
            step = moved.filter(|&ns| ns > 0).into_iter().chain(step).min();
            before = now;
        }
    }
    Timer {
        name: name.to_owned(),
        resolution_ns: step.map(|ns| ns as f64),
        read_ns: before.map(|_| burst_time.as_nanos() as f64 / BURST as f64),
        used_for: used_for.to_owned(),
    }
}

/// Here `clock_getres` is right, while a thread that shares its core sees only every few ticks.
fn scheduler_tick() -> Timer {
    let mut tick = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the call.
    let status = unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &mut tick) };
    Timer {
        name: "scheduler tick".to_owned(),
        resolution_ns: (status == 0).then_some(tick.tv_nsec as f64),
        read_ns: None,
        used_for: "the split of user and system time".to_owned(),
    }
}

/// The kernel's high-resolution timer, which also drives sampling where there is no PMU.
fn shortest_sleep() -> Timer {
    let sleep = |_| {
        let start = Instant::now();
        std::thread::sleep(Duration::from_micros(5));
        start.elapsed()
    };
    let mut sleeps: Vec<_> = std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| {
            sharpen_sleeps();
            (0..51).map(sleep).collect()
        });
        sleeper.join().unwrap_or_default()
    });
    sleeps.sort();
    Timer {
        name: "timed wake-up".to_owned(),
        resolution_ns: sleeps
            .get(sleeps.len() / 2)
            .map(|median| median.as_nanos() as f64),
        read_ns: None,
        used_for: "the shortest interval of CPU samples and counters".to_owned(),
    }
}

pub(super) fn of_gpu((index, device): (u32, &Device)) -> Option<Timer> {
    Some(Timer {
        name: format!("GPU {index} globaltimer"),
        resolution_ns: Some(device.timer_step_ns? as f64),
        read_ns: None,
        used_for: "kernels' start and end".to_owned(),
    })
}
