//! Seeded random assembly for `programs/differential.c`, rich in what the translator rewrites.
//!
//! Addresses differ between placements, so a register that holds one is overwritten before it is
//! used. No instruction leaves a flag undefined that a later one could read.

use std::fmt::Write;

const FUNCTIONS: usize = 12;
const REGISTERS: [&str; 15] = [
    "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15",
];
const CONDITIONS: [&str; 16] = [
    "o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g",
];
/// Offsets in the data. The harness hashes what lies before `POINTER`.
const RESULTS: usize = 256;
const POINTER: usize = 512;
const CALLERS_STACK: usize = 520;
const LOOP_COUNTERS: usize = 528;
const STACK_TOP: usize = 1 << 16;

pub fn assembly(seed: u64) -> String {
    let mut generator = Generator {
        state: seed,
        text: String::new(),
        labels: 0,
    };
    generator.entry();
    (0..FUNCTIONS).for_each(|function| generator.function(function));
    generator.line(".size blob, . - blob\n.balign 4096\nblob_end:\n.section .note.GNU-stack, \"\"");
    generator.text
}

fn data(offset: usize) -> String {
    format!("[rip + blob_end + {offset}]")
}

/// The register through which a function may be called, and which it overwrites at once.
fn pointer_register(function: usize) -> &'static str {
    REGISTERS[function * 2 % REGISTERS.len()]
}

/// Such a function takes a word on the stack, and pops it as it returns.
fn pops_argument(function: usize) -> bool {
    function % 4 == 3
}

struct Generator {
    state: u64,
    text: String,
    labels: usize,
}

