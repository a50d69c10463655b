//! Finds what is wrong in a function's code, from its counts and stalls.

mod waste;

use super::findings::{DEEPER_PIPELINE, MORE_PRODUCTS, Symptom};
use super::function::FunctionModel;
use super::gain::Remedy;
use super::limit::{Mix, Unit};
use super::{FindingKind, GpuModel, Kernel};
use crate::estimate::allowances::gpu::{
    CONTENDED_LOAD, CUT_BY_PACKING, CUT_BY_REUSE, CUT_BY_STRENGTH, HIDDEN_STALL,
};
use crate::estimate::finding::Place;
use crate::estimate::grouping::Grouping;
use crate::estimate::{By, CostModel, Costs, Group, Row};
use crate::profile::sass::{Op, Work};
use crate::profile::{Function, FunctionId};
use crate::units::Address;
use waste::MEMORIES;

/// A stall, or waste that explains one, must hold this share of its kernel's time.
const LEAST_SHARE: f64 = 0.1;
/// With fewer samples than this, a share is mostly chance.
pub(super) const FEWEST_SAMPLES: u64 = 30;
const FEW_THREADS: f64 = 24.0;
/// One thread starts a bulk copy and awaits it, on behalf of its block.
const FOR_ONE_THREAD: [Op; 4] = [
    Op::BulkLoad,
    Op::BulkStore,
    Op::CommitCopies,
    Op::AwaitPhase,
];

/// Loads are repeated if they are this share of what the L1 cache must do, and it is this busy,
/// and so many times busier than the L2 cache.
const MOSTLY_LOADS: f64 = 0.75;
const BUSY_L1: f64 = 0.5;
const L1_OVER_L2: f64 = 3.0;
/// With fewer conversions for each operation, the arithmetic is meant to be double.
const CONVERSIONS_PER_DOUBLE: f64 = 0.2;
/// A division or a function is slow from so many instructions on its line.
const MANY_INSTRUCTIONS: f64 = 8.0;
/// Atomics contend if one slice of the L2 cache is so many times busier with them than the mean is
/// with anything.
const UNEVEN_SLICES: f64 = 4.0;

pub(super) struct Subject<'a, 'p> {
    gpu: &'a GpuModel<'p>,
    pub id: FunctionId,
    pub function: &'p Function,
    kernel: Option<&'a Kernel>,
    model: &'a FunctionModel<'a>,
    mix: Mix<'a>,
    time_ns: f64,
    /// That of its own instructions.
    pub duration_ns: f64,
}

impl GpuModel<'_> {
    fn costs_at(&self, function: FunctionId, addresses: &[Address]) -> Costs {
        self.costs(&Group {
            by: By::Line,
            function,
            addresses,
            executions: None,
        })
    }

    fn time_ns(&self, function: FunctionId, addresses: &[Address]) -> f64 {
        let costs = self.costs_at(function, addresses);
        costs.time_ns.map_or(0.0, |time| time.value)
    }
}

impl<'a, 'p> Subject<'a, 'p> {
    /// There is none for a function without samples.
    pub(super) fn new(
        gpu: &'a GpuModel<'p>,
        id: FunctionId,
        kernel: Option<&'a Kernel>,
    ) -> Option<Self> {
        let (costs, mix) = (gpu.costs_at(id, &gpu.addresses(id)), gpu.mix(id)?);
        Some(Subject {
            gpu,
            id,
            function: gpu.profile.functions.get(&id)?,
            kernel,
            model: mix.model,
            mix,
            time_ns: costs.time_ns.filter(|it| it.value > 0.0)?.value,
            duration_ns: costs.spent_ns()?.value,
        })
    }

    pub(super) fn symptoms(&self) -> Vec<Symptom> {
        let (model, id, function) = (self.gpu, self.id, self.function);
        let has_lines = !function.frames.is_empty();
        let by = if has_lines { By::Line } else { By::Instruction };
        let rows = Grouping {
            own: None,
            model,
            id,
            function,
        }
        .rows(by, None);
        let (mut symptoms, mut explained) = (Vec::new(), Vec::<&str>::new());
        for memory in &MEMORIES {
            let wastes = self.wastes(if has_lines { &rows } else { &[] }, memory);
            if (wastes.iter()).any(|it| it.duration_ns >= LEAST_SHARE * self.duration_ns) {
                explained.extend(memory.queueing);
            }
            symptoms.extend(wastes);
        }
        let frugal = Vec::from_iter(rows.iter().filter(|row| !self.is_wasteful(row)));
        symptoms.extend(frugal.iter().filter_map(|row| self.slow_arithmetic(row)));
        let in_all = [
            self.divergence(),
            self.local_memory(),
            self.repeated_loads(),
            self.double_precision(),
            self.contended_atomic(),
        ];
        symptoms.extend(in_all.into_iter().flatten());
        // A stall says where time goes, and the others why.
        let gain = |it: &Symptom| it.gain(self.kernel).map_or(0.0, |it| it.value);
        let stalls = Vec::from_iter(frugal.into_iter().filter_map(|row| {
            let stall = self.stall(row, &explained)?;
            let is_cause = |it: &Symptom| {
                let is_on_row = (it.place.address).is_some_and(|at| row.addresses.contains(&at));
                let covers = (stall.place.address).is_some_and(|at| it.explains.contains(&at));
                (is_on_row && it.share >= LEAST_SHARE) || (covers && gain(it) >= gain(&stall))
            };
            (!symptoms.iter().any(is_cause)).then_some(stall)
        }));
        symptoms.extend(stalls);
        symptoms
    }

