//! Every allowance: what an interval takes in beyond what the profile itself measures.
//!
//! Each has its reason, and then what sized it. *Judgement* means that no measurement is on record.
//! A benchmark that sized an allowance does not test it, so its coverage is in-sample.
//!
//! | Name | Hardware | Data |
//! |---|---|---|
//! | Zen 3, Xeon | Shared VMs of 2 and 16 cores, with no PMU | As each entry says |
//! | Tuning chains | A Zen 1 VM of 2 cores, and the Xeon | `bench/random_chains.py` with seeds under 200 |
//! | Fitting kernels | One H100 80GB HBM3, CUDA 13.0 | `ncu`'s CPI of `bench/programs/cub_kernels.cu` and of the CUDA samples `matrixMul`, `transpose` and `convolutionSeparable` |
//! | Tuning pairs | The same | The kernels before and after a fix that `bench/gpu_limits.py tuning` judges |

pub(crate) mod cpu {
    /// A whole program's or a module's cost per instruction is off by this many times the share of
    /// it whose counts are missing or of other work. Such code may run at three times the pace
    /// of the rest. Judgement, for the GPU too.
    pub(crate) const UNDIVIDED_CODE: f64 = 2.0;

    /// The relative spread between runs that is assumed before any is seen, and its degrees of
    /// freedom. Without it, a few runs in a calm minute would claim more than they know.
    /// Raised from 2% when real profiles' intervals proved too narrow. Those kept from then are the
    /// Zen 3's; which ones were judged is not on record. The freedom is a judgement.
    pub(crate) const USUAL_SPREAD: f64 = 0.05;
    pub(crate) const USUAL_FREEDOM: usize = 2;
    /// Runs that follow each other meet the same load, so each further one is worth less. Judgement.
    pub(crate) const AUTOCORRELATION: f64 = 0.3;
    /// The degrees of freedom that all hot rows' variation counts for in one row's. Judgement.
    pub(crate) const POOL_FREEDOM: usize = 4;
    /// The cost of an interrupt is measured at start-up, and may be off by this share of it.
    /// Judgement. It has read 6 to 9 µs on the Zen 3.
    pub(crate) const INTERRUPT_COST: f64 = 0.3;
    /// The cycles of each execution that a sample can slip past, where the processor or the class of
    /// instruction was not measured. On a dependent chain of `add`, `xor`, `crc32` and `imul`, the
    /// Zen 3 is off by up to 2 cycles and the Xeon by up to 0.4.
    pub(crate) const SKID_CYCLES: f64 = 2.0;
    /// The least where it was measured, and all that is left in code that branches. It is the Xeon's on
    /// that chain. On the Zen 1, a chain whose links keep their units is off by 1.1, and others by 0.3 to 0.5.
    pub(crate) const LEAST_SKID_CYCLES: f64 = 0.4;
    /// The share of the cycles that are moved for a lag which may be too many or too few. Samples do
    /// not tell in how many executions an instruction held up retirement. Judgement.
    pub(crate) const LAG: f64 = 0.5;
    /// A loop may read this share longer or shorter than its chain, and all its links alike: that is
    /// the error of the clock and of the interrupts' cost, which intervals have already. Tuning chains.
    pub(crate) const STEADY_LOOP: f64 = 0.04;
    /// The lower end of the gain from splitting a chain or replacing a slow instruction, as a share of
    /// it. Work that ran in its shadow comes to light. Judgement.
    pub(crate) const COMPUTE_GAIN_KEPT: f64 = 0.45;
    /// The instructions that it can slip over. Judgement.
    pub(crate) const SKID_REACH: usize = 4;
    /// A function's first instructions can run while its caller's are still retiring, and then draw no
    /// samples. This many may each lack the function's CPI, up to this many cycles. On the Zen 3, a
    /// chain of `imul` after a loop of indirect calls lacked 12 to 15 cycles, in its first six.
    pub(crate) const OVERLAP_REACH: usize = 8;
    pub(crate) const OVERLAP_CYCLES: f64 = 4.0;
    /// Python's callers are read 1,000 times a second, so this many samples share each reading's error.
    pub(crate) const SAMPLES_PER_READING: f64 = 4.0;
    /// User time that drew no samples raises the upper ends once it passes this share, and this
    /// much in a run. The kernel tells user from system time only by ticks. Judgement.
    pub(crate) const UNSAMPLED_SHARE: f64 = 0.15;
    pub(crate) const UNSAMPLED_NS: f64 = 20e6;
    /// The kernel's timer does not fall evenly on a program that enters the kernel every few µs. Each
    /// row may be off by this, times the share of system time. Against their own clocks on the Zen 3, a
    /// loop between writes to a terminal read 4% high at a share of 49%, as it does under perf, and
    /// one between calls of `getppid` 4.5% low at 31%.
    pub(crate) const KERNEL_ENTRIES: f64 = 0.15;
    /// A stay outside user mode is seen up to a look late, and the host's time passes for the thread's.
    /// Judgement.
    pub(crate) const STAYS: f64 = 0.03;
    /// So much system time or waiting can be on a line that no look found: about three. Judgement.
    pub(crate) const UNSEEN_NS: f64 = 3e6;
    /// Timed calls may fall short of a thread's system time by this share, and still explain it: interrupts
    /// and the time before a site's first window are in no call. Judgement.
    pub(crate) const TIMED_CALLS: f64 = 0.25;
    /// The error in one call's time, after that of its breakpoints is taken out. Judgement: a hit takes
    /// about 4 µs on the Zen 3.
    pub(crate) const CALL_NS: f64 = 1e3;
    /// The share of its gain that a remedy for small calls or a lock may not get: the data must still be
    /// copied, and freed threads need cores. Judgement.
    pub(crate) const STAY_GAIN: f64 = 0.5;
    /// What a remedy saves of the time on the instructions concerned: at the least, and as a rule.
    /// Judgements, checked on the Zen 3 with the programs in `bench/programs/causes`.
    ///
    /// Where the cause can be done away with, as a stride, a shared line or a denormal can.
    pub(crate) const CURE_GAIN: [f64; 2] = [0.5, 0.85];
    /// Where the remedy takes work of its own, as computing both sides of a branch does.
    pub(crate) const TRADE_GAIN: [f64; 2] = [0.35, 0.7];
    /// Where the cost can only be lessened, as that of scattered data.
    pub(crate) const RELIEF_GAIN: [f64; 2] = [0.2, 0.55];
    /// The rest of the loop may get faster too, by this share of it.
    pub(crate) const LOOP_GAIN: f64 = 0.6;
    /// Bursts come by time and not by work, so the ratio of two pieces of code that do not keep step
    /// is biased by how their speeds differ. This is the error of a complete mismatch. Judgement.
    pub(crate) const BURST_MISMATCH: f64 = 0.4;
    /// How many times its usual cost a hit of an anchor may take. Judgement: on the Zen 3 most take the
    /// usual, and one that ended the overlap of successive calls took nearly twenty.
    pub(crate) const ANCHOR_COST: f64 = 4.0;
    /// How far a hit's cost may differ before its anchor came, after it went, or in a process that had
    /// none. Raised from 15% when short children of another speed were counted 17% too low. It grows
    /// to three times this with the share of such time, since a phase of Perl made calls that much cheaper.
    pub(crate) const UNWATCHED_TIME: f64 = 0.4;
}

