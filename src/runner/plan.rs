//! Which runs follow the first. Repeating a program can do harm or take hours, so without
//! `--runs` it is repeated only if that is projected to be quick.

use std::time::Duration;

use super::Step;
use super::run::Options;
use crate::collect::cuda;
use crate::collect::record::Recorded;
use crate::collect::supervisor::Patience;
use crate::estimate::{Analysis, By, Selection};
use crate::profile::{Device, Profile};
use crate::units::Nanos;

const MAX_TIMING_RUNS: u32 = 5;
const JUDGED_RUNS: usize = 3;
/// A short program is timed again as long as all its timing runs fit into this.
const TIMING_BUDGET_S: f64 = 10.0;
/// What the further runs may be projected to take without `--runs`.
const REPEAT_BUDGET_S: f64 = 60.0;
/// How much slower than native a counting run is taken to be: the whole program on the CPU, and
/// the kernels on the GPU. Both are towards the slow end of what was measured.
const CPU_COUNT_SLOWDOWN: f64 = 3.0;
const GPU_COUNT_SLOWDOWN: f64 = 100.0;
/// What reading the hardware's counters adds for each launch, and the most that are read of a kernel.
const CALIBRATION_S: f64 = 0.035;
const CALIBRATED_LAUNCHES: u64 = 9;
/// A further timing run narrows little once the lines' sampling error is under this share.
const ENOUGH_SAMPLED: f64 = 0.05;

/// A run hangs once it has taken this many times its projection, plus an allowance for translating
/// code or patching kernels. A CPU count so gets 60 times the native time, which even scripts that
/// do nothing but start programs stay under.
const HANG_FACTOR: f64 = 20.0;
const CPU_ALLOWANCE_S: f64 = 20.0;
const GPU_ALLOWANCE_S: f64 = 60.0;
/// Kernels are projected at their worst already.
const KERNEL_HANG_FACTOR: f64 = 3.0;
/// Or once it has used no CPU for this many times the whole first run, plus the allowance.
const IDLE_FACTOR: f64 = 3.0;
const IDLE_ALLOWANCE_S: f64 = 10.0;

/// What the first run showed, and what was asked for.
pub(crate) struct Situation {
    /// Without what windows added, since later runs take none.
    pub wall_s: f64,
    /// The kernels' time, if the program used CUDA.
    pub kernels_s: Option<f64>,
    pub can_count_gpu: bool,
    /// Only a span was timed, which no count could be matched to.
    pub partial: bool,
    pub runs: Option<u32>,
    pub cpu: bool,
    /// Whether the GPU's figures need a counting run, and a calibration run.
    pub count_gpu: bool,
    pub calibrate: bool,
    /// The launches that the latter would measure.
    pub calibrated: u64,
}

/// The runs to make, and the projected seconds of those that are too long, if any are.
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    pub too_long_s: Option<f64>,
}

/// The most runs that may follow the first without `--runs`. Each device takes two besides the
/// timing runs: the CPU counts twice, and the GPU counts and calibrates.
pub(crate) fn most_repeats(options: &Options) -> u32 {
    let devices = 1 + u32::from(options.subject.cpu_too && cuda::has_driver());
    MAX_TIMING_RUNS - 1 + 2 * devices
}

/// Whether a further timing run would narrow the figures of the GPU's lines.
pub(crate) fn gains_from_timing(profile: &Profile) -> bool {
    let lines = Analysis::new(profile, &Selection::default()).rows_on(Device::Gpu, By::Line);
    let times = lines.iter().filter_map(|row| row.costs.time_ns);
    let (error, all) = times.take(10).fold((0.0, 0.0), |sum, it| {
        (sum.0 + it.parts.sampling, sum.1 + it.value)
    });
    all == 0.0 || error > ENOUGH_SAMPLED * all
}

