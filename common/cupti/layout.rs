//! Has a C++ compiler confirm our declarations against the headers of CUDA 12.6 and 13.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// The include folders of each release, under the folder that `scripts/test` installs into.
const RELEASES: [&[&str]; 2] = [
    &["cuda13/nvidia/cu13/include"],
    &[
        "cuda12/nvidia/cuda_cupti/include",
        "cuda12/nvidia/cuda_runtime/include",
        "cuda12/nvidia/cuda_nvcc/include",
    ],
];

/// A C++ file of static assertions.
pub struct Claims(String);

impl Claims {
    pub fn new(headers: &[&str]) -> Self {
        let all = ["stddef.h"].iter().chain(headers);
        Claims(all.map(|name| format!("#include <{name}>\n")).collect())
    }

    pub fn constant(&mut self, name: &str, value: i64) {
        self.0 += &format!("static_assert((long long)({name}) == {value});\n");
    }

    pub fn size(&mut self, name: &str, size: usize) {
        self.constant(&format!("sizeof({name})"), size as i64);
    }

    /// CUPTI refuses a size beyond the one in its header. A newer header may have a larger one.
    pub fn announced_size(&mut self, name: &str, size: usize) {
        for limit in ["_STRUCT_SIZE", "Size"].map(|suffix| format!("{name}{suffix}")) {
            self.0 += &format!("#ifdef {limit}\nstatic_assert({limit} >= {size});\n#endif\n");
        }
    }

    pub fn field(&mut self, name: &str, field: &str, offset: usize, size: usize) {
        let field = field.trim_start_matches("r#");
        self.constant(&format!("offsetof({name}, {field})"), offset as i64);
        self.size(&format!("(({name}*)0)->{field}"), size);
    }

    pub fn check(self) {
        for folders in RELEASES {
            let mut roots = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
            let installed = |root: &Path| {
                let tools = root.join("target/tools");
                tools.join(folders[0]).exists().then_some(tools)
            };
            match roots.find_map(installed) {
                Some(tools) => self.compile(&tools, folders),
                None => {
                    let absent = folders[0];
                    let line = format!("SKIPPED layouts: {absent} is absent; run scripts/test\n");
                    let is_required = std::env::var_os("CYCLEMAP_TEST_REQUIRE_TOOLS").is_some();
                    assert!(!is_required, "{line}");
                    std::io::stderr().write_all(line.as_bytes()).unwrap();
                }
            }
        }
    }

    fn compile(&self, tools: &Path, folders: &[&str]) {
        let mut command = Command::new("g++");
        command.args(["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"]);
        for folder in folders {
            command.arg("-I").arg(tools.join(folder));
        }
        command.stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut compiler = command.spawn().expect("cannot run g++");
        let input = compiler.stdin.as_mut().unwrap();
        input.write_all(self.0.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        let source = self.0.lines().enumerate();
        let failed =
            source.filter(|(index, _)| errors.contains(&format!("<stdin>:{}:", index + 1)));
        let failed: Vec<_> = failed.map(|(_, line)| line).collect();
        assert!(
            output.status.success(),
            "{}: {failed:#?}\n{errors}",
            folders[0]
        );
    }
}