/// Half-widths and spreads are on a logarithmic scale.
pub mod gpu {
    /// The SM clock may wander. Judgement.
    pub(crate) const CLOCK: f64 = 0.01;
    /// Two runs can agree by chance to the nanosecond. The steadiest kernels on the H100 differ by
    /// about this much; which those were is not on record.
    pub(crate) const LEAST_DURATION: f64 = 4e-4;
    /// Sampling error, which is known, is part of the spread between slices, and adds these degrees
    /// of freedom to it. Judgement.
    pub(crate) const SAMPLING_FREEDOM: usize = 2;
    /// The phases of a loop are hit in runs, so aliasing never averages out below this share of
    /// that of one cycle. Judgement.
    pub(crate) const LEAST_ALIASING: f64 = 0.35;
    /// The instructions after a producer that issue before its result can have come, and whose
    /// cycles may therefore be its own. Judgement, made on `known_latency.cu` on the H100.
    pub(crate) const LONGEST_SHADOW: usize = 8;

    /// Samples weigh a moment by its SMs and not by its warps, which biases a latency. This is for
    /// long kernels that fill their SMs evenly. All of `known_latency.cu` is within 3% on the H100.
    pub(crate) const EVEN_BIAS: f64 = 0.03;
    /// More for each unit of `ln(most resident warps ÷ measured resident warps)`. Judgement, checked
    /// on the fitting kernels.
    pub(crate) const BIAS_PER_UNEVENNESS: f64 = 0.7;
    /// The unevenness of a crowded SM, when no counts show the resident warps. Fitting kernels.
    pub(crate) const UNSEEN_UNEVENNESS: f64 = 0.15;
    /// Warps are resident but unsampled for about this long in each launch. Judgement, checked
    /// on the fitting kernels.
    pub(crate) const LAUNCH_EDGE_NS: f64 = 1500.0;
    /// A full SM takes about this long to fill and to empty. Fitting kernels.
    pub(crate) const RAMP_NS: f64 = 4500.0;
    /// Counts give each pool its own resident warps, which leaves this much of the ramps' bias.
    /// Fitting kernels.
    pub(crate) const COUNTED_RAMPS: f64 = 0.3;
    /// The most in all. 24 public kernels read 0.76 to 1.52 times the hardware's CPI, on an H100 or
    /// H200.
    pub(crate) const WORST_BIAS: f64 = 0.45;
    /// The most for launches of a microsecond, and where samples show half of the warps. Such
    /// fitting kernels have read 0.54 times the hardware's CPI.
    pub(crate) const EXTREME_BIAS: f64 = 0.65;

