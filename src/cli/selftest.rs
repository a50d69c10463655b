//! `cyclemap selftest`: has `cyclemap run` profile this very program running its built-in loops.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::doctor::{Format, own_executable};
use super::output::{Progress, to_stdout};
use super::workspace::Workspace;
use crate::collect::cupti_host::start_driver;
use crate::collect::doctor::trial;
use crate::collect::selftest::{Truth, cpu_loops, gpu_loops};
use crate::estimate::selftest::compare;
use crate::estimate::{Analysis, Selection};
use crate::profile::{Device, Profile, store};
use crate::views::selftest::{self as view, Tested};

const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum DeviceName {
    Cpu,
    Gpu,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Test only this [default: the CPU, and the first GPU if there is one]
    #[arg(long)]
    device: Option<DeviceName>,
    /// The number of timing runs
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Keep the loops' profile
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Be the profiled program, with these numbers of iterations
    #[arg(long, hide = true, value_delimiter = ',')]
    cpu_loops: Vec<u64>,
    #[arg(long, hide = true)]
    gpu_loops: bool,
}

/// The status is 1 if a figure is wrong or missing.
pub fn run(args: Args) -> Result<u8> {
    if args.gpu_loops {
        return gpu_loops::run().map(|()| 0);
    } else if !args.cpu_loops.is_empty() {
        cpu_loops::run(&args.cpu_loops);
        return Ok(0);
    }
    let mut workspace = Workspace::new("selftest")?;
    if let Some(output) = &args.output {
        workspace.claim(output)?;
    }
    let mut tests = Tests {
        cyclemap: own_executable()?,
        runs: args.runs,
        progress: Progress::default(),
        profile: Profile::default(),
    };
    let cpu = (args.device != Some(DeviceName::Gpu)).then(|| tests.cpu());
    let gpu = (args.device != Some(DeviceName::Cpu)).then(|| tests.gpu());
    let devices = cpu.into_iter().chain(gpu).collect::<Result<Vec<_>>>()?;
    drop(tests.progress);
    to_stdout(|out, screen| match args.format {
        Format::Text => view::text(out, screen, &devices),
        Format::Json => view::json(out, &devices),
    })?;
    if args.output.is_some() && !tests.profile.runs.is_empty() {
        workspace.save(&tests.profile)?;
    }
    Ok(u8::from(!view::passed(&devices)))
}

struct Tests {
    cyclemap: PathBuf,
    runs: u32,
    progress: Progress,
    profile: Profile,
}

impl Tests {
    fn cpu(&mut self) -> Result<Tested> {
        self.progress.show("profiling the CPU's loops");
        let (truth, work) = cpu_loops::truth();
        let work: Vec<_> = work.iter().map(u64::to_string).collect();
        self.test(
            Device::Cpu,
            truth,
            &format!("--cpu-loops={}", work.join(",")),
        )
    }

    fn gpu(&mut self) -> Result<Tested> {
        self.progress.show("profiling the GPU's loops");
        if start_driver().is_err() {
            return Ok(skipped(
                "no NVIDIA GPU can be used here; `cyclemap doctor` says why",
            ));
        }
        match gpu_loops::truth() {
            Ok(truth) => self.test(Device::Gpu, truth, "--gpu-loops"),
            Err(error) => Ok(skipped(&format!("the loops do not run: {error:#}"))),
        }
    }

    fn test(&mut self, device: Device, truth: Truth, option: &str) -> Result<Tested> {
        let folder =
            tempfile::tempdir().context("cannot make a folder to record in; set TMPDIR")?;
        let profile = self.profile_loops(option, &folder.path().join(store::DEFAULT_PATH))?;
        let analysis = Analysis::new(&profile, &Selection::default());
        let program = self
            .cyclemap
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let mut warnings = analysis.warnings();
        // cyclemap is built without debugging information, which is not the user's to mend.
        warnings.retain(|warning| warning.code != "no-line-info");
        warnings.dedup_by(|a, b| a.code == b.code);
        let tested = Tested {
            device,
            cases: compare(&analysis, &program, &truth.cases),
            hardware: Some(truth.hardware),
            skipped: None,
            warnings,
        };
        drop(analysis);
        self.profile.merge(profile);
        Ok(tested)
    }

    fn profile_loops(&self, option: &str, path: &Path) -> Result<Profile> {
        let mut command = Command::new(&self.cyclemap);
        // Inside a parallel job, `run` would take itself for one of the ranks.
        for (variable, _) in std::env::vars_os() {
            let name = variable.to_string_lossy();
            if name.starts_with("SLURM_") || name.ends_with("RANK") {
                command.env_remove(&variable);
            }
        }
        command
            .args([
                "run",
                "--executions-only",
                "--runs",
                &self.runs.to_string(),
                "-o",
            ])
            .arg(path);
        command
            .arg("--")
            .arg(&self.cyclemap)
            .args(["selftest", option]);
        trial::run(&mut command, PATIENCE)
            .map_err(|how| anyhow!("`cyclemap run` on the loops {how}; see `cyclemap doctor`"))?;
        store::load(path)
    }
}

fn skipped(reason: &str) -> Tested {
    Tested {
        device: Device::Gpu,
        hardware: None,
        skipped: Some(reason.to_owned()),
        cases: Vec::new(),
        warnings: Vec::new(),
    }
}