    fn load(&self, unit: Unit) -> Option<f64> {
        self.kernel?.utilisation.loads.get(&unit).copied()
    }

    /// One that is placed at the costliest of `addresses`.
    fn symptom(
        &self,
        addresses: &[Address],
        time_ns: f64,
        remedy: Remedy,
        kind: FindingKind,
    ) -> Symptom {
        let cost = |&address: &Address| self.gpu.time_ns(self.id, &[address]).to_bits();
        let address = addresses.iter().copied().max_by_key(cost);
        let share = time_ns / self.time_ns;
        Symptom {
            place: Place::of(self.function, address),
            explains: addresses.to_vec(),
            duration_ns: self.duration_ns * share,
            ..Symptom::new(share, time_ns, remedy, kind)
        }
    }

    /// One about some instructions, if any of them ran. The remedy cuts a share of their executions.
    fn about(
        &self,
        is_meant: impl Fn(usize) -> bool,
        cut: f64,
        kind: FindingKind,
    ) -> Option<Symptom> {
        let code = self.model.graph.code.iter().enumerate();
        let meant = code.filter(|&(index, _)| self.model.ran(index) && is_meant(index));
        let addresses = Vec::from_iter(meant.map(|(_, it)| it.address));
        (!addresses.is_empty()).then(|| {
            let remedy = Remedy::cutting(&self.mix, |it| cut * f64::from(is_meant(it)));
            self.symptom(
                &addresses,
                self.gpu.time_ns(self.id, &addresses),
                remedy,
                kind,
            )
        })
    }

    /// A reason that is `explained` by waste on another line is no finding on an access without any.
    fn stall(&self, row: &Row, explained: &[&str]) -> Option<Symptom> {
        let stalls = row.costs.stalls.as_ref()?;
        let cycles_per_execution = row.costs.cycles_per_execution?;
        let (reason, &cycles) = stalls.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        // Issuing, and being ready to issue, are what a warp is there for.
        let is_work = matches!(reason.as_str(), "selected" | "not_selected");
        let detail = &row.costs.gpu;
        let is_access = detail
            .bank_conflict_ways
            .or(detail.sectors_per_request)
            .is_some();
        if is_access && explained.contains(&reason.as_str()) {
            return None;
        }
        let is_weighty =
            row.costs.samples >= FEWEST_SAMPLES && row.sort_time_ns() >= LEAST_SHARE * self.time_ns;
        (is_weighty && !is_work && cycles >= stalls.values().sum::<f64>() / 2.0).then(|| {
            let kind = FindingKind::Stall {
                reason: reason.clone(),
                cycles_per_execution,
                summed_over_warps: row.costs.gpu.summed_over_warps,
            };
            let hidden = HIDDEN_STALL * row.sort_time_ns() / self.time_ns;
            let remedy = Remedy::of_latency(hidden * cycles / stalls.values().sum::<f64>());
            let mut symptom = self.symptom(&row.addresses, row.sort_time_ns(), remedy, kind);
            let members = self.model.members(&row.addresses);
            let has = |op| members.iter().any(|&it| self.model.graph.op(it) == op);
            if has(Op::AsyncCopy) || has(Op::BulkLoad) {
                symptom.advice = DEEPER_PIPELINE;
            } else if has(Op::WarpgroupMma) {
                symptom.advice = MORE_PRODUCTS;
            }
            symptom
        })
    }

    /// Names the branch that diverges most often. Code that is meant for one thread is left out.
    fn divergence(&self) -> Option<Symptom> {
        let model = self.model;
        let counts = model.counts.iter().zip(&*model.graph.code);
        let (branch, node) = counts.max_by_key(|(it, _)| it.divergent_branches.to_bits())?;
        let ns_per_cycle = self.time_ns / model.sm_cycles();
        let threads = |index: usize| {
            let threads = model.counts[index].threads / model.counts[index].warps;
            (threads < FEW_THREADS && !FOR_ONE_THREAD.contains(&model.graph.op(index)))
                .then_some(threads)
        };
        let charges = model.charges.iter().enumerate();
        let narrow =
            charges.filter_map(|(it, charge)| Some((threads(it)?, charge.cycles * ns_per_cycle)));
        let time_ns: f64 = narrow.clone().map(|(_, ns)| ns).sum();
        let kind = FindingKind::Divergence {
            branch_efficiency: branch.uniform_branches
                / (branch.uniform_branches + branch.divergent_branches),
            active_threads: narrow.map(|(threads, ns)| threads * ns / time_ns).sum(),
        };
        (branch.divergent_branches > 0.0 && time_ns > 0.0).then(|| {
            // Only the executions in which the warp was split can be packed into fewer warps.
            let packed = |it| threads(it).map_or(0.0, |threads| 1.0 - threads / 32.0);
            let remedy = Remedy::cutting(&self.mix, |it| CUT_BY_PACKING * packed(it));
            let code = model.graph.code.iter().enumerate();
            let narrow = code.filter_map(|(index, it)| threads(index).and(Some(it.address)));
            Symptom {
                explains: narrow.collect(),
                ..self.symptom(&[node.address], time_ns, remedy, kind)
            }
        })
    }

