//! Random code in bursts, under a storm of signals, against the processor single-stepping it.

use std::collections::BTreeSet;

use crate::generator;
use crate::rig::{Timed, build, sandbox, wait_until};
use crate::support::{stdout, succeed};

fn check(seed: u64, place: &str) {
    let Some(sandbox) = sandbox() else { return };
    println!("seed {seed}");
    std::fs::write(sandbox.path("blob.s"), generator::assembly(seed)).unwrap();
    let program = build(&sandbox, "counting/programs/differential.c", &["blob.s"]);
    // The first line begins with the result. Each other is a state.
    let result = |text: &str| text.split(' ').next().unwrap().to_owned();
    let truth = stdout(&succeed(sandbox.command(&program).args([place, "step"])));
    let real = BTreeSet::from_iter(truth.lines().skip(1));
    let mut bursts = 0;
    wait_until("there were bursts", || {
        let timed = Timed::run(&sandbox, &[&program, place, "storm"]);
        let ours = stdout(&timed.output);
        assert_eq!(result(&ours), result(&truth));
        let unreal = ours.lines().skip(1).find(|it| !real.contains(it));
        assert_eq!(
            unreal, None,
            "a handler saw a state that the program never has"
        );
        bursts += timed.bursts;
        bursts >= 5
    });
}

/// `CYCLEMAP_SEEDS` asks for more seeds.
fn check_seeds(first: u64, place: &str) {
    let count = std::env::var("CYCLEMAP_SEEDS").map_or(2, |count| count.parse().unwrap());
    (first..first + count).for_each(|seed| check(seed, place));
}

#[test]
fn near_the_copy() {
    check_seeds(1_000, "near");
}

#[test]
fn in_the_lowest_two_gigabytes() {
    check_seeds(2_000, "low");
}

#[test]
fn far_from_the_copy() {
    check_seeds(3_000, "far");
}
