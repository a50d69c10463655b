//! Cost follows the data, as far as the measurement of the processor says that it strayed.

use cyclemap::estimate::{Analysis, By, Estimate};
use cyclemap::profile::{Profile, Run};
use cyclemap::recording::processor::{Class, Processor};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::damage::runner;
use crate::invented::{PERIOD, analyse, costs, counted, profile, site, timed, timing};

/// So many executions draw this many samples for each of their cycles.
const SAMPLES: u64 = 1000;
const EXECUTIONS: u64 = SAMPLES * PERIOD;

/// One on which a multiplication shows `multiply` cycles of its 3, and a load `load` of its 5.
fn processor(multiply: u32, load: u32) -> Processor {
    let mut chain = vec![(Class::Simple, 1000); 16];
    chain[0] = (Class::Multiply, 1000 * multiply);
    chain[1].1 += 1000 * (3 - multiply);
    chain[6] = (Class::IndexedLoad, 1000 * load);
    (0..load - 5).for_each(|behind| chain[7 + behind as usize].1 = 0);
    let latencies = [
        (Class::Multiply, 3.55),
        (Class::Load, 4.0),
        (Class::IndexedLoad, 4.97),
        (Class::Reload, 6.0),
        (Class::FloatAdd, 3.0),
    ];
    Processor {
        latencies: latencies.into(),
        width: 4.9,
        chain,
    }
}

/// `landings` has the cycles of each execution that landed on each label.
fn sampled(processor: Option<Processor>, landings: &[(&str, u64)], counts: Run) -> Profile {
    let mut run = timed(&Vec::from_iter(
        landings.iter().map(|it| (it.0, it.1 * SAMPLES)),
    ));
    timing(&mut run).processor = processor;
    profile([run, counts])
}

fn loop_counts(first: &str, back: &str, after: &str) -> Run {
    counted(
        &[(first, EXECUTIONS), (after, 1)],
        &[(back, EXECUTIONS - 1)],
    )
}

fn cycles(analysis: &Analysis, label: &str) -> Estimate {
    costs(analysis, By::Instruction, label)
        .cycles_per_execution
        .unwrap()
}

#[track_caller]
fn assert_cycles(profile: &Profile, truth: &[(&str, f64)], most_half_width: f64) {
    let analysis = analyse(profile);
    for &(label, truth) in truth {
        let it = cycles(&analysis, label);
        let is_right = (it.value - truth).abs() <= 0.1 + 0.01 * truth && it.holds(truth);
        assert!(
            is_right && it.half_width() <= most_half_width,
            "{label}: {it:?}"
        );
    }
}

const LINKS: [(&str, f64); 7] = [
    ("links_add", 1.0),
    ("links_imul", 3.0),
    ("links_other", 0.0),
    ("links_xor", 1.0),
    ("links_load", 5.0),
    ("links_neg", 1.0),
    ("links_not", 1.0),
];

/// `shown` is what each of [`LINKS`] holds up retirement for.
fn links(processor: Option<Processor>, shown: [u64; 7]) -> Profile {
    let behind = LINKS[1..].iter().map(|it| it.0).chain(["links_last"]);
    let counts = counted(&[("links_add", EXECUTIONS)], &[]);
    sampled(processor, &Vec::from_iter(behind.zip(shown)), counts)
}

#[test]
fn a_multiplication_that_retires_early_takes_its_latency_back_from_its_consumer() {
    let profile = links(Some(processor(1, 5)), [1, 1, 0, 3, 5, 1, 1]);
    assert_cycles(&profile, &LINKS, 1.1);
}

#[test]
fn a_load_that_retires_late_gives_to_what_it_hid() {
    let profile = links(Some(processor(3, 7)), [1, 3, 0, 1, 7, 0, 0]);
    assert_cycles(&profile, &LINKS, 1.1);
}

#[test]
fn where_samples_do_not_stray_nothing_moves_and_intervals_are_narrow() {
    let profile = links(Some(processor(3, 5)), [1, 3, 0, 1, 5, 1, 1]);
    assert_cycles(&profile, &LINKS, 0.45);
}

#[test]
fn without_the_measurement_the_allowance_stays_wide() {
    let profile = links(None, [1, 1, 0, 3, 5, 1, 1]);
    let imul = cycles(&analyse(&profile), "links_imul");
    assert!(
        (imul.value - 1.0).abs() < 0.01 && imul.holds(3.0),
        "{imul:?}"
    );
}

fn ring(processor: Option<Processor>, [load, imul, xor]: [u64; 3]) -> Profile {
    let landings = [
        ("ring_imul", load),
        ("ring_other", imul),
        ("ring_count", xor),
    ];
    sampled(
        processor,
        &landings,
        loop_counts("ring_load", "ring_back", "ring_ret"),
    )
}