impl Situation {
    pub(crate) fn after(first: &Recorded, profile: &Profile, options: &Options) -> Self {
        let timings = profile.runs.values().flat_map(|run| &run.gpu_timing);
        let pauses = timings.clone().flat_map(|it| &it.pauses);
        let windows = pauses.filter(|it| it.is_window());
        let windows_ns = windows
            .map(|it| it.to.since(it.from).since(it.kernel_time).0)
            .sum();
        let kernels = Vec::from_iter(timings.flat_map(|it| &it.kernels));
        let durations = kernels.iter().flat_map(|it| it.duration);
        let kernels_s = durations.map(|duration| duration.as_f64() / 1e9).sum();
        let calibrated: u64 = (kernels
            .iter()
            .map(|it| it.launches.min(CALIBRATED_LAUNCHES)))
        .sum();
        let is_open = options.runs.is_none() && !kernels.is_empty();
        let analysis = is_open.then(|| Analysis::new(profile, &Selection::default()));
        Situation {
            wall_s: first.end.wall.since(Nanos(windows_ns)).as_f64() / 1e9,
            kernels_s: cuda::used_cuda(&first.folder).then_some(kernels_s),
            can_count_gpu: cuda::can_count(&first.folder),
            partial: options.subject.span.is_some(),
            runs: options.runs,
            cpu: options.subject.cpu_too,
            count_gpu: analysis.as_ref().is_none_or(|it| it.gpu.lacks_counts()),
            calibrate: options.calibrate || analysis.is_none_or(|it| it.gpu.lacks_calibration()),
            calibrated: match options.calibrate {
                true => calibrated,
                false => calibrated.min(4 * cuda::calibration::BRIEF_LAUNCHES as u64),
            },
        }
    }

    /// Counts come first, since they add the most should the user lose patience.
    pub(crate) fn plan(&self) -> Plan {
        let on_gpu = self.kernels_s.is_some();
        let counts_gpu = on_gpu && self.can_count_gpu;
        let counting = [
            (counts_gpu && self.count_gpu, Step::Count(Device::Gpu)),
            (!on_gpu || self.cpu, Step::Count(Device::Cpu)),
            (counts_gpu && self.calibrate, Step::Calibrate),
        ];
        let counting = counting.into_iter().filter(|step| step.0 && !self.partial);
        let mut steps: Vec<_> = counting.map(|step| step.1).collect();
        let most = if self.partial { 1 } else { MAX_TIMING_RUNS };
        let timing_runs = self
            .runs
            .unwrap_or(most.min((TIMING_BUDGET_S / self.wall_s) as u32));
        steps.extend((1..timing_runs).map(|_| Step::Time));
        let too_long = |steps: &[Step]| {
            let projected_s = steps.iter().map(|&step| self.projected_s(step)).sum();
            Some(projected_s).filter(|&it| self.runs.is_none() && it > REPEAT_BUDGET_S)
        };
        let too_long_s = too_long(&steps);
        if too_long_s.is_some() {
            // Patched kernels can be too slow in a program that is quick.
            steps.retain(|&step| on_gpu && step != Step::Count(Device::Gpu));
        }
        if too_long(&steps).is_some() {
            steps.clear();
        }
        Plan { steps, too_long_s }
    }

    /// Whether a timing run is made only if it narrows the figures, once there have been so many.
    /// A program that is quick enough gets those that `diff` needs for a verdict.
    pub(crate) fn is_optional(&self, timing_runs: usize) -> bool {
        let is_planned_here = self.kernels_s.is_some() && !self.cpu && self.runs.is_none();
        let is_quick = self.wall_s * JUDGED_RUNS as f64 <= TIMING_BUDGET_S;
        is_planned_here && (timing_runs >= JUDGED_RUNS || !(is_quick || self.count_gpu))
    }

    /// The counting run that may follow some steps, to check work that could not be measured.
    pub(crate) fn recount(&self, steps: &[Step]) -> Option<Step> {
        let count = Step::Count(Device::Cpu);
        let all = steps.iter().chain([&count]);
        let fits = all.map(|&step| self.projected_s(step)).sum::<f64>() <= REPEAT_BUDGET_S;
        (self.runs.is_none() && steps.contains(&count) && fits).then_some(count)
    }

    pub(crate) fn patience(&self, step: Step) -> Patience {
        let (total_s, idle_s) = match step {
            // The counters hang a kernel that waits for the host, so this gives up sooner.
            Step::Calibrate => {
                let total_s = IDLE_ALLOWANCE_S + self.projected_s(step) * KERNEL_HANG_FACTOR;
                (total_s, total_s)
            }
            // A process may sleep for as long as its kernels run.
            Step::Count(Device::Gpu) => {
                let kernels_s =
                    self.kernels_s.unwrap_or(0.0) * GPU_COUNT_SLOWDOWN * KERNEL_HANG_FACTOR;
                let total_s = GPU_ALLOWANCE_S + self.wall_s * HANG_FACTOR + kernels_s;
                (total_s, total_s)
            }
            _ => (
                CPU_ALLOWANCE_S + self.projected_s(step) * HANG_FACTOR,
                IDLE_ALLOWANCE_S + self.wall_s * IDLE_FACTOR,
            ),
        };
        let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        Patience {
            total: duration(total_s),
            idle: duration(idle_s),
        }
    }

