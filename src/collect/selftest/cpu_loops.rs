//! CPU loops whose cost is known without a profiler.
//!
//! Each is a chain in which an instruction needs the result of the one before, so an iteration
//! takes the sum of the latencies. Latencies differ between makes, so none is looked up.
//!
//! A register addition takes one cycle on every x86-64 core, but a busy sibling thread slows a
//! chain of them by a few percent. So additions only establish a multiplication's latency, which
//! is a whole number, and the other chains are timed against multiplications.
//!
//! Two things would change a chain's cost once the profiler interrupts it, as a Xeon showed. An
//! operand that the loop never writes costs a cycle more after its register has been restored. And
//! a load of what was just stored takes no time until then.

use std::arch::naked_asm;
use std::time::Instant;

use crate::collect::cpu::processor::RING;
use crate::collect::host;
use crate::recording::truth::{Case, Subject, Truth};
use crate::units::Address;

/// The instructions in a chain's body.
const LINKS: u32 = 16;
/// How long each loop runs under the profiler.
const LOOP_NS: f64 = 150e6;

/// Runs `iterations` iterations. With 0 it runs none, and stores in `marks` where the loop and
/// its two subjects are.
type Loop = unsafe extern "C" fn(iterations: u64, marks: &mut [usize; 3], ring: *const usize);

/// The body may use `rax`, `rcx`, `rdx`, `r8` and `xmm0`, and labels its subjects 4 and 5.
macro_rules! known_loop {
    ($name:ident, $($body:expr),+) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name(iterations: u64, marks: &mut [usize; 3], ring: *const usize) {
            naked_asm!(
                ".cfi_startproc",
                "lea rax, [rip + 2f]", "mov [rsi], rax",
                "lea rax, [rip + 4f]", "mov [rsi + 8], rax",
                "lea rax, [rip + 5f]", "mov [rsi + 16], rax",
                "test rdi, rdi", "jz 3f",
                // `xmm0` holds 1, which every chain leaves as it is.
                "mov eax, 1", "cvtsi2sd xmm0, eax",
                "mov rax, rdx", "xor r8d, r8d",
                ".p2align 6",
                "2:",
                $($body,)+
                "dec rdi", "jnz 2b",
                "3:", "ret",
                ".cfi_endproc",
            )
        }
    };
}

macro_rules! chain {
    ($name:ident, $link:literal) => {
        known_loop!($name, "4:", "5:", ".rept 16", $link, ".endr");
    };
}

chain!(add, "add rax, rax");
chain!(multiply, "imul rax, rax");
chain!(multiply_double, "mulsd xmm0, xmm0");
chain!(divide, "divsd xmm0, xmm0");
chain!(square_root, "sqrtsd xmm0, xmm0");
chain!(load, "mov rax, [rax]");
known_loop!(
    mixture,
    "add rcx, rdi",
    "4: divsd xmm0, xmm0",
    "xor rdx, rdi",
    "5: sqrtsd xmm0, xmm0",
    "add r8, rdi"
);
chain!(indexed_load, "mov rax, [rax + r8 * 8]");
chain!(maximum, "maxsd xmm0, xmm0");

/// A chain whose links are shown one by one.
struct MixedChain {
    name: &'static str,
    code: Loop,
    /// Each link's name, and a chain of it alone, unless it takes one cycle.
    links: &'static [(&'static str, Option<Loop>)],
}

/// Each link starts this far after the last, and may have independent instructions behind it.
const LINK_BYTES: usize = 8;

macro_rules! mixed_chain {
    ($name:literal, $(($link:literal, $alone:expr, $text:literal)),+) => {{
        known_loop!(code, "4:", "5:", $($text, ".balign 8"),+);
        MixedChain { name: $name, code, links: &[$(($link, $alone)),+] }
    }};
}

/// Each leaves `rax` and `xmm0` as they are.
const MIXED_CHAINS: [MixedChain; 2] = [
    mixed_chain!(
        "integer",
        ("xor", None, "xor rax, 0"),
        ("imul", Some(multiply), "imul rax, rax, 1; add rcx, rdi"),
        ("or", None, "or rax, 0"),
        ("L1 load", Some(indexed_load), "mov rax, [rax + r8 * 8]"),
        ("and", None, "and rax, -1; xor rdx, rdi"),
        ("imul", Some(multiply), "imul rax, rax, 1")
    ),
    mixed_chain!(
        "float",
        ("mulsd", Some(multiply_double), "mulsd xmm0, xmm0"),
        ("maxsd", Some(maximum), "maxsd xmm0, xmm0; add rcx, rdi"),
        ("mulsd", Some(multiply_double), "mulsd xmm0, xmm0")
    ),
];

const CHAINS: [(&str, Loop); 5] = [
    ("imul", multiply),
    ("mulsd", multiply_double),
    ("divsd", divide),
    ("sqrtsd", square_root),
    ("L1 load", load),
];
/// The chains whose instructions the mixture has, in its order.
const MIXED: [usize; 2] = [2, 3];

