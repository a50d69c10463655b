//! `cyclemap selftest`.

use super::flags;
use super::output::{Terminal, TextOrJson, to_stdout};
use crate::estimate::selftest::passed;
use crate::profile::Device;
use crate::runner::selftest;
use crate::views::selftest as view;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
    /// Test only this [default: the CPU, and the first GPU if there is one]
    #[arg(long, value_parser = flags::device())]
    device: Option<Device>,
    /// The number of timing runs
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Keep the loops' profile
    #[arg(short, long, value_name = "FILE")]
    output: Option<std::path::PathBuf>,
    /// Be the profiled program, with these numbers of iterations
    #[arg(long, hide = true, value_delimiter = ',')]
    cpu_loops: Vec<u64>,
    #[arg(long, hide = true)]
    gpu_loops: bool,
}

/// The status is 1 if a figure is wrong or missing.
pub fn run(args: Args) -> anyhow::Result<u8> {
    if args.gpu_loops {
        return selftest::run_gpu_loops().map(|()| 0);
    } else if !args.cpu_loops.is_empty() {
        selftest::run_cpu_loops(&args.cpu_loops);
        return Ok(0);
    }
    let output = args.output.as_deref();
    let (devices, saved) = selftest::run(args.device, args.runs, output, &Terminal)?;
    to_stdout(|out, screen| match args.format {
        TextOrJson::Text => view::text(out, screen, &devices),
        TextOrJson::Json => view::json(out, &devices),
    })?;
    saved.transpose()?;
    Ok(u8::from(!passed(&devices)))
}
