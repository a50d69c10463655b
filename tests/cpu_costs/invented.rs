//! Profiles of `shapes.s` with invented samples and counts, so that the truth is known.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use cyclemap::collect::host;
use cyclemap::estimate::{Analysis, By, Costs, Selection};
use cyclemap::profile::cpu_counts::{CountedRange, CpuCounts};
use cyclemap::profile::cpu_timing::{CoreClock, CpuTiming, SampleSource, Samples, Thread};
use cyclemap::profile::{
    Exit, Function, FunctionId, Instruction, Pass, Profile, Run, RunEnd, RunId, Site, StackFrame,
    StackTable,
};
use cyclemap::resolve::cpu_code::CpuCode;
use cyclemap::units::{Address, Nanos};

use crate::objdump::{binary, labels, source};
use crate::support::Sandbox;

/// With a clock of 1 GHz, a sample is this many ns and this many cycles.
pub const PERIOD: u64 = 100_000;

pub struct Shapes {
    sites: BTreeMap<String, Site>,
    functions: BTreeMap<FunctionId, Function>,
}

impl Shapes {
    pub fn get() -> &'static Shapes {
        static SHAPES: LazyLock<Shapes> = LazyLock::new(|| {
            let sandbox = Sandbox::default();
            let program = sandbox.compile("gcc", &source("shapes.s"), &["-nostdlib", "-static"]);
            let (mut code, mut warnings) = (CpuCode::default(), Vec::new());
            let id = code.binary(&binary(&program), &mut warnings);
            let labels = labels(&program).into_iter();
            let sites = labels
                .map(|it| (it.name, code.locate(id, it.offset).0))
                .collect();
            let functions = code.describe(&mut warnings).into_iter().collect();
            Shapes { sites, functions }
        });
        &SHAPES
    }

    pub fn function(&self, label: &str) -> &Function {
        &self.functions[&site(label).function]
    }

    pub fn instruction(&self, label: &str) -> &Instruction {
        self.function(label)
            .instruction(site(label).address)
            .unwrap()
    }
}

pub fn site(label: &str) -> Site {
    Shapes::get().sites[label]
}

fn run(pass: Pass) -> Run {
    let mut run = Run::new(host::run_start(pass, &["shapes".into()], None));
    run.start.rank = None;
    run.end = Some(RunEnd {
        exit: Exit::Code(0),
        wall: Nanos(PERIOD),
        user: Nanos(PERIOD),
        system: Nanos(0),
        interrupted: false,
    });
    run
}

pub fn samples(site: Site, count: u64) -> Samples {
    Samples {
        site,
        caller: None,
        stack_complete: false,
        thread: 0,
        window: 0,
        count,
        weight: count * PERIOD,
    }
}

pub fn timed_with(samples: Vec<Samples>) -> Run {
    let thread = |tid| Thread {
        pid: 1,
        tid,
        threads: 1,
        ..Thread::default()
    };
    let timing = CpuTiming {
        source: SampleSource::Timer,
        ns_per_weight: Some(1.0),
        interrupt_cost_ns: None,
        clock: Some(CoreClock {
            ghz: 1.0,
            relative_error: 0.0,
        }),
        windows: 16,
        window_length: Nanos(PERIOD),
        samples,
        threads: vec![thread(1), thread(2)],
        retired: Vec::new(),
        lost_samples: 0,
        missed_samples: None,
        measured: None,
        stays: None,
        logged: Default::default(),
        processor: None,
    };
    Run {
        cpu_timing: Some(timing),
        ..run(Pass::Time)
    }
}

/// A timing run whose samples landed on some labels. Labels with spaces between them are a
/// stack, innermost first, which is complete if it ends in `_start`.
pub fn timed(landings: &[(&str, u64)]) -> Run {
    let mut stacks = StackTable::default();
    let landed = landings.iter().map(|&(stack, count)| {
        let labels: Vec<_> = stack.split(' ').collect();
        let caller = labels[1..].iter().rev().fold(None, |caller, &label| {
            let address = Address(Shapes::get().instruction(label).end().0 - 1);
            let site = Site {
                address,
                ..site(label)
            };
            Some(stacks.push(caller, StackFrame::Native(site)))
        });
        Samples {
            caller,
            stack_complete: stack.ends_with("start_call"),
            ..samples(site(labels[0]), count)
        }
    });
    let run = timed_with(landed.collect());
    Run { stacks, ..run }
}

pub fn timing(run: &mut Run) -> &mut CpuTiming {
    run.cpu_timing.as_mut().unwrap()
}

/// A counting run. Each count holds from its label to the next one given in the same function.
pub fn counted(executions: &[(&str, u64)], taken: &[(&str, u64)]) -> Run {
    let mut counts = CpuCounts {
        complete: true,
        ..CpuCounts::default()
    };
    for &(label, executions) in executions {
        let Site {
            function,
            address: start,
        } = site(label);
        let ranges = &mut Arc::make_mut(counts.functions.entry(function).or_default()).ranges;
        if let Some(previous) = ranges.last_mut() {
            previous.end = start;
        }
        let end = Address(u64::MAX);
        ranges.push(CountedRange {
            start,
            end,
            executions,
        });
    }
    for &(label, times) in taken {
        let function = Arc::make_mut(counts.functions.get_mut(&site(label).function).unwrap());
        function.taken.push((site(label).address, times));
    }
    Run {
        cpu_counts: Some(counts),
        ..run(Pass::Count)
    }
}

pub fn profile(runs: impl IntoIterator<Item = Run>) -> Profile {
    let numbered = (0..).zip(runs).map(|(number, mut run)| {
        (run.start.id, run.start.started_unix) = (RunId(number), Nanos(number));
        (run.start.id, run)
    });
    Profile {
        runs: numbered.collect(),
        functions: Shapes::get().functions.clone(),
        ..Profile::default()
    }
}

pub fn analyse(profile: &Profile) -> Analysis<'_> {
    Analysis::new(profile, &Selection::default())
}

/// The costs of the row that holds a label.
#[track_caller]
pub fn costs(analysis: &Analysis, by: By, label: &str) -> Costs {
    let mut rows = analysis.rows_of(site(label).function, by).into_iter();
    let holds =
        |addresses: &[Address]| by == By::Function || addresses.contains(&site(label).address);
    rows.find(|row| holds(&row.addresses))
        .map(|row| row.costs)
        .unwrap_or_default()
}

pub fn warned(analysis: &Analysis, code: &str) -> bool {
    analysis
        .warnings()
        .iter()
        .any(|warning| warning.code == code)
}