/// What the profiled process does. `work` is how often each chain iterates, then the mixture,
/// and then each mixed chain.
pub fn run(work: &[u64]) {
    let loops = CHAINS.iter().map(|chain| chain.1).chain([mixture as Loop]);
    let loops = loops.chain(MIXED_CHAINS.map(|it| it.code));
    for (code, &iterations) in loops.zip(work) {
        call(code, iterations);
    }
}

/// Times the chains, undisturbed, and sizes the work.
pub fn truth() -> (Truth, Vec<u64>) {
    let reference_cycles = latency(multiply, add, 1.0).cycles.round().max(1.0);
    let latencies = CHAINS.map(|(_, code)| latency(code, multiply, reference_cycles));
    let (mut cases, mut work) = (Vec::new(), Vec::new());
    for (&(name, code), latency) in CHAINS.iter().zip(&latencies) {
        let iterations = (LOOP_NS / latency.ns / f64::from(LINKS)) as u64;
        work.push(iterations);
        cases.push(Case {
            name: name.to_owned(),
            subject: Subject::CpuLoop(file_address(call(code, 0)[0])),
            links: LINKS,
            executions: iterations,
            cycles: latency.cycles,
        });
    }
    let iteration_ns: f64 = MIXED.iter().map(|&chain| latencies[chain].ns).sum();
    let iterations = (2.0 * LOOP_NS / iteration_ns) as u64;
    work.push(iterations);
    for (&chain, &mark) in MIXED.iter().zip(&call(mixture, 0)[1..]) {
        cases.push(Case {
            name: format!("{} in a mixed loop", CHAINS[chain].0),
            subject: Subject::CpuInstruction(file_address(mark)),
            links: 1,
            executions: iterations,
            cycles: latencies[chain].cycles,
        });
    }
    for chain in MIXED_CHAINS {
        let alone = |code| latency(code, multiply, reference_cycles).cycles;
        let cycles = Vec::from_iter(chain.links.iter().map(|it| it.1.map_or(1.0, alone)));
        let cycle_ns = latencies[0].ns / reference_cycles;
        let iterations = (LOOP_NS / cycle_ns / cycles.iter().sum::<f64>()) as u64;
        work.push(iterations);
        let first = call(chain.code, 0)[0];
        cases.extend((0..cycles.len()).map(|at| Case {
            name: format!("{} chain, {}: {}", chain.name, at + 1, chain.links[at].0),
            subject: Subject::CpuInstruction(file_address(first + at * LINK_BYTES)),
            links: 1,
            executions: iterations,
            cycles: cycles[at],
        }));
    }
    let hardware = host::processor();
    (Truth { hardware, cases }, work)
}

fn call(code: Loop, iterations: u64) -> [usize; 3] {
    let mut marks = [0; 3];
    // SAFETY: the loops read only the ring, and write only `marks` and caller-saved registers.
    unsafe { code(iterations, &mut marks, RING.as_ptr()) };
    marks
}

struct Latency {
    cycles: f64,
    ns: f64,
}

/// The clock wanders and interrupts intrude. So bursts of tens of microseconds alternate with the
/// reference, the fastest of a few is taken as undisturbed, and the median round is the answer.
fn latency(code: Loop, reference: Loop, reference_cycles: f64) -> Latency {
    const ROUNDS: usize = 41;
    const BURSTS: usize = 8;
    let mut rounds: Vec<Latency> = (0..ROUNDS)
        .map(|_| {
            let (mut cycle_ns, mut ns) = (f64::INFINITY, f64::INFINITY);
            for _ in 0..BURSTS {
                cycle_ns = cycle_ns.min(link_ns(reference) / reference_cycles);
                ns = ns.min(link_ns(code));
            }
            let cycles = ns / cycle_ns;
            Latency { cycles, ns }
        })
        .collect();
    rounds.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    rounds.swap_remove(ROUNDS / 2)
}

fn link_ns(code: Loop) -> f64 {
    const ITERATIONS: u32 = 2000;
    let start = Instant::now();
    call(code, ITERATIONS.into());
    start.elapsed().as_nanos() as f64 / f64::from(ITERATIONS * LINKS)
}

/// A release build has no symbols, so the loops are found in a profile by their addresses.
fn file_address(runtime_address: usize) -> Address {
    unsafe extern "C" fn first(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        bias: *mut libc::c_void,
    ) -> i32 {
        // SAFETY: the loader passes a valid description, and `bias` is the caller's `u64`.
        unsafe { *bias.cast::<u64>() = (*object).dlpi_addr };
        1
    }
    let mut bias = 0u64;
    // SAFETY: `first` matches the callback's type. The first object is the executable.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut bias).cast()) };
    Address(runtime_address as u64 - bias)
}
