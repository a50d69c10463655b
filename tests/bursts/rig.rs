//! Times a program, and looks at what bursts and anchors have recorded.

use std::process::Output;
use std::time::{Duration, Instant};

use cyclemap::profile::Profile;
use cyclemap::recording::RunFolder;
use cyclemap::recording::bursts::Obstacle;
use cyclemap::recording::cpu::CpuFrame;
use cyclemap::resolve::Resolver;

use crate::support::{Sandbox, skip, succeed};

/// Only a test that has failed waits for this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// `None`, and the test is skipped, where there can be no bursts or a PMU counts instead.
pub fn sandbox() -> Option<Sandbox> {
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let has_pmu = ["cpu", "cpu_core"].iter().any(|it| {
        std::path::Path::new("/sys/bus/event_source/devices")
            .join(it)
            .exists()
    });
    let refusal = (cyclemap::collect::cpu::probe().refusal)
        .or(yama
            .is_ok_and(|it| it.trim() != "0")
            .then(|| "Yama limits ptrace".into()))
        .or(has_pmu.then(|| "a PMU counts in place of bursts".into()));
    refusal
        .inspect(|it| skip(it))
        .is_none()
        .then(Sandbox::default)
}

/// `source` is relative to `tests`.
pub fn build(sandbox: &Sandbox, source: &str, flags: &[&str]) -> String {
    let flags = [&["-O1", "-pthread"], flags].concat();
    sandbox.compile("gcc", &format!("tests/{source}"), &flags)
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub struct Timed {
    pub output: Output,
    pub bursts: usize,
    pub obstacles: Vec<Obstacle>,
    folder: RunFolder,
}

impl Timed {
    /// The command must succeed.
    #[track_caller]
    pub fn run(sandbox: &Sandbox, command: &[&str]) -> Timed {
        let _ = std::fs::remove_dir_all(sandbox.path("runs"));
        let record = [
            "record",
            "--pass",
            "time",
            "--no-stacks",
            "-o",
            "runs",
            "--",
        ];
        let output = succeed(sandbox.cyclemap(&record).args(command));
        let folder = RunFolder::find(&sandbox.path("runs")).unwrap().remove(0);
        let (mut bursts, mut obstacles) = (0, Vec::new());
        let visit = |_, frame| match frame {
            CpuFrame::Burst { .. } => bursts += 1,
            CpuFrame::Obstacle(obstacle) => obstacles.push(obstacle),
            _ => {}
        };
        folder.read(&mut Vec::new(), visit).unwrap();
        Timed {
            output,
            bursts,
            obstacles,
            folder,
        }
    }

    /// Gives a command ever more milliseconds as its last argument, until a run is enough.
    #[track_caller]
    pub fn until(sandbox: &Sandbox, command: &[&str], is_enough: impl Fn(&Timed) -> bool) -> Timed {
        let (mut length, mut last) = (150, None);
        wait_until("a run was enough", || {
            let timed = Timed::run(sandbox, &[command, &[&length.to_string()]].concat());
            length = (2 * length).min(5000);
            is_enough(last.insert(timed))
        });
        last.unwrap()
    }

    pub fn resolve(&self) -> Profile {
        let mut resolver = Resolver::new(false);
        resolver.add(&self.folder).unwrap();
        resolver.into_profile()
    }
}
