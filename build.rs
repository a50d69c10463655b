//! Builds the code that runs inside the user's process, for `collect::embedded` to embed.
//!
//! `cargo package` drops any folder that holds a `Cargo.toml`, so each part keeps its manifest as
//! `manifest.toml` and its lock as `lock.toml`. `.manifests/` links to them for clippy and tests.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    let platform = ["CARGO_CFG_TARGET_ARCH", "CARGO_CFG_TARGET_OS"].map(variable);
    assert!(
        platform == ["x86_64", "linux"],
        "cyclemap needs Linux on x86-64"
    );
    for folder in ["agent", "common", "counter"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let agent = build("agent", "libcyclemap_agent.so");
    println!("cargo::rustc-env=CYCLEMAP_AGENT_PATH={}", agent.display());
    let counter = build("counter", "cyclemap-counter");
    println!(
        "cargo::rustc-env=CYCLEMAP_COUNTER_PATH={}",
        counter.display()
    );
}

/// Builds the part in the folder `part`, and returns the path of its `artifact`.
fn build(part: &str, artifact: &str) -> PathBuf {
    let root = variable("CARGO_MANIFEST_DIR");
    let source = Path::new(&root).join(part);
    // A checkout sets the variable, so that debug, release and clippy builds share the work.
    let base = env::var("CYCLEMAP_EMBEDDED_DIR").unwrap_or_else(|_| variable("OUT_DIR"));
    let folder = Path::new(&base).join(part);
    fs::create_dir_all(&folder).expect("cannot make the build folder");

    let read = |name| fs::read_to_string(source.join(name)).expect("cannot read the manifest");
    let quoted_root = root.replace('\\', "\\\\").replace('"', "\\\"");
    let manifest = read("manifest.toml").replace("\"../../", &format!("\"{quoted_root}/"));
    for (name, text) in [("Cargo.toml", manifest), ("Cargo.lock", read("lock.toml"))] {
        if fs::read_to_string(folder.join(name)).ok().as_ref() != Some(&text) {
            fs::write(folder.join(name), text).expect("cannot write the manifest");
        }
    }

    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--release",
            "--locked",
            "--target",
            TARGET,
            "--target-dir",
            "target",
        ])
        .current_dir(&folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .status()
        .expect("cannot run cargo");
    assert!(status.success(), "cannot build the {part}");
    folder
        .join("target")
        .join(TARGET)
        .join("release")
        .join(artifact)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}
