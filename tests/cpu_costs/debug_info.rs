//! Lines and inlined calls, from every toolchain and every place that debug info is kept in.

use std::fs;

use cyclemap::profile::{Function, Instruction};
use cyclemap::units::FileOffset;

use crate::objdump::{binary, codes, describe, label, source};
use crate::support::{Sandbox, have, repository, succeed};

fn marked_line(file: &str, mark: &str) -> u32 {
    let text = fs::read_to_string(repository(&source(file))).unwrap();
    let is_marked = |line: &str| line.ends_with(&format!("// {mark}"));
    text.lines().position(is_marked).unwrap() as u32 + 1
}

fn store(function: &Function) -> &Instruction {
    let is_store = |it: &&Instruction| function.text(it).unwrap().contains("0x5eed");
    function.instructions.iter().find(is_store).unwrap()
}

#[track_caller]
fn assert_inlined(program: &str, offset: FileOffset, case: &str) {
    let (functions, warnings) = describe(&binary(program), &[offset]);
    assert_eq!(warnings, [], "{case}");
    let outer = &functions[0];
    assert_eq!(outer.name.as_deref(), Some("outer"), "{case}");
    let chain: Vec<_> = outer.chain(store(outer)).collect();
    let found = chain
        .iter()
        .map(|it| (it.function.as_deref().unwrap(), it.line.unwrap()));
    let expected = ["inner", "middle", "outer"].map(|name| (name, marked_line("inlined.c", name)));
    assert_eq!(found.collect::<Vec<_>>(), expected, "{case}");
    let path = repository(&source("inlined.c"));
    assert!(
        chain.iter().all(|it| it.file.as_deref() == path.to_str()),
        "{case}"
    );
}

fn build(sandbox: &Sandbox, compiler: &str, flags: &[&str]) -> (String, FileOffset) {
    let flags = [&["-O2", "-g"], flags].concat();
    let program = sandbox.compile(compiler, &source("inlined.c"), &flags);
    let offset = label(&program, "outer").offset;
    (program, offset)
}

#[test]
fn every_compiler_linker_and_dwarf_version() {
    for (compiler, version) in [("gcc", 4), ("gcc", 5), ("clang", 4), ("clang", 5)] {
        for linker in ["bfd", "lld", "mold"] {
            if have(&[compiler, &format!("ld.{linker}")]) {
                let sandbox = Sandbox::default();
                let flags = [
                    &*format!("-gdwarf-{version}"),
                    &format!("-fuse-ld={linker}"),
                ];
                let (program, offset) = build(&sandbox, compiler, &flags);
                assert_inlined(&program, offset, &format!("{compiler} {flags:?}"));
            }
        }
    }
}

#[test]
fn static_and_fixed_address_programs() {
    for flag in ["-static", "-no-pie", "-Wl,--build-id=none"] {
        let sandbox = Sandbox::default();
        let (program, offset) = build(&sandbox, "gcc", &[flag]);
        assert_inlined(&program, offset, flag);
    }
}

/// The linker leaves the debug info of discarded code at address 0, where it overlaps real code.
#[test]
fn discarded_code_does_not_lend_its_lines() {
    for linker in ["bfd", "lld"]
        .into_iter()
        .filter(|it| have(&[&format!("ld.{it}")]))
    {
        let sandbox = Sandbox::default();
        let line = "    __asm__ volatile(\".nops 7\");\n";
        fs::write(
            sandbox.path("dead.h"),
            format!("void dead(void) {{\n{}}}\n", line.repeat(3000)),
        )
        .unwrap();
        let linker = format!("-fuse-ld={linker}");
        let flags = [
            "-include",
            "dead.h",
            "-ffunction-sections",
            "-Wl,--gc-sections",
            &linker,
        ];
        let (program, offset) = build(&sandbox, "gcc", &flags);
        assert_inlined(&program, offset, &linker);
        let (without_lines, _) =
            describe(&binary(&program), &[label(&program, "frame_dummy").offset]);
        assert_eq!(without_lines[0].frames, [], "{linker}");
    }
}

#[test]
fn what_dwz_moved_to_a_shared_file() {
    if !have(&["dwz"]) {
        return;
    }
    let sandbox = Sandbox::default();
    let (program, offset) = build(&sandbox, "gcc", &["-gdwarf-4"]);
    fs::copy(&program, sandbox.path("twin")).unwrap();
    succeed(
        sandbox
            .command("dwz")
            .args(["-m", "shared.debug", &program, "twin"]),
    );
    assert!(sandbox.path("shared.debug").exists());
    assert_inlined(&program, offset, "dwz");
}

#[test]
fn compressed_sections() {
    for format in ["zlib", "zlib-gnu", "zstd"] {
        let sandbox = Sandbox::default();
        let (program, offset) = build(&sandbox, "gcc", &["-g3"]);
        let size = || fs::metadata(&program).unwrap().len();
        let before = size();
        let flag = format!("--compress-debug-sections={format}");
        succeed(sandbox.command("objcopy").args([&flag, &program]));
        assert!(size() < before);
        assert_inlined(&program, offset, format);
    }
}

