//! GPU loops whose cost is known without a profiler, as PTX that the driver compiles.
//!
//! Each kernel runs a chain of dependent instructions with one warp on each SM, and reads the SM's
//! clock before and after. A twin has a chain twice as long, so the difference between the two is
//! the chain's cost without the loop around it. The chain is given a source line of its own, which
//! finds it in a profile even without a disassembler.

use std::fmt::Write;

use anyhow::{Context as _, Result};

use crate::collect::doctor::driver::{DevicePointer, Module, devices};
use crate::common::cupti::driver::{self, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, Context};
use crate::recording::truth::{Case, Subject, Truth};

const LINKS: u32 = 64;
const CHAIN_LINE: u32 = 2;
/// Several launches, so that the sampler meets the loops in different phases.
const LAUNCHES: u64 = 20;
const CACHE_LINE_BYTES: u64 = 128;

struct Chain {
    name: &'static str,
    kernel: &'static str,
    link: &'static str,
    /// Follows each link, on another line.
    user: Option<&'static str>,
    /// The chain whose link has the same cost, where that cannot be timed alone.
    costs_as: Option<&'static str>,
    /// Chosen to make a launch last about a millisecond.
    iterations: u64,
    /// The cache lines in the ring of pointers that loads follow.
    ring_lines: u64,
}

const fn chain(
    name: &'static str,
    kernel: &'static str,
    link: &'static str,
    iterations: u64,
) -> Chain {
    Chain {
        name,
        kernel,
        link,
        user: None,
        costs_as: None,
        iterations,
        ring_lines: 16,
    }
}

const L2_LOAD: Chain = Chain {
    ring_lines: 2048,
    ..chain(
        "L2 load",
        "l2_load",
        "ld.global.cg.u64 %link, [%link];",
        100,
    )
};

const CHAINS: [Chain; 7] = [
    chain(
        "FFMA",
        "ffma",
        "fma.rn.f32 %single, %single, %half, %half;",
        6000,
    ),
    chain(
        "DFMA",
        "dfma",
        "fma.rn.f64 %double, %double, %wide_half, %wide_half;",
        3000,
    ),
    chain(
        "MUFU.EX2",
        "ex2",
        "ex2.approx.ftz.f32 %single, %single;",
        1500,
    ),
    chain(
        "shared load",
        "shared_load",
        "ld.volatile.shared.u32 %slot, [%slot];",
        1200,
    ),
    chain(
        "L1 load",
        "l1_load",
        "ld.global.ca.u64 %link, [%link];",
        800,
    ),
    L2_LOAD,
    Chain {
        name: "L2 load, awaited on another line",
        kernel: "awaited_load",
        user: Some("xor.b64 %link, %link, %zero;"),
        costs_as: Some(L2_LOAD.kernel),
        ..L2_LOAD
    },
];

/// The module with every chain and its twin.
pub fn ptx() -> String {
    let mut text =
        ".version 6.0\n.target sm_50\n.address_size 64\n.file 1 \"selftest\"\n".to_owned();
    for chain in &CHAINS {
        text += &chain.ptx(chain.kernel, LINKS);
        text += &chain.ptx(&chain.twin(), 2 * LINKS);
    }
    text
}

impl Chain {
    fn twin(&self) -> String {
        format!("{}_twice", self.kernel)
    }

    fn ptx(&self, kernel: &str, links: u32) -> String {
        let mut body = String::new();
        for _ in 0..links {
            let _ = writeln!(body, "    .loc 1 {CHAIN_LINE} 0\n    {}", self.link);
            if let Some(user) = self.user {
                let _ = writeln!(body, "    .loc 1 {} 0\n    {user}", CHAIN_LINE + 1);
            }
        }
        include_str!("chain.ptx")
            .replace("KERNEL", kernel)
            .replace("    BODY\n", &body)
    }

    /// A ring in which each cache line starts with the address of the next.
    fn ring(&self, context: &Context) -> Result<DevicePointer> {
        let words_per_line = (CACHE_LINE_BYTES / 8) as usize;
        let mut words = vec![0; self.ring_lines as usize * words_per_line];
        let ring = context.allocate(words.len())?;
        for (line, words) in (0..).zip(words.chunks_mut(words_per_line)) {
            words[0] = ring.0 + (line + 1) % self.ring_lines * CACHE_LINE_BYTES;
        }
        context.write(ring, &words)?;
        Ok(ring)
    }
}

/// The chains, loaded on the first GPU.
struct Bench {
    context: Context,
    module: Module,
    results: DevicePointer,
    blocks: u32,
}

impl Bench {
    fn new() -> Result<Bench> {
        let mut devices = devices().context("no NVIDIA GPU can be used")?;
        let context = Context::primary(devices.next().context("there is no GPU")?)?;
        Ok(Bench {
            module: context.load(&ptx())?,
            results: context.allocate(2)?,
            blocks: driver::attribute(context.device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            context,
        })
    }

    /// Launches a kernel, and returns the mean cycles that a warp took for one iteration.
    fn launch(&self, kernel: &str, ring: DevicePointer, iterations: u64) -> Result<f64> {
        self.context.write(self.results, &[0])?;
        let arguments = [self.results.0, ring.0, iterations, 0];
        self.context
            .launch(self.module, kernel, self.blocks, &arguments)?;
        let cycles = self.context.read(self.results)?;
        Ok(cycles as f64 / f64::from(self.blocks) / iterations as f64)
    }

    fn link_cycles(&self, chain: &Chain) -> Result<f64> {
        let ring = chain.ring(&self.context)?;
        // The first launch meets cold caches.
        let warm = |kernel: &str| {
            self.launch(kernel, ring, chain.iterations)?;
            self.launch(kernel, ring, chain.iterations)
        };
        Ok((warm(&chain.twin())? - warm(chain.kernel)?) / f64::from(LINKS))
    }
}

/// What the profiled process does.
pub fn run() -> Result<()> {
    let bench = Bench::new()?;
    for chain in &CHAINS {
        let ring = chain.ring(&bench.context)?;
        for _ in 0..LAUNCHES {
            bench.launch(chain.kernel, ring, chain.iterations)?;
        }
    }
    Ok(())
}

/// What the first GPU's own clock says of the chains.
pub fn truth() -> Result<Truth> {
    let bench = Bench::new()?;
    let mut cases = Vec::new();
    for chain in &CHAINS {
        let timed = CHAINS
            .iter()
            .find(|other| Some(other.kernel) == chain.costs_as);
        cases.push(Case {
            name: chain.name.to_owned(),
            subject: Subject::GpuLine {
                kernel: chain.kernel.to_owned(),
                line: CHAIN_LINE,
            },
            links: LINKS,
            executions: LAUNCHES * u64::from(bench.blocks) * chain.iterations,
            cycles: bench.link_cycles(timed.unwrap_or(chain))?,
        });
    }
    let hardware = driver::name(bench.context.device)?;
    Ok(Truth { hardware, cases })
}