    /// Warps that have not begun draw at most this many times a kernel's `not_selected` samples. Three
    /// kernels of `limits.cu` lack 2.4 to 3.2 times as many, on an H100.
    pub(crate) const UNSTARTED: f64 = 4.0;

    /// A calibrating launch runs on a drained GPU, with caches in another state. The H100's counter
    /// itself agrees with `clock64` to 0.6%. Raised from 3% for the fitting kernels.
    pub const COUNTER: f64 = 0.04;
    /// The share of the uncalibrated bias that is left between a calibrated kernel's rows. Judgement.
    pub(crate) const CALIBRATED_BIAS: f64 = 0.5;
    /// The standard deviation of the hardware's count of instructions around a run's. Judgement.
    pub(crate) const COUNTER_SPREAD: f64 = 0.01;
    /// When only a kernel's first, cold, launch was measured. Judgement.
    pub(crate) const ONE_LAUNCH: f64 = 0.1;
    /// When one launch in a window was. Judgement.
    pub(crate) const WARM_LAUNCH: f64 = 0.04;
    /// Two readings of the hardware's CPI differ by this much on launches of a microsecond. Fitting
    /// kernels of under 2 µs were up to 18% off.
    pub(crate) const BRIEF_LAUNCH: f64 = 0.2;

    /// Counts that are scaled from a window which seems typical in every way. Judgement.
    pub(crate) const WINDOW: f64 = 0.01;
    /// Launches with a geometry that the windows lack may run this much more or less in a
    /// nanosecond. Judgement.
    pub(crate) const OTHER_LAUNCHES: f64 = 0.7;
    /// Launches that took other times than a window's are taken to have done other work. They may
    /// have done the same at another speed, so this many times the difference is in doubt. Judgement.
    pub(crate) const DRIFT: f64 = 1.2;
    /// Where the hardware's counter differs from a window's counts, the job's work may differ by this
    /// many times as much. Judgement.
    pub(crate) const UNTYPICAL_WINDOW: f64 = 2.0;
    /// Launches that run one at a time take other times than in a queue, by this share and this much
    /// each, with the same work. Judgements.
    pub(crate) const REHEARSAL_SPREAD: f64 = 0.15;
    pub(crate) const REHEARSAL_NS: f64 = 1000.0;
    /// The same while the hardware's counters are read.
    pub(crate) const MEASURING_NS: f64 = 4000.0;