#[test]
fn a_loop_that_takes_what_its_chain_does_gives_each_link_its_latency() {
    // The measurement does not foresee these landings.
    let profile = ring(Some(processor(3, 5)), [7, 2, 0]);
    let truth = [
        ("ring_load", 5.0),
        ("ring_imul", 3.0),
        ("ring_xor", 1.0),
        ("ring_other", 0.0),
    ];
    assert_cycles(&profile, &truth, 0.05);
}

#[test]
fn a_load_in_a_chain_keeps_its_cache_misses() {
    let profile = ring(Some(processor(3, 7)), [102, 1, 1]);
    assert_cycles(&profile, &[("ring_load", 100.0), ("ring_xor", 1.0)], 1.5);
    assert_eq!(analyse(&profile).findings(), []);
}

#[test]
fn an_instruction_cannot_cost_more_than_its_loop() {
    let profile = ring(None, [3, 0, 0]);
    let analysis = analyse(&profile);
    let whole = costs(&analysis, By::Loop, "ring_load").cycles_per_execution;
    assert!(cycles(&analysis, "ring_load").high <= whole.unwrap().high);
}

fn least_cycles(profile: &Profile, label: &str) -> serde_json::Value {
    let rows = analyse(profile).rows_of(site(label).function, By::Loop);
    serde_json::to_value(rows[0].shape).unwrap()["least_cycles"].take()
}

#[test]
fn a_loop_is_bounded_by_its_chain_through_registers_or_memory_unless_it_is_faster() {
    let measured = || Some(processor(3, 5));
    let least = |chain: Option<f64>| serde_json::json!({"chain": chain, "instructions": 1.0});
    assert_eq!(
        least_cycles(&ring(measured(), [5, 3, 1]), "ring"),
        least(Some(9.0))
    );
    assert_eq!(
        least_cycles(&ring(measured(), [2, 1, 1]), "ring"),
        least(None)
    );
    assert!(least_cycles(&ring(None, [5, 3, 1]), "ring").is_null());
    let counts = loop_counts("spilled_load", "spilled_back", "spilled_ret");
    let spilled = sampled(
        measured(),
        &[("spilled_imul", 6), ("spilled_store", 3)],
        counts,
    );
    assert_eq!(least_cycles(&spilled, "spilled")["chain"], 9.0);
    assert!(
        analyse(&spilled).findings()[0]
            .advice
            .contains("through memory")
    );
}

#[test]
fn of_two_equal_chains_neither_is_given_all_or_blamed() {
    let counts = loop_counts("twins_first", "twins_back", "twins_ret");
    let landings = [("twins_second", 1), ("twins_count", 2)];
    let profile = sampled(Some(processor(3, 5)), &landings, counts);
    assert_cycles(
        &profile,
        &[("twins_first", 1.0), ("twins_second", 2.0)],
        2.0,
    );
    assert_eq!(analyse(&profile).findings(), []);
}

#[test]
fn any_measurement_and_any_code_keep_every_sample_and_give_numbers() {
    let classes = vec![
        Class::Simple,
        Class::Multiply,
        Class::IndexedLoad,
        Class::FloatAdd,
    ];
    let class = || prop::sample::select(classes.clone());
    let latency = prop_oneof![any::<f32>(), Just(f32::NAN), 0.0..9f32];
    let inputs = (
        vec((class(), latency.clone()), 0..5),
        latency,
        vec((class(), 0..3000u32), 0..12),
        prop::array::uniform3(0..9u64),
        prop::option::of(vec(any::<u8>(), 0..30)),
    );
    let check = |(latencies, width, chain, shown, code): (_, _, _, [u64; 3], Option<Vec<u8>>)| {
        let mut profile = ring(
            Some(Processor {
                latencies,
                width,
                chain,
            }),
            shown,
        );
        let function = profile.functions.get_mut(&site("ring").function).unwrap();
        function.machine_code = code.unwrap_or(function.machine_code.clone());
        let analysis = analyse(&profile);
        let rows = analysis.rows(By::Instruction);
        let samples: u64 = rows.iter().map(|it| it.costs.samples).sum();
        prop_assert_eq!(samples, SAMPLES * shown.iter().sum::<u64>());
        for it in rows.iter().filter_map(|it| it.costs.time_ns) {
            prop_assert!(it.low <= it.value && it.value <= it.high && it.high.is_finite());
        }
        analysis.findings();
        Ok(())
    };
    runner(200).run(&inputs, check).unwrap();
}
