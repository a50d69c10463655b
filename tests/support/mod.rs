//! What the integration tests share.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// A file of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        stderr(&output)
    );
    output
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn assert_fits(text: &str, (width, height): (usize, usize)) {
    let widest = text
        .lines()
        .map(unicode_width::UnicodeWidthStr::width)
        .max();
    let fits = widest <= Some(width) && text.lines().count() <= height;
    assert!(fits, "it is larger than {width} by {height}:\n{text}");
}

/// Says that a test cannot run on this processor or kernel, past the harness's capture of output.
pub fn skip(reason: &str) {
    use std::io::Write;
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
}

/// Skips a test for want of something that can be installed, or fails it where `.ci/run` asks.
#[track_caller]
fn skip_without(tool: &str) {
    let reason = format!("{tool} is absent; run scripts/install-test-tools");
    let is_required = std::env::var_os("CYCLEMAP_TEST_REQUIRE_TOOLS").is_some();
    assert!(!is_required, "{reason}");
    skip(&reason);
}

/// Whether these commands are installed. If not, the test is skipped.
#[track_caller]
pub fn have(commands: &[&str]) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let exists = |name| std::env::split_paths(&folders).any(|it| it.join(name).is_file());
    let absent = commands.iter().find(|&&name| !exists(name));
    absent.inspect(|name| skip_without(name)).is_none()
}

/// Settings for a property test that gives the same verdict every time. `PROPTEST_CASES` and
/// `PROPTEST_RNG_SEED` turn it into a longer search.
pub fn seeded(cases: u32) -> Config {
    let asked = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    Config {
        cases: asked("PROPTEST_CASES").unwrap_or(cases),
        rng_seed: RngSeed::Fixed(asked("PROPTEST_RNG_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A temporary folder in which cyclemap is run as a user would run it.
pub struct Sandbox(tempfile::TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        Sandbox(tempfile::tempdir().unwrap())
    }
}

impl Sandbox {
    /// Writes a profile's page, and returns a way to read its blocks of data.
    pub fn page(&self, file: &str) -> impl Fn(&str) -> Value + use<> {
        succeed(&mut self.cyclemap(&["html", file, "-o", "page.html"]));
        let page = std::fs::read_to_string(self.path("page.html")).unwrap();
        move |id| {
            let rest = page.split_once(&format!("id=\"{id}\">")).unwrap().1;
            let packed = BASE64_STANDARD.decode(rest.split_once('<').unwrap().0);
            serde_json::from_reader(flate2::read::GzDecoder::new(&packed.unwrap()[..])).unwrap()
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path());
        command.env_remove("COLUMNS").env_remove("LINES");
        command
    }

    pub fn cyclemap(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_cyclemap"));
        command.args(arguments);
        command
    }

    /// Builds a source file of the repository, and returns the program's path.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: &str, flags: &[&str]) -> String {
        let source = repository(source);
        let program = self.0.path().join(source.file_stem().unwrap());
        succeed(
            self.command(compiler)
                .arg(&source)
                .arg("-o")
                .arg(&program)
                .args(flags),
        );
        program.to_str().unwrap().to_owned()
    }

    /// The JSON that a command prints.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let output = succeed(self.cyclemap(arguments).args(["--format", "json"]));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The first screen of `profile.cyclemap`, which must fit 80 by 24 with a prompt.
    #[track_caller]
    pub fn first_screen(&self) -> String {
        let size = [("COLUMNS", "80"), ("LINES", "24")];
        let text = stdout(&succeed(self.cyclemap(&["report"]).envs(size)));
        assert_fits(&text, (80, 23));
        text
    }

    /// The rows of `profile.cyclemap`.
    #[track_caller]
    pub fn rows(&self, by: &str) -> Vec<Value> {
        let mut report = self.json(&["report", "--by", by]);
        serde_json::from_value(report["rows"].take()).unwrap()
    }
}

/// The CUDA 13 toolchain that `scripts/test` installs: the folder with `bin`, `include` and `lib`.
pub fn cuda13() -> Option<PathBuf> {
    test_tool("cuda13/nvidia/cu13")
}

/// CUDA 12.6's packages, likewise: the folder with `cuda_cupti`, `cuda_nvcc` and `cuda_runtime`.
pub fn cuda12() -> Option<PathBuf> {
    test_tool("cuda12/nvidia")
}

/// Something that `scripts/test` installs in `target/tools`. Where it is absent, the test is skipped.
pub fn test_tool(path: &str) -> Option<PathBuf> {
    installed(&format!("target/tools/{path}"))
}

/// The same for any path in the repository.
pub fn installed(path: &str) -> Option<PathBuf> {
    let found = Some(repository(path)).filter(|path| path.exists());
    if found.is_none() {
        skip_without(path);
    }
    found
}

/// The system's Python, and those in `CYCLEMAP_TEST_PYTHONS`.
pub fn pythons() -> Vec<PathBuf> {
    let more = std::env::var_os("CYCLEMAP_TEST_PYTHONS");
    let more = more.iter().flat_map(std::env::split_paths);
    Vec::from_iter(installed("/usr/bin/python3").into_iter().chain(more))
}