impl Generator {
    /// SplitMix64.
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len())]
    }

    fn line(&mut self, text: impl AsRef<str>) {
        writeln!(self.text, "{}", text.as_ref()).unwrap();
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!(".L{}", self.labels)
    }

    fn entry(&mut self) {
        let kept = ["rbx", "rbp", "r12", "r13", "r14", "r15"];
        self.line(".intel_syntax noprefix\n.globl blob, blob_end\n.type blob, @function\n.balign 4096\nblob:");
        kept.iter()
            .for_each(|register| self.line(format!("push {register}")));
        self.line(format!(
            "mov {}, rsp\nlea rsp, {}",
            data(CALLERS_STACK),
            data(STACK_TOP)
        ));
        for register in REGISTERS {
            let value = self.below(usize::MAX);
            self.line(format!("movabs {register}, {value}"));
        }
        self.line("pxor xmm9, xmm9\ncmp rax, rbx");
        (0..FUNCTIONS)
            .filter(|&each| !pops_argument(each))
            .for_each(|each| self.line(format!("call .Lf{each}")));
        for (index, register) in REGISTERS.iter().enumerate() {
            self.line(format!("mov {}, {register}", data(RESULTS + 8 * index)));
        }
        self.line(format!("mov rsp, {}", data(CALLERS_STACK)));
        kept.iter()
            .rev()
            .for_each(|register| self.line(format!("pop {register}")));
        self.line("ret\n.balign 4096");
    }

    fn function(&mut self, function: usize) {
        self.line(format!(
            ".Lf{function}:\nmov {}, {function}",
            pointer_register(function)
        ));
        (0..8).for_each(|_| self.statement(function, 0));
        self.line(if pops_argument(function) {
            "ret 8"
        } else {
            "ret"
        });
    }

    fn block(&mut self, function: usize, depth: usize) {
        (0..=self.below(3)).for_each(|_| self.statement(function, depth + 1));
    }

    fn statement(&mut self, function: usize, depth: usize) {
        let (label, register) = (self.label(), self.pick(&REGISTERS));
        match self.below(if depth < 2 { 16 } else { 4 }) {
            0..4 => self.arithmetic(),
            4..7 => {
                let condition = self.pick(&CONDITIONS);
                self.line(format!("j{condition} {label}"));
                self.block(function, depth);
                self.line(format!("{label}:"));
            }
            7 => {
                let (counter, turns) = (data(LOOP_COUNTERS + 8 * self.labels), 2 + self.below(3));
                self.line(format!("mov qword ptr {counter}, {turns}\n{label}:"));
                // `inc` keeps the carry, so an entry stub at the top of this loop must keep it too.
                if self.below(2) == 0 {
                    self.line(format!("inc {register}\nadc {register}, {register}"));
                }
                self.block(function, depth);
                let back = [
                    format!("jnz {label}"),
                    format!("jz {label}_end\njmp {label}\n{label}_end:"),
                ];
                let choice = self.below(2);
                self.line(format!("dec qword ptr {counter}\n{}", back[choice]));
            }
            8 => {
                let (turns, form) = (self.below(4), self.pick(&["loop", "loope", "loopne"]));
                self.line(format!(
                    "mov ecx, {turns}\njrcxz {label}_end\n{label}:\nadc rax, rcx"
                ));
                self.line(format!("{form} {label}\n{label}_end:"));
            }
            9 | 10 => {
                let saved = self.pick(&REGISTERS);
                self.line(format!("mov [rsp - 8], {saved}"));
                self.transfer("jmp", &label, register);
                self.line(format!("ud2\n{label}:\nmov {register}, [rsp - 8]"));
            }
            11 | 12 => self.call_short_function(&label),
            _ if function + 3 < FUNCTIONS && depth == 0 => {
                let callee = function + 3 + self.below(FUNCTIONS - function - 3);
                if pops_argument(callee) {
                    self.line("push 5");
                }
                self.transfer("call", &format!(".Lf{callee}"), pointer_register(callee));
            }
            _ => self.arithmetic(),
        }
    }

    /// It is short enough for a path to run through, and sometimes returns past the `not`.
    fn call_short_function(&mut self, label: &str) {
        const NOT_BYTES: usize = 3;
        self.line(format!("call {label}\nnot rax\njmp {label}_end\n{label}:"));
        self.arithmetic();
        let condition = self.pick(&CONDITIONS);
        self.line(format!(
            "j{condition} {label}_return\nadd qword ptr [rsp], {NOT_BYTES}"
        ));
        self.line(format!("{label}_return:\nret\n{label}_end:"));
    }

    fn transfer(&mut self, mnemonic: &str, label: &str, register: &str) {
        let (pointer, address) = (data(POINTER), format!("lea {register}, [rip + {label}]"));
        let stored = format!("{address}\nmov {pointer}, {register}");
        let forms = [
            format!("{mnemonic} {label}"),
            format!("{address}\n{mnemonic} {register}"),
            format!("{stored}\n{mnemonic} {pointer}"),
            format!(
                "{stored}\nlea {register}, {}\n{mnemonic} [{register} + 200]",
                data(POINTER - 200)
            ),
            format!(
                "{address}\nmov [rsp - 16], {register}\nmov {register}, 2\n{mnemonic} [rsp + 8 * {register} - 32]"
            ),
        ];
        let choice = self.below(forms.len());
        self.line(&forms[choice]);
    }

    fn arithmetic(&mut self) {
        let (first, second, third) = (
            self.pick(&REGISTERS),
            self.pick(&REGISTERS),
            self.pick(&REGISTERS),
        );
        let operation = self.pick(&["add", "adc", "sub", "sbb", "xor", "cmp", "mov"]);
        let (memory, condition) = (data(16 * self.below(RESULTS / 16)), self.pick(&CONDITIONS));
        let line = match self.below(12) {
            0 | 1 => format!("{operation} {first}, {second}"),
            2 => format!("{operation} {first}, {memory}"),
            3 => format!("{operation} {memory}, {first}"),
            4 => format!("{operation} qword ptr {memory}, {}", self.below(100_000)),
            5 => format!("cmov{condition} {first}, {second}"),
            6 => format!("set{condition} byte ptr {memory}"),
            7 => format!("paddq xmm9, {memory}\nmovq {first}, xmm9"),
            8 => format!("mov ecx, {}\nshl {first}, cl", self.below(2)),
            9 if is_x86_feature_detected!("bmi2") => format!("shlx {first}, {memory}, {second}"),
            10 => format!("inc {first}"),
            _ => format!("lea {first}, [{second} + 2 * {third} + 7]"),
        };
        self.line(line);
    }
}
