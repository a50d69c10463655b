//! `count` finds out in its only run which device to count.

use cyclemap::profile::store;

use crate::mock::{Mock, Observed};
use crate::support::{stderr, succeed};

fn count(mock: &Mock, options: &str, script: &str) -> Observed {
    let output = succeed(&mut mock.command(&format!("count {options}"), script));
    let profile = store::load(&mock.sandbox.path("profile.cyclemap")).unwrap();
    Observed { output, profile }
}

#[test]
fn a_program_that_launches_kernels_is_counted_on_the_gpu_alone() {
    let Some(mock) = Mock::new() else { return };
    for options in ["", "--device gpu"] {
        let observed = count(&mock, options, "init load=1 wanted*3");
        observed.assert_holds(&[("wanted", 3)]);
        assert_eq!(observed.run().cpu_counts, None);
        assert_eq!(observed.run().warnings, []);
        let report = stderr(&observed.output);
        assert!(report.contains("kernels.cu:"), "{report}");
        assert_eq!(report.contains("--device cpu"), options.is_empty());
    }
}

#[test]
fn any_other_is_counted_on_the_cpu() {
    let Some(mock) = Mock::new() else { return };
    for (options, script) in [("", "init"), ("--device cpu", "init load=1 wanted")] {
        let observed = count(&mock, options, script);
        assert!(observed.run().cpu_counts.as_ref().unwrap().complete);
        assert_eq!(observed.run().gpu_counts, None);
    }
}

#[test]
fn an_executable_that_holds_kernels_is_taken_to_launch_them() {
    let Some(mock) = Mock::new() else { return };
    let mut objcopy = mock.sandbox.command("objcopy");
    std::fs::write(mock.sandbox.path("kernels"), "none").unwrap();
    succeed(objcopy.args(["--add-section", ".nv_fatbin=kernels", "/bin/sh", "sh"]));
    let observed = count(&mock, "./sh -c true", "");
    assert_eq!(observed.run().cpu_counts, None);
    assert!(stderr(&observed.output).contains("launched no kernel"));
}
