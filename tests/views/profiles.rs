//! Recorded profiles, and ways to alter them.
//!
//! The fixtures are of the programs in `examples/`, before and after their patches, with five
//! timing runs each. The kernels ran on an H100. To stay small, the CPU fixtures lack the library
//! code that drew no sample, and the GPU fixtures lack the CPU's samples.

use std::sync::Arc;

use cyclemap::profile::{Profile, Run, Source, store};
use serde_json::Value;

use crate::support::{Sandbox, repository};

pub const CPU: &str = "columns-before";
pub const CPU_FIXED: &str = "columns-after";
pub const GPU: &str = "rows-before";
pub const GPU_FIXED: &str = "rows-after";
/// The first again, on an H200, with a calibration run.
pub const GPU_CALIBRATED: &str = "rows-calibrated";
/// `nvprof`'s trace of `tests/nvprof/programs/known_counts.cu`, on an H100.
pub const TRACE: &str = "trace";

/// Tries to be markup, a script, a terminal command, a formula and a line of another format.
pub const HOSTILE: &str = "=1+1,\"</script><img src=x onerror=alert(1)><!-- \x1b[2J\u{7}\nfn=(1) evil\n0x1 1 999999999999";

pub fn path(name: &str) -> String {
    let path = repository(&format!("tests/views/fixtures/{name}.cyclemap"));
    path.to_str().unwrap().to_owned()
}

pub fn load(name: &str) -> Profile {
    store::load(path(name).as_ref()).unwrap()
}

/// Saves an altered fixture in the sandbox, and returns its name there.
pub fn altered(sandbox: &Sandbox, name: &str, alter: impl FnOnce(&mut Profile)) -> String {
    let mut profile = load(name);
    alter(&mut profile);
    let file = format!("{name}-altered.cyclemap");
    store::save(&profile, &sandbox.path(&file)).unwrap();
    file
}

/// Puts [`HOSTILE`] into every name, path, instruction and line of source.
pub fn poison(profile: &mut Profile) {
    let poisoned = |text: &str| format!("{HOSTILE}{text}");
    let shared = |text: &Arc<str>| Arc::from(poisoned(text));
    for function in profile.functions.values_mut() {
        function.name = function.name.as_deref().map(poisoned);
        function.module.name = shared(&function.module.name);
        for frame in &mut function.frames {
            frame.function = frame.function.as_ref().map(shared);
            frame.file = frame.file.as_ref().map(shared);
        }
        let lines = function
            .instructions
            .iter()
            .flat_map(|it| function.text(it));
        function.disassembly = lines.map(poisoned).collect();
    }
    let source = |(path, mut source): (String, Source)| {
        let start = format!("\n{}", HOSTILE.replace('\n', " "));
        source.text = source.text.replace('\n', &start);
        (poisoned(&path), source)
    };
    profile.sources = std::mem::take(&mut profile.sources)
        .into_iter()
        .map(source)
        .collect();
    for run in profile.runs.values_mut() {
        run.start.command.push(HOSTILE.to_owned());
        run.start.processor = HOSTILE.to_owned();
        for kernel in run.gpu_timing.iter_mut().flat_map(|it| &mut it.kernels) {
            kernel.name = poisoned(&kernel.name);
        }
    }
}

pub fn keep_runs(profile: &mut Profile, mut keep: impl FnMut(&Run) -> bool) {
    profile.runs.retain(|_, run| keep(run));
}

/// The sum of a field over the report's rows of one device.
pub fn reported(sandbox: &Sandbox, file: &str, device: &str, pointer: &str) -> f64 {
    let report = sandbox.json(&["report", file]);
    let rows = report["rows"].as_array().unwrap().iter();
    let own = rows.filter(|row| row["device"] == device);
    own.filter_map(|row| row.pointer(pointer).and_then(Value::as_f64))
        .sum()
}

/// The report's row for the function whose name holds `name`.
pub fn function_row(sandbox: &Sandbox, file: &str, name: &str) -> Value {
    sandbox.json(&["report", file, "--filter", name])["rows"][0].take()
}

/// Exports round each part to a nanosecond.
#[track_caller]
pub fn assert_close(found: f64, expected: f64) {
    assert!(
        expected > 0.0 && (found / expected - 1.0).abs() < 1e-5,
        "{found} is not {expected}"
    );
}
