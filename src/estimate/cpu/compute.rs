//! What is worth changing in code that waits for its own arithmetic.

use std::collections::BTreeMap;

use serde::Serialize;

use super::CpuModel;
use super::dataflow::HotLoop;
use crate::estimate::allowances::cpu::COMPUTE_GAIN_KEPT;
use crate::estimate::finding::{Cause, Finding, Place};
use crate::estimate::grouping::Grouping;
use crate::estimate::{By, CostModel, Row};
use crate::profile::operation::Operation;
use crate::profile::x86::{Pace, X86};
use crate::profile::{Device, Flow, Function, FunctionId, Site};
use crate::units::Address;

/// A finding takes this share of the program's time, and rests on so many samples.
const LEAST_SHARE: f64 = 0.15;
const FEWEST_SAMPLES: u64 = 50;
/// A loop is bound by its chain if each takes this share of the other, and so many times what its
/// instructions need. Beyond this share of loads, it chases pointers and does not compute.
const ON_CHAIN: f64 = 0.7;
const HEADROOM: f64 = 2.0;
const MOSTLY_LOADS: f64 = 0.75;
/// The remedy interleaves so many chains, and then takes this many times the cycles of its issue.
const CHAINS: f64 = 4.0;
const USUAL_ISSUE: f64 = 1.5;
/// A slow instruction takes at least so many cycles. What replaces it takes a third, up to these.
const SLOW_CYCLES: f64 = 3.0;
const REPLACEMENT_CYCLES: f64 = 4.0;
/// The latency of a remainder by a constant: two multiplications, a shift and a subtraction.
const INTEGER_REPLACEMENT_CYCLES: f64 = 9.0;
/// A division or a root that takes longer is waiting for memory or for a denormal, if it can.
const MOST_OWN_CYCLES: f64 = 50.0;

const INTEGER_DIVISION: &str = "Divide by a constant or a power of two, compare and subtract in \
    place of a remainder, or use 32 bits where they will do.";
const FIXED_INTEGER_DIVISION: &str = "The divisor does not change in the loop: make it a constant \
    or a power of two, or work out a multiplier for it once.";
const FIXED_DIVISION: &str = "The divisor does not change in the loop: multiply by its reciprocal, \
    if the last bit may differ.";