    pub(crate) fn projected_s(&self, step: Step) -> f64 {
        match step {
            Step::Time => self.wall_s,
            Step::Calibrate => {
                let serialized_s = self.kernels_s.unwrap_or(0.0);
                self.wall_s + serialized_s + self.calibrated as f64 * CALIBRATION_S
            }
            Step::Count(Device::Cpu) => self.wall_s * CPU_COUNT_SLOWDOWN,
            Step::Count(Device::Gpu) | Step::CountEither => {
                self.wall_s + self.kernels_s.unwrap_or(0.0) * GPU_COUNT_SLOWDOWN
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Step::{Calibrate, Count, Time};

    fn cpu_program(wall_s: f64) -> Situation {
        Situation {
            wall_s,
            kernels_s: None,
            can_count_gpu: true,
            partial: false,
            runs: None,
            cpu: false,
            count_gpu: true,
            calibrate: false,
            calibrated: 0,
        }
    }

    impl Situation {
        fn steps(&self) -> Result<Vec<Step>, f64> {
            let plan = self.plan();
            plan.too_long_s.map_or(Ok(plan.steps), Err)
        }
    }

    #[test]
    fn what_windows_gave_is_not_run_for_and_a_slow_count_leaves_the_rest() {
        let cuda = |count_gpu| Situation {
            kernels_s: Some(2.0),
            count_gpu,
            calibrate: count_gpu,
            ..cpu_program(4.0)
        };
        assert_eq!(cuda(false).steps(), Ok(vec![Time]));
        assert!(cuda(false).is_optional(1) && !cuda(true).is_optional(1));
        let quick = Situation {
            wall_s: 3.0,
            ..cuda(false)
        };
        assert_eq!([2, 3].map(|it| quick.is_optional(it)), [false, true]);
        assert_eq!(cuda(true).plan().steps, [Calibrate, Time]);
        assert_eq!(cuda(true).plan().too_long_s, Some(214.0));
    }

    #[test]
    fn a_program_is_repeated_as_often_as_fits() {
        let count = Count(Device::Cpu);
        assert_eq!(
            cpu_program(0.01).steps(),
            Ok(vec![count, Time, Time, Time, Time])
        );
        assert_eq!(cpu_program(4.0).steps(), Ok(vec![count, Time]));
        assert_eq!(cpu_program(15.0).steps(), Ok(vec![count]));
        assert_eq!(cpu_program(30.0).steps(), Err(90.0));
        let consented = Situation {
            runs: Some(2),
            ..cpu_program(3000.0)
        };
        assert_eq!(consented.steps(), Ok(vec![count, Time]));
    }

    #[test]
    fn a_second_count_must_fit_and_is_not_added_to_the_runs_asked_for() {
        let recounts = |it: Situation| it.recount(&it.steps().unwrap()).is_some();
        let asked = Situation {
            runs: Some(2),
            ..cpu_program(1.0)
        };
        assert_eq!(
            [cpu_program(4.0), cpu_program(15.0), asked].map(recounts),
            [true, false, false]
        );
    }

    #[test]
    fn the_gpu_is_the_subject_of_a_cuda_program() {
        let cuda = Situation {
            kernels_s: Some(0.1),
            ..cpu_program(8.0)
        };
        assert_eq!(cuda.steps(), Ok(vec![Count(Device::Gpu)]));
        let all = Situation {
            cpu: true,
            calibrate: true,
            ..cuda
        };
        assert_eq!(
            all.steps(),
            Ok(vec![Count(Device::Gpu), Count(Device::Cpu), Calibrate])
        );
        assert_eq!(
            Situation {
                can_count_gpu: false,
                ..cuda
            }
            .steps(),
            Ok(vec![])
        );
    }

    #[test]
    fn the_slowest_healthy_runs_are_not_taken_to_hang() {
        for wall_s in [0.001, 1.0, 3600.0] {
            let cuda = Situation {
                kernels_s: Some(wall_s),
                ..cpu_program(wall_s)
            };
            let gpu = cuda.patience(Count(Device::Gpu));
            assert!(gpu.idle.min(gpu.total).as_secs_f64() > 200.0 * wall_s + 30.0);
            let cpu = cuda.patience(Count(Device::Cpu));
            assert!(cpu.total.as_secs_f64() > 30.0 * wall_s + 10.0);
            assert!(cpu.idle.as_secs_f64() > 2.0 * wall_s);
        }
    }

    #[test]
    fn a_span_is_never_counted() {
        let span = Situation {
            partial: true,
            ..cpu_program(1.0)
        };
        assert_eq!(span.steps(), Ok(vec![]));
        assert_eq!(
            Situation {
                runs: Some(2),
                ..span
            }
            .steps(),
            Ok(vec![Time])
        );
    }
}