    fn local_memory(&self) -> Option<Symptom> {
        let is_local = |it| self.model.graph.op(it) == Op::Local;
        self.about(is_local, 1.0, FindingKind::LocalMemory)
    }

    fn repeated_loads(&self) -> Option<Symptom> {
        let (l1, mix) = (
            self.load(Unit::L1)? * (1.0 - self.wasted_in_l1()),
            &self.mix,
        );
        let is_load = |it| mix.work(it) == Work::Load;
        let needed = |is_meant: &dyn Fn(usize) -> bool| {
            mix.mean(|it| f64::from(is_meant(it)) * mix.passes(it).1)
        };
        let (loads, all) = (needed(&is_load), needed(&|_| true));
        let shared = needed(&|it| is_load(it) && self.model.graph.op(it) == Op::Shared);
        // Waste that was not counted would keep the cache just as busy.
        let is_repeated = l1 >= BUSY_L1.max(L1_OVER_L2 * self.load(Unit::L2)?)
            && loads >= MOSTLY_LOADS * all
            && self.knows_traffic();
        let from_shared_memory = shared > loads / 2.0;
        let kind = FindingKind::RepeatedLoads { from_shared_memory };
        let is_main =
            |it| is_load(it) && (self.model.graph.op(it) == Op::Shared) == from_shared_memory;
        let symptom = is_repeated.then(|| self.about(is_main, 0.0, kind))??;
        // What serves twice as often also has to be brought in half as often.
        let remedy = Remedy::cutting(mix, |it| CUT_BY_REUSE * f64::from(is_load(it)));
        Some(Symptom { remedy, ..symptom })
    }

    fn double_precision(&self) -> Option<Symptom> {
        let mix = &self.mix;
        let converts = |it| mix.work(it) == Work::Fp64Conversion;
        let computes = |it| {
            matches!(
                mix.work(it),
                Work::Fp64 | Work::Fp64MultiplyAdd | Work::Fp64Comparison
            )
        };
        let doubles = mix.mean(|it| f64::from(computes(it)));
        if doubles == 0.0
            || mix.mean(|it| f64::from(converts(it))) < CONVERSIONS_PER_DOUBLE * doubles
        {
            return None;
        }
        let mut symptom = self.about(
            |it| converts(it) || computes(it),
            1.0,
            FindingKind::DoublePrecision,
        )?;
        // The arithmetic is still issued, to another pipe.
        symptom
            .remedy
            .relief
            .insert(Unit::Issue, mix.mean(|it| f64::from(converts(it))));
        Some(symptom)
    }

    /// Division and the precise functions wrap a special function in conversions or a check.
    fn slow_arithmetic(&self, row: &Row) -> Option<Symptom> {
        let mut members = self.model.members(&row.addresses);
        members.retain(|&it| {
            self.model.graph.op(it) == Op::Other && self.mix.work(it) != Work::Shuffle
        });
        let has = |work| members.iter().any(|&it| self.mix.work(it) == work);
        let instructions: f64 = members
            .iter()
            .filter_map(|&it| self.model.executions(it))
            .sum();
        let instructions_per_execution =
            instructions / row.costs.executions.filter(|&it| it > 0)? as f64;
        if !has(Work::Function)
            || !has(Work::Conversion)
            || instructions_per_execution < MANY_INSTRUCTIONS
        {
            return None;
        }
        let kind = FindingKind::SlowArithmetic {
            instructions_per_execution,
        };
        let mut symptom = self.about(
            |it| members.binary_search(&it).is_ok(),
            CUT_BY_STRENGTH,
            kind,
        )?;
        let special = symptom.remedy.relief.entry(Unit::Special).or_default();
        *special /= CUT_BY_STRENGTH;
        Some(symptom)
    }

    /// An atomic without a result issues at once, so its cost shows wherever the warp waits next.
    fn contended_atomic(&self) -> Option<Symptom> {
        let hottest = self.kernel?.utilisation.hottest_atomic?;
        if hottest < UNEVEN_SLICES * self.load(Unit::L2)? {
            return None;
        }
        let share = (hottest / CONTENDED_LOAD).min(1.0);
        let is_atomic = |it| self.mix.work(it) == Work::Atomic;
        let symptom = self.about(is_atomic, 0.0, FindingKind::ContendedAtomic)?;
        Some(Symptom {
            share,
            time_ns: share * self.time_ns,
            duration_ns: share * self.duration_ns,
            remedy: Remedy::of_latency(share),
            explains: self.model.graph.code.iter().map(|it| it.address).collect(),
            ..symptom
        })
    }
}