const BY_LIBRARY: &str = "Use `double` and the C library's function, which is quicker.";
const BY_SHIFTS: &str = "This processor runs it in microcode: use shifts and masks, or a table.";
const BY_GENERATOR: &str = "Use it only to seed a generator in software.";
/// By a part of the mnemonic. The first that matches holds.
#[rustfmt::skip]
const REMEDIES: [(&str, &str); 14] = [
    ("div", "Divide less often: share one reciprocal, compare products, or let the compiler vectorise the loop."),
    ("sqrt", "Take fewer roots: compare squares, or let the compiler vectorise the loop (-O3 -fno-math-errno)."),
    ("pdep", BY_SHIFTS), ("pext ", BY_SHIFTS),
    ("rdrand", BY_GENERATOR), ("rdseed", BY_GENERATOR),
    ("cpuid", "Ask once, and keep the answer."),
    ("fsin", BY_LIBRARY), ("fcos", BY_LIBRARY), ("fptan", BY_LIBRARY), ("fpatan", BY_LIBRARY),
    ("fyl2x", BY_LIBRARY), ("f2xm1", BY_LIBRARY),
    ("fprem", "Work out the remainder from a quotient: x - y * trunc(x / y), if that is exact enough."),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ComputeFinding {
    DependencyChain {
        /// Of an iteration: as measured, of its chain, and the least for its instructions.
        cycles: f64,
        chain_cycles: f64,
        issue_cycles: f64,
        /// The mnemonics of the links that take time.
        links: Vec<String>,
    },
    SlowInstruction {
        instruction: String,
        executions: u64,
        /// Of an execution.
        cycles: f64,
    },
}

struct Subject<'a, 'p> {
    model: &'a CpuModel<'p>,
    grouping: Grouping<'a, 'p>,
    loops: Vec<Row<'p>>,
}

impl<'p> CpuModel<'p> {
    /// In the job where it took longest.
    pub(super) fn hot_loop(&self, header: Site) -> Option<&HotLoop> {
        let index = self
            .profile
            .functions
            .get(&header.function)?
            .index_of(header.address)?;
        let all = self
            .jobs
            .iter()
            .filter_map(|job| job.tallies.dataflow.get(&header.function));
        let own = all.filter_map(|it| it.loops.iter().find(|it| it.shape.header == index));
        own.max_by(|a, b| a.cycles.total_cmp(&b.cycles))
    }

    pub(super) fn compute_findings(&self) -> Vec<Finding> {
        let mut times = BTreeMap::<FunctionId, f64>::new();
        for job in self.timed_jobs() {
            for &id in job.tallies.dataflow.keys() {
                *times.entry(id).or_default() +=
                    job.ns(&job.tallies.of_function(id)).unwrap_or(0.0);
            }
        }
        let least_ns = LEAST_SHARE * self.whole_ns();
        let hot = times.into_iter().filter(|it| it.1 >= least_ns);
        let functions = hot.map(|(id, _)| (id, &self.profile.functions[&id]));
        let of_function = |(id, function): (_, &'p Function)| {
            let (model, own) = (self, None);
            let grouping = Grouping {
                model,
                id,
                function,
                own,
            };
            let loops = grouping.rows(By::Loop, None);
            let subject = Subject {
                model,
                grouping,
                loops,
            };
            let mut findings = subject.slow_instructions();
            let slow = Vec::from_iter(findings.iter().filter_map(|it| it.place.address));
            let others = subject.loops.iter();
            let others = others.filter(|row| !slow.iter().any(|it| row.addresses.contains(it)));
            findings.extend(others.filter_map(|it| subject.dependency_chain(it)));
            findings
        };
        let own = functions.filter(|it| !it.1.module.is_installed());
        own.flat_map(of_function).collect()
    }
}

impl Subject<'_, '_> {
    fn operation(&self, address: Address) -> Option<Operation> {
        let function = self.grouping.function;
        function.operation(function.index_of(address)?)
    }

    /// The gain and its two ends are shares of the row's time.
    fn finding(
        &self,
        (row, address): (&Row, Address),
        cause: ComputeFinding,
        advice: &str,
        [least, gain, most]: [f64; 3],
    ) -> Option<Finding> {
        let (time, costs) = (row.costs.time_ns?, &row.costs);
        let share = time.value / self.model.whole_ns();
        let [below, above] = [gain - least.max(0.0), most - gain].map(|it| it * time.value);
        let gain_ns = time.scaled(gain).allowing(below, above);
        let is_notable = share >= LEAST_SHARE && costs.samples >= FEWEST_SAMPLES;
        (is_notable && costs.cpu.activity.is_none()).then(|| Finding {
            device: Device::Cpu,
            id: row.id,
            function: row.function.label(),
            place: Place::of(row.function, Some(address)),
            share,
            time_ns: time.value,
            advice: advice.to_owned(),
            gain_ns: Some(gain_ns.at_most(time.high * most.max(1.0))),
            cause: Cause::Compute(cause),
        })
    }

    fn dependency_chain(&self, row: &Row) -> Option<Finding> {
        let (shape, function) = (row.shape?, row.function);
        let cycles = row.costs.cycles_per_execution?.value;
        let hot = self.model.hot_loop(row.id.at(shape.header))?;
        let (chain, issue_cycles) = (hot.chain.as_ref()?, hot.issue_cycles?);
        let chain_cycles = chain.cycles();
        let links = chain.links.iter().filter(|it| *it.1 > 0.0);
        let links =
            Vec::from_iter(links.map(|(&at, &cycles)| (&function.instructions[at], cycles)));
        let operations = Vec::from_iter(links.iter().filter_map(|it| self.operation(it.0.address)));
        // With a rival or with vectors, several chains are already under way.
        let is_single = !chain.has_rival && operations.iter().all(|it| it.lanes.is_none());
        let is_bound = (ON_CHAIN..1.0 / ON_CHAIN).contains(&(chain_cycles / cycles))
            && chain_cycles.min(cycles) >= (HEADROOM * issue_cycles).max(2.0);
        let is_atomic = links
            .iter()
            .any(|it| X86::of(it.0).memory && X86::of(it.0).pace == Pace::Slow);
        (is_single && is_bound && !is_atomic).then_some(())?;
        let is_stored = |it: &usize| function.operation(*it).and_then(|it| it.access);
        let advice = match chain.links.keys().filter_map(is_stored).any(|it| it.stores) {
            true => {
                "The chain goes through memory: keep its value in a local variable, and compile with optimisation."
            }
            false if chain.load_cycles > MOSTLY_LOADS * chain_cycles => {
                "Each load gives the next its address: use an array, or do the work of several walks in one."
            }
            false if operations.iter().all(Operation::uses_vectors) => {
                "Keep several partial results and combine them after the loop, or let the compiler reorder them (-ffast-math)."
            }
            false => {
                "Work on several independent chains in each iteration, or take work off this one."
            }
        };
        let names = links.iter().filter_map(|it| function.mnemonic(it.0));
        let cause = ComputeFinding::DependencyChain {
            cycles,
            chain_cycles,
            issue_cycles,
            links: names.map(str::to_owned).collect(),
        };
        let longest = links.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let after = (cycles / CHAINS).max(USUAL_ISSUE * issue_cycles);
        // Unrolling and vectors take instructions away too.
        let [gain, most] = [after, issue_cycles / CHAINS].map(|it| 1.0 - it / cycles);
        let gains = [COMPUTE_GAIN_KEPT * gain, gain, most];
        self.finding((row, longest.0.address), cause, advice, gains)
    }

    /// One for each mnemonic that takes much of the time.
    fn slow_instructions(&self) -> Vec<Finding> {
        let (id, function) = (self.grouping.id, self.grouping.function);
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for address in self.model.addresses(id) {
            let name = function
                .instruction(address)
                .and_then(|it| function.mnemonic(it));
            let name = name.filter(|it| !it.contains("rsqrt")).unwrap_or_default();
            let word = format!("{name} ");
            if let Some(remedy) = REMEDIES.iter().find(|it| word.contains(it.0)) {
                by_name.entry((name, *remedy)).or_default().push(address);
            }
        }
        let finding = |((name, (part, advice)), addresses): ((&str, (&str, &str)), Vec<_>)| {
            let each = addresses
                .iter()
                .map(|&it| self.grouping.instruction_row(it));
            let costliest = each.max_by_key(|it| it.costs.samples)?.address()?;
            let executions = addresses
                .iter()
                .map(|&it| self.grouping.executions(it))
                .sum();
            let row = self.grouping.row(By::Line, None, addresses, executions);
            let cycles = row.costs.cycles_per_execution?.value;
            let operation = self.operation(costliest)?;
            let is_integer = matches!(name, "div" | "idiv");
            let is_fixed = part == "div" && self.has_fixed_operand(costliest, &operation);
            let may_wait =
                matches!(part, "div" | "sqrt") && (!is_integer || operation.access.is_some());
            let is_own = cycles >= SLOW_CYCLES && (!may_wait || cycles <= MOST_OWN_CYCLES);
            (is_own && (is_fixed || operation.lanes.is_none())).then_some(())?;
            let advice = match (is_integer, is_fixed) {
                (true, true) => FIXED_INTEGER_DIVISION,
                (true, false) => INTEGER_DIVISION,
                (false, true) => FIXED_DIVISION,
                (false, false) => advice,
            };
            let cause = ComputeFinding::SlowInstruction {
                instruction: name.to_owned(),
                executions: row.costs.executions?,
                cycles,
            };
            let gains = self.gains_without(&row, costliest, is_integer)?;
            self.finding((&row, costliest), cause, advice, gains)
        };
        by_name.into_iter().filter_map(finding).collect()
    }

    /// The innermost loop around an instruction.
    fn around(&self, address: Address) -> Option<&Row<'_>> {
        let around = self
            .loops
            .iter()
            .filter(|it| it.addresses.contains(&address));
        around.min_by_key(|it| it.addresses.len())
    }

    /// In a loop's chain, a slow instruction is replaced by the latencies of others. Elsewhere these
    /// overlap, and what waited for its unit gains too: at most all but the loop's issue.
    fn gains_without(&self, row: &Row, costliest: Address, is_integer: bool) -> Option<[f64; 3]> {
        let (cycles, time) = (
            row.costs.cycles_per_execution?.value,
            row.costs.time_ns?.value,
        );
        let (around, index) = (self.around(costliest), row.function.index_of(costliest)?);
        let chain = around.and_then(|it| {
            self.model
                .hot_loop(it.id.at(it.shape?.header))?
                .chain
                .as_ref()
        });
        if chain.is_some_and(|it| it.links.contains_key(&index)) {
            let own = if is_integer {
                INTEGER_REPLACEMENT_CYCLES
            } else {
                REPLACEMENT_CYCLES
            };
            let [least, gain] = [1.5 * own, own].map(|it| 1.0 - it / cycles);
            return (gain > 0.0).then_some([least.min(COMPUTE_GAIN_KEPT * gain), gain, 1.0]);
        }
        let beyond_issue = around.and_then(|it| {
            let issue =
                it.shape?.least_cycles?.instructions? / it.costs.cycles_per_execution?.value;
            Some((1.0 - issue) * it.costs.time_ns?.value / time)
        });
        let gain = 1.0 - (REPLACEMENT_CYCLES / cycles).min(1.0 / 3.0);
        let most = beyond_issue.unwrap_or(1.0).clamp(1.0, 2.0);
        Some([COMPUTE_GAIN_KEPT * gain, gain, most])
    }

    /// Whether the innermost loop around an instruction leaves its last operand as it is.
    fn has_fixed_operand(&self, address: Address, operation: &Operation) -> bool {
        let keeps = |other: Operation| {
            let overwrites = (other.access.zip(operation.access))
                .is_some_and(|(it, own)| it.stores && it.location == own.location);
            other.writes & operation.last_operand == 0 && !overwrites
        };
        let is_visible = operation.last_operand != 0 || operation.access.is_some();
        is_visible
            && self.around(address).is_some_and(|row| {
                // A callee may change any register or memory.
                let calls = |at| {
                    row.function
                        .instruction(at)
                        .is_some_and(|it| matches!(it.flow, Flow::Call(_)))
                };
                (row.addresses.iter())
                    .all(|&it| !calls(it) && self.operation(it).is_some_and(keeps))
            })
    }
}
