//! Graphs of every shape are followed, and counting harms no program.

use crate::mock::{Mock, Observed, both_passes_hold};
use crate::support::{stderr, succeed};

/// The names of the kernels that have counts.
fn counted(observed: &Observed) -> Vec<String> {
    assert!(
        observed.output.status.success(),
        "{}",
        stderr(&observed.output)
    );
    let sites = observed.counts().instructions.keys();
    let mut names =
        Vec::from_iter(sites.map(|it| observed.profile.functions[&it.function].label()));
    names.dedup();
    names
}

#[test]
fn a_graph_runs_its_kernels_at_each_launch_and_not_at_capture() {
    for capture in ["capture", "recapture"] {
        let script = format!("init load=1 {capture} wanted*2 other instantiate graph*10");
        both_passes_hold("", &script, &[("other", 10), ("wanted", 20)]);
        both_passes_hold("--kernels ^oth --launch-count 4", &script, &[("other", 4)]);
        let some = [("other", 3), ("wanted", 6)];
        both_passes_hold("--launch-skip 2 --launch-count 3", &script, &some);
    }
}

#[test]
fn a_graph_that_first_ran_outside_the_filter_is_sampled_inside_it() {
    let graph = "capture wanted instantiate graph*2";
    for (options, script) in [
        ("--nvtx step", format!("{graph} push=step graph*3 pop")),
        ("--profile-from-start off", format!("{graph} start graph*3")),
        ("", format!("{graph} start graph*3")),
        (
            "",
            format!("wanted start wanted stop {graph} start graph*2"),
        ),
    ] {
        both_passes_hold(options, &format!("init load=1 {script}"), &[("wanted", 3)]);
    }
}

#[test]
fn a_node_or_a_child_graph_that_is_changed_runs_its_new_kernels() {
    let node = "init load=1 capture wanted instantiate graph*2 set-node=other graph*3";
    both_passes_hold("", node, &[("other", 3), ("wanted", 2)]);
    let child = "init load=1 capture wanted*2 nest graph capture other wanted set-child graph*3";
    both_passes_hold("", child, &[("other", 3), ("wanted", 5)]);
}

#[test]
fn the_bodies_of_conditional_nodes_are_timed_and_those_launched_before_are_sampled() {
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 other wanted capture wanted loop graph*4";
    for (options, expected) in [
        ("", &[("other", 1), ("wanted", 13)][..]),
        ("--kernels wanted", &[("wanted", 13)]),
        ("--launch-skip 1 --launch-count 3", &[("wanted", 7)]),
    ] {
        let observed = mock.time(options, script);
        observed.assert_holds(expected);
        assert_eq!(observed.warnings(), ["gpu-conditional-graph"]);
    }
    let observed = mock.time("", "init load=1 capture wanted loop graph*4");
    let kernel = &observed.timing().kernels[0];
    assert_eq!(
        (kernel.launches, Some(kernel.unsampled)),
        (12, kernel.duration)
    );
}

#[test]
fn a_kernel_that_a_body_holds_is_not_patched_afterwards() {
    let Some(mock) = Mock::new() else { return };
    let observed = mock.count(
        "",
        "init load=1 other capture wanted loop graph wanted graph other",
    );
    assert_eq!(counted(&observed), ["other"]);
    assert!(
        observed
            .message("gpu-counting-stopped")
            .contains("launches wanted by itself")
    );
}

#[test]
fn kernels_that_wait_for_each_other_both_run() {
    let Some(mock) = Mock::new() else { return };
    for later in ["other", "threads=other"] {
        let observed = mock.count(
            "",
            &format!("init load=1 spin=wanted new-stream {later} wanted"),
        );
        assert_eq!(counted(&observed), ["wanted"]);
        assert_eq!(observed.warnings(), ["gpu-counting-stopped"]);
    }
    let known = "init load=1 other spin=wanted new-stream other";
    both_passes_hold("", known, &[("other", 2), ("wanted", 1)]);
}

#[test]
fn a_graph_keeps_its_clusters_while_it_is_counted() {
    let script = "init load=1 capture cluster=2 wanted instantiate graph*3 cluster=4 wanted";
    both_passes_hold("", script, &[("wanted", 4)]);
    let Some(mock) = Mock::new() else { return };
    let script = "init load=1 other capture cluster=2 wanted cluster=4 wanted instantiate graph";
    let observed = mock.count("", script);
    assert_eq!(counted(&observed), ["other"]);
    assert!(
        observed
            .message("gpu-counting-stopped")
            .contains("two shapes")
    );
}

#[test]
fn a_kernel_that_can_launch_others_gets_a_warning() {
    let Some(mock) = Mock::new() else { return };
    assert_eq!(
        mock.time("", "init load=launchers wanted child").warnings(),
        [""; 0]
    );
    for kernel in ["parent", "scheduler"] {
        let script = format!("init load=launchers {kernel}");
        assert!(
            mock.time("", &script)
                .message("gpu-device-launches")
                .starts_with(kernel)
        );
        let printed = stderr(&succeed(&mut mock.command("nvprof", &script)));
        assert!(
            printed.contains(&format!("Warning: {kernel} can launch")),
            "{printed}"
        );
    }
    let observed = mock.count("", "init load=launchers parent child");
    assert_eq!(counted(&observed), ["parent"]);
}

#[test]
fn a_kernel_whose_launch_was_not_seen_gets_a_warning() {
    let Some(mock) = Mock::new() else { return };
    let observed = mock.time("", "init load=1 wanted legacy=other");
    assert!(
        observed
            .message("gpu-launches-unseen")
            .starts_with("1 kernels")
    );
}
