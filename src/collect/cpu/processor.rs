//! Measures how this processor behaves: its latencies, its width, and where a timer's samples land.
//!
//! That takes a thread about 30 ms, once for all of a command's runs. It starts when the program
//! has run for a while, on another core if there is one, and nothing waits for it.

use std::arch::{asm, is_x86_feature_detected as has};
use std::sync::{LazyLock, Once, OnceLock};
use std::time::Instant;

use super::clock;
use super::perf::OwnSampler;
use crate::recording::processor::Class::{self, *};
use crate::recording::processor::Processor;

static MEASURED: OnceLock<Processor> = OnceLock::new();

/// Starts the measurement, unless that was done. Landings are measured if `interrupt_cost_ns`
/// gives the cost of the kernel's timer.
pub(super) fn start(interrupt_cost_ns: Option<f64>) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let thread = std::thread::Builder::new().name("processor".into());
        let _ = thread.spawn(move || MEASURED.set(measure(interrupt_cost_ns)));
    });
}

pub(super) fn measured() -> Option<&'static Processor> {
    MEASURED.get()
}

/// Words that point to each other, in an order without a constant stride. A core may foresee what a
/// word that points to itself holds.
pub(in crate::collect) static RING: LazyLock<Vec<usize>> = LazyLock::new(|| {
    const WORDS: usize = 512;
    let mut ring = vec![0; WORDS];
    let base = ring.as_ptr() as usize;
    for (index, word) in ring.iter_mut().enumerate() {
        *word = base + (5 * index + 1) % WORDS * size_of::<usize>();
    }
    ring
});

/// Runs so many laps, and gives the address of the first instruction in a lap.
type Loop = fn(u64) -> u64;

/// `rax` starts as 0, `rcx` and `xmm0` as 1, `r8` as 3. `rsi` points to a zero, and `rdx` into
/// [`RING`].
macro_rules! lap {
    ($($line:expr),+) => {
        |laps| {
            let mut cell = 0u64;
            let start;
            // SAFETY: it touches only `cell`, the ring, the flags and the registers that it names.
            unsafe {
                asm!(
                    "lea {start}, [rip + 2f]",
                    ".p2align 6",
                    "2:", $($line,)+ "dec {laps}", "jnz 2b",
                    start = out(reg) start,
                    laps = inout(reg) laps => _,
                    inout("rax") 0u64 => _,
                    inout("rcx") 1u64 => _,
                    inout("rdx") RING.as_ptr() => _,
                    inout("rsi") &raw mut cell => _,
                    inout("r8") 3u64 => _,
                    inout("xmm0") 1f64 => _,
                    out("xmm1") _,
                    options(nostack),
                );
            }
            start
        }
    };
}

/// The links in a lap of a chain of one class.
const LINKS: u64 = 32;

macro_rules! chain {
    ($link:literal) => {
        lap!(".rept 32", $link, ".endr")
    };
    (single $link:literal) => {
        lap!("cvtsi2ss xmm0, ecx", ".rept 32", $link, ".endr")
    };
    ($there:literal, $back:literal) => {
        lap!(".rept 16", $there, $back, ".endr")
    };
}