#[test]
fn split_dwarf_in_dwo_files_and_packages() {
    let cases = [
        ("gcc", "-gdwarf-4", "dwp"),
        ("clang", "-gdwarf-5", "llvm-dwp"),
    ];
    for (compiler, version, packer) in cases {
        if !have(&[compiler, packer]) {
            continue;
        }
        let sandbox = Sandbox::default();
        let flags = ["-O2", "-g", version, "-gsplit-dwarf", "-c", "-o", "unit.o"];
        succeed(
            sandbox
                .command(compiler)
                .args(flags)
                .arg(repository(&source("inlined.c"))),
        );
        succeed(sandbox.command(compiler).args(["unit.o", "-o", "split"]));
        let program = sandbox.path("split").to_str().unwrap().to_owned();
        let offset = label(&program, "outer").offset;
        assert_inlined(&program, offset, compiler);

        succeed(
            sandbox
                .command(packer)
                .args(["unit.dwo", "-o", "split.dwp"]),
        );
        fs::remove_file(sandbox.path("unit.dwo")).unwrap();
        assert_inlined(&program, offset, packer);

        fs::remove_file(sandbox.path("split.dwp")).unwrap();
        let (functions, warnings) = describe(&binary(&program), &[offset]);
        assert_eq!(codes(&warnings), ["debug-info-missing"]);
        let line = functions[0]
            .chain(store(&functions[0]))
            .next()
            .unwrap()
            .line;
        assert_eq!(line, Some(marked_line("inlined.c", "inner")));
    }
}

#[test]
fn gcc_splits_dwarf_5_too() {
    let sandbox = Sandbox::default();
    let (program, offset) = build(&sandbox, "gcc", &["-gdwarf-5", "-gsplit-dwarf"]);
    assert_inlined(&program, offset, "gcc");
}

#[test]
fn a_debuglink_is_followed_only_to_the_same_build() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let sandbox = Sandbox::default();
        let objcopy = |flags: &[&str]| succeed(sandbox.command("objcopy").args(flags));
        build(&sandbox, "gcc", &[build_id, "-O1"]);
        objcopy(&["--only-keep-debug", "inlined", "other.debug"]);
        let (program, offset) = build(&sandbox, "gcc", &[build_id]);
        objcopy(&["--only-keep-debug", "inlined", "inlined.debug"]);
        objcopy(&[
            "--strip-all",
            "--add-gnu-debuglink=inlined.debug",
            "inlined",
        ]);
        assert_inlined(&program, offset, build_id);

        fs::rename(sandbox.path("other.debug"), sandbox.path("inlined.debug")).unwrap();
        let (functions, warnings) = describe(&binary(&program), &[offset]);
        assert_eq!(codes(&warnings), ["debug-info-stale"]);
        assert_eq!((&functions[0].name, functions[0].frames.len()), (&None, 0));
    }
}

#[test]
fn debug_info_is_found_by_build_id() {
    let sandbox = Sandbox::default();
    let (program, _) = build(&sandbox, "gcc", &["-Wl,--build-id=0xab0123456789"]);
    fs::create_dir_all(sandbox.path("debug/.build-id/ab")).unwrap();
    let kept = [
        "--only-keep-debug",
        &program,
        "debug/.build-id/ab/0123456789.debug",
    ];
    succeed(sandbox.command("objcopy").args(kept));
    succeed(sandbox.command("strip").arg(&program));
    let record = ["record", "--pass", "count", "-o", "counts", "--", &program];
    succeed(&mut sandbox.cyclemap(&record));
    let mut merge = sandbox.cyclemap(&["merge", "counts", "-o", "profile.cyclemap"]);
    succeed(merge.env("CYCLEMAP_DEBUG_PATH", sandbox.path("debug")));
    let line = marked_line("inlined.c", "inner");
    let is_store = |row: &serde_json::Value| row["function"] == "outer" && row["line"] == line;
    let row = sandbox.rows("line").into_iter().find(is_store).unwrap();
    assert_eq!(row["executions"], 1);
}

#[test]
fn cpp_and_rust_are_demangled_and_shown_outside_their_libraries() {
    let cases = [
        (
            "g++",
            "inlined.cpp",
            "-O2",
            "void shapes::outer<int>(std::atomic<int>&)",
        ),
        ("rustc", "inlined.rs", "-Cdwarf-version=5", "inlined::outer"),
        (
            "rustc",
            "inlined.rs",
            "-Csplit-debuginfo=packed",
            "inlined::outer",
        ),
    ];
    for (compiler, file, flag, name) in cases {
        let sandbox = Sandbox::default();
        let program = sandbox.compile(compiler, &source(file), &["-O", "-g", flag]);
        let (functions, warnings) =
            describe(&binary(&program), &[label(&program, "::outer").offset]);
        let outer = &functions[0];
        assert_eq!((outer.name.as_deref(), warnings), (Some(name), vec![]));
        let innermost = outer.chain(store(outer)).next().unwrap();
        assert!(innermost.system && innermost.function.as_ref().unwrap().contains("store"));
        let shown = outer.shown_frame(store(outer)).unwrap();
        assert!(shown.file.as_ref().unwrap().ends_with(file));
        assert_eq!(shown.line, Some(marked_line(file, "outer")));
    }
}