    /// Without counts, the standard deviation of the resident warps around the geometry's. A single
    /// warp is there for as long as its SM is busy. In one wave, only finishing apart lowers the
    /// number; in several, so does starting blocks. Other kernels' warps are not known. Judgements.
    pub(crate) const LONE_SPREAD: f64 = 0.01;
    pub(crate) const ONE_WAVE_SPREAD: f64 = 0.12;
    pub(crate) const WAVES_SPREAD: f64 = 0.3;
    pub(crate) const CONCURRENT_SPREAD: f64 = 0.7;
    /// How crowded other kernels make an SM, where 32 warps of its own count as 1. Judgement.
    pub(crate) const CONCURRENT_CROWDING: f64 = 1.2;
    /// The standard deviation of the resident warps around those of the code that each warp runs
    /// once, which it does while the SM fills and empties. Judgement.
    pub(crate) const ANCHOR_SPREAD: f64 = 0.2;
    /// The same for a small part of a kernel around the whole's. Sized on the H100, on the public
    /// kernels whose `--once` intervals `bench/gpu_accuracy.py` judges.
    pub(crate) const PHASE_SPREAD: f64 = 0.3;
    /// How far a long pool's resident warps may seem to lie outside what is possible. Judgement.
    pub(crate) const LEEWAY: f64 = 0.2;
    /// With counts, a pool's resident warps are drawn towards its function's as if by this many
    /// samples, which is a prior with a standard deviation of 25%. Judgement.
    pub(crate) const PRIOR_SAMPLES: f64 = 16.0;
    /// Kernels either keep the warps of their geometry, to about this much, or differ from that by
    /// about that much. The two are taken to be equally common. Judgement, made on the fitting kernels.
    pub(crate) const EVEN_SPREAD: f64 = 0.02;
    pub(crate) const UNEVEN_SPREAD: f64 = 0.3;

    /// The share of a unit's peak that tuned kernels reach. Tuning pairs.
    pub(crate) const REACHABLE_LOAD: f64 = 0.88;
    /// How sharply a duration turns from following latency to following a unit. Tuning pairs.
    pub(crate) const SHARPNESS: i32 = 4;
    /// No launch is briefer. The briefest in the tuning pairs' programs took 1.2 µs.
    pub(crate) const LAUNCH_NS: f64 = 1200.0;
    /// No block starts sooner after the last. Three kernels of tiny blocks took 0.60 to 0.66 ns a block.
    pub(crate) const BLOCK_NS: f64 = 0.6;
    /// The share of a GPU's gaps that a remedy is taken to remove. Judgement.
    pub(crate) const HIDDEN_GAPS: f64 = 0.5;
    /// The share of a job's time that tracing makes, if launching is what bounds it. nanoGPT and
    /// ResNet-18, whose steps take 1.24 to 1.37 times as long.
    pub(crate) const TRACED_SHARE: f64 = 0.25;
    /// A gain's lower end, as a share of it: a real fix adds work of its own, or goes only part of
    /// the way. Tuning pairs.
    pub(crate) const GAIN_KEPT: f64 = 0.3;
    /// What a remedy is taken to remove, where no count says: of a stall, of repeated loads, of the
    /// empty lanes of divergent code, and of a division's instructions. Judgements, checked on the
    /// tuning pairs.
    pub(crate) const HIDDEN_STALL: f64 = 0.5;
    pub(crate) const CUT_BY_REUSE: f64 = 0.5;
    pub(crate) const CUT_BY_PACKING: f64 = 0.5;
    pub(crate) const CUT_BY_STRENGTH: f64 = 0.67;
    /// The load on a slice's atomic unit when all atomics go to one address. `limits.cu` on the H100.
    pub(crate) const CONTENDED_LOAD: f64 = 0.33;
}

pub mod diff {
    /// How many runs' worth of weight the variance that is expected from other rows has. Judgement.
    pub(crate) const PRIOR_RUNS: usize = 3;
    /// How much rows differ in their response to a slow machine, as a relative variance. It keeps
    /// one very hot row from outweighing all others. Judgement.
    pub(crate) const ROW_VARIANCE: f64 = 0.03 * 0.03;
    /// What a total and a row must change by, since runs made one after another resemble each other
    /// more than they resemble runs made later. Judgements.
    pub(crate) const TOTAL_MARGIN: f64 = 0.02;
    pub(crate) const ROW_MARGIN: f64 = 0.05;
    /// When the median row moved by even more times its variance, most of the code has really
    /// changed. Judgement, made on a rewritten kernel.
    pub(crate) const MAX_INFLATION: f64 = 9.0;
}