fn measure(interrupt_cost_ns: Option<f64>) -> Processor {
    #[rustfmt::skip]
    let classes: [(Class, bool, Loop); 32] = [
        (Move, true, chain!("mov rcx, rax", "mov rax, rcx")),
        (ZeroExtend, true, chain!("movzx ecx, al", "movzx eax, cl")),
        (AddConstant, true, chain!("add rax, 1")),
        (ShiftByCount, true, chain!("shl rax, cl")),
        (ByteSwap, true, chain!("bswap rax")),
        (ScaledSum, true, chain!("lea rax, [rax + rax * 4]")),
        (TripleSum, true, chain!("lea rax, [rax + rax + 1]")),
        (ScaledTripleSum, true, chain!("lea rax, [rax + rax * 4 + 1]")),
        (Multiply, true, chain!("imul rax, rax")),
        (Crc, has!("sse4.2"), chain!("crc32 rax, rax")),
        (PopulationCount, has!("popcnt"), chain!("popcnt rax, rax")),
        (LeadingZeros, has!("lzcnt"), chain!("lzcnt rax, rax")),
        (TrailingZeros, has!("bmi1"), chain!("tzcnt rax, rax")),
        (BitScan, true, chain!("bsr rax, rax")),
        (Divide32, true, chain!("xor edx, edx; div r8d")),
        (Divide64, true, chain!("xor edx, edx; div r8")),
        (Load, true, chain!("mov rdx, [rdx]")),
        (IndexedLoad, true, chain!("mov rax, [rsi + rax * 8]")),
        (Reload, true, chain!("mov [rsi], rax; mov rax, [rsi]")),
        (VectorReload, true, chain!("movsd [rsi], xmm0; movsd xmm0, [rsi]")),
        (VectorMove, true, chain!("movaps xmm1, xmm0", "movaps xmm0, xmm1")),
        (VectorSimple, true, chain!("paddd xmm0, xmm0")),
        (VectorMultiply, true, chain!("pmuludq xmm0, xmm0")),
        (FloatAdd, true, chain!("addsd xmm0, xmm0")),
        (FloatMultiply, true, chain!("mulsd xmm0, xmm0")),
        (FloatMultiplyAdd, has!("fma"), chain!("vfmadd231sd xmm0, xmm0, xmm0")),
        (FloatMaximum, true, chain!("maxsd xmm0, xmm0")),
        (DivideSingle, true, chain!(single "divss xmm0, xmm0")),
        (DivideDouble, true, chain!("divsd xmm0, xmm0")),
        (RootSingle, true, chain!(single "sqrtss xmm0, xmm0")),
        (RootDouble, true, chain!("sqrtsd xmm0, xmm0")),
        (Atomic, true, chain!("lock add [rsi], rax")),
    ];
    let present = classes.into_iter().filter(|it| it.1);
    let nops: Loop = chain!(".nops 4; .nops 4; .nops 4; .nops 4");
    let mut latencies = Vec::from_iter(present.clone().map(|it| (it.0, cycles(it.2))));
    let issue_cycles = cycles(nops);
    let chain = interrupt_cost_ns.and_then(landings).unwrap_or_default();
    // What a sibling thread added may have passed meanwhile.
    for (latency, (_, _, code)) in latencies.iter_mut().zip(present) {
        latency.1 = latency.1.min(cycles(code));
    }
    Processor {
        latencies,
        width: 4.0 / issue_cycles.min(cycles(nops)),
        chain,
    }
}

/// Of one link. Each round has its own reading of the clock, and the fastest of a few tries.
fn cycles(code: Loop) -> f32 {
    const LAPS: u64 = 64;
    let time = |laps| {
        let start = Instant::now();
        code(laps);
        start.elapsed()
    };
    let fastest = |laps| (0..4).map(|_| time(laps)).min().unwrap_or_default();
    let mut rounds = [(); 3].map(|()| {
        let elapsed = fastest(LAPS + 1).saturating_sub(fastest(1));
        elapsed.as_nanos() as f32 * clock::burst() / (LAPS * LINKS) as f32
    });
    rounds.sort_by(f32::total_cmp);
    rounds[1]
}

/// An instruction of four bytes for each letter: links that multiply, that load and that are simple,
/// and last some that are independent of the chain.
#[rustfmt::skip]
macro_rules! mixed {
    (@ M) => { "imul rax, rax" };
    (@ L) => { "mov rax, [rsi + rax * 8]" };
    (@ x) => { "xor rax, 0" };
    (@ a) => { "and rax, 1" };
    (@ o) => { "or rax, 0" };
    (@ r) => { "rol rax, 7" };
    (@ i) => { "lea rcx, [rsi + 8]" };
    (@ j) => { "add rcx, 1" };
    (@ k) => { "mov r8, [rsi + 8]" };
    ($($letter:ident)+) => {
        (lap!($(mixed!(@ $letter)),+), [$(stringify!($letter)),+].map(|letter| match letter {
            "M" => Multiply,
            "L" => IndexedLoad,
            "i" | "j" | "k" => Free,
            _ => Simple,
        }))
    };
}

/// Samples an irregular chain. The runs of simple links show where the others' samples end.
fn landings(interrupt_cost_ns: f64) -> Option<Vec<(Class, u32)>> {
    const LINK_BYTES: u64 = 4;
    const SAMPLES: u32 = 1600;
    const LAPS: u64 = 5000;
    /// In case no samples come. So many take about 100 ms.
    const MOST_STRETCHES: usize = 1000;
    #[rustfmt::skip]
    let (code, classes): (Loop, _) = mixed!(
        M x i r a i o x  L r x a j i o r x  M j r x k a i r o  L i x a r j x o a
        M a r i j x r i o  L k o r i x a r x
    );
    let mut links = classes.map(|class| (class, 0)).to_vec();
    let (mut sampler, last) = (OwnSampler::start(interrupt_cost_ns).ok()?, links.len() - 1);
    for _ in 0..MOST_STRETCHES {
        let start = code(LAPS);
        for landed in sampler.take() {
            // The loop's own two instructions retire with its last link.
            match (landed.wrapping_sub(start) / LINK_BYTES) as usize {
                behind @ 1.. if behind <= last => links[behind - 1].1 += 1,
                behind if behind <= last + 2 => links[last].1 += 1,
                _ => {}
            }
        }
        if links.iter().map(|it| it.1).sum::<u32>() >= SAMPLES {
            return Some(links);
        }
    }
    None
}
