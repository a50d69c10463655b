//! Functions and instructions, against `objdump`, and binaries that are not the ones that ran.

use std::fs;

use cyclemap::profile::x86::X86;
use cyclemap::profile::{CodeKind, Function};
use cyclemap::recording::binary::Binary;
use cyclemap::resolve::cpu_code::CpuCode;
use cyclemap::units::FileOffset;

use crate::invented::Shapes;
use crate::objdump::{binary, codes, describe, label, labels, source};
use crate::support::{Sandbox, have, succeed};

fn addresses(function: &Function) -> Vec<u64> {
    function
        .instructions
        .iter()
        .map(|it| it.address.0)
        .collect()
}

#[test]
fn a_static_libc_decodes_as_objdump_does_also_when_stripped() {
    let sandbox = Sandbox::default();
    let program = sandbox.compile("gcc", &source("inlined.c"), &["-O2", "-static"]);
    let mut labels = labels(&program);
    labels.retain(|label| {
        ["str", "mem", "_IO_", "_int_"]
            .iter()
            .any(|it| label.name.contains(it))
    });
    assert!(labels.len() > 200);
    let offsets: Vec<_> = labels.iter().map(|label| label.offset).collect();
    let (named, _) = describe(&binary(&program), &offsets);
    succeed(sandbox.command("strip").arg(&program));
    let (stripped, _) = describe(&binary(&program), &offsets);
    let mut same_entries = 0;
    for ((label, named), stripped) in labels.iter().zip(named).zip(stripped) {
        assert!(
            named.name.is_some() && stripped.name.is_none(),
            "{}",
            label.name
        );
        // objdump goes on through the padding after a function.
        assert!(
            label.addresses.starts_with(&addresses(&named)),
            "{}",
            label.name
        );
        assert!(
            addresses(&stripped).contains(&label.addresses[0]),
            "{}",
            label.name
        );
        same_entries += usize::from(stripped.entry == named.entry);
    }
    assert!(
        same_entries * 100 >= labels.len() * 95,
        "{same_entries} of {}",
        labels.len()
    );
}

#[test]
fn plt_stubs_are_named_with_every_linker() {
    let cases = [
        &["-fuse-ld=bfd"][..],
        &["-fuse-ld=bfd", "-fcf-protection", "-Wl,-z,ibtplt"],
        &["-fuse-ld=lld"],
        &["-fuse-ld=mold"],
    ];
    for flags in cases {
        if !have(&[&flags[0].replace("-fuse-ld=", "ld.")]) {
            continue;
        }
        let sandbox = Sandbox::default();
        let program = sandbox.compile("gcc", &source("inlined.c"), flags);
        let main = labels(&program)
            .into_iter()
            .find(|it| it.name == "main")
            .unwrap();
        let (functions, _) = describe(&binary(&program), &[main.offset]);
        let mut texts = functions[0]
            .instructions
            .iter()
            .flat_map(|it| functions[0].text(it));
        assert!(texts.any(|text| text.ends_with(" <puts@plt>")), "{flags:?}");
    }
}

#[test]
fn code_without_symbols_or_unwind_tables_is_cut_the_same_way_each_time() {
    let sandbox = Sandbox::default();
    let program = sandbox.compile("gcc", &source("shapes.s"), &["-nostdlib", "-static"]);
    let [call, leaf] = ["caller_call", "leaf"].map(|name| label(&program, name));
    succeed(sandbox.command("strip").arg(&program));
    let (forwards, _) = describe(&binary(&program), &[call.offset, leaf.offset]);
    let (backwards, _) = describe(&binary(&program), &[leaf.offset, call.offset]);
    assert_eq!(forwards, [backwards[1].clone(), backwards[0].clone()]);
    assert_eq!(forwards[1].entry.0, leaf.addresses[0]);
    assert!(addresses(&forwards[0]).contains(&call.addresses[0]));
}

#[test]
fn waiting_loops_are_told_from_working_ones() {
    let spins = |label| X86::of(Shapes::get().instruction(label)).spins;
    assert!(
        ["waits_pause", "waits_check", "waits_again", "waits_poll"]
            .into_iter()
            .all(spins)
    );
    assert!(
        !["waits", "waits_walk", "waits_scan", "join", "caller_call"]
            .into_iter()
            .any(spins)
    );
}

#[test]
fn vectors_are_told_from_scalars_and_data_from_code() {
    let bits = |label| X86::of(Shapes::get().instruction(label)).vector_bits;
    let labels = ["vectors", "vectors_sse", "vectors_scalar", "vectors_clear"];
    assert_eq!(labels.map(bits), [256, 128, 0, 0]);
    let text = |label| {
        Shapes::get()
            .function(label)
            .text(Shapes::get().instruction(label))
            .unwrap()
    };
    assert_eq!(
        [text("vectors_ret"), text("loads_miss")],
        ["ret", "mov rax, [rdi]"]
    );
}

#[track_caller]
fn assert_unknown(binary: &Binary, code: &str) {
    let (functions, warnings) = describe(binary, &[FileOffset(0x1000)]);
    assert_eq!(codes(&warnings), [code]);
    assert!(
        warnings[0]
            .message
            .contains(binary.path().to_str().unwrap())
    );
    assert_eq!(functions[0].kind, CodeKind::Unknown);
}

#[test]
fn a_binary_that_changed_or_vanished_is_noticed() {
    let sandbox = Sandbox::default();
    let build = |flags| sandbox.compile("gcc", &source("inlined.c"), &[flags]);
    let program = build("-Wl,--build-id=0x0123");
    let by_stamp = binary(&program);
    let by_id = Binary {
        build_id: vec![0x01, 0x23],
        ..by_stamp.clone()
    };
    build("-Wl,--build-id=0x0123");
    assert_eq!(describe(&by_id, &[FileOffset(0x1000)]).1, []);
    build("-O3");
    assert_unknown(&by_stamp, "binary-changed");
    assert_unknown(&by_id, "binary-changed");
    let saved = Binary {
        image: fs::read(&program).unwrap(),
        ..binary(&program)
    };
    let offset = label(&program, "outer").offset;
    fs::remove_file(&program).unwrap();
    assert_unknown(&by_id, "binary-missing");
    assert_eq!(
        describe(&saved, &[offset]).0[0].name.as_deref(),
        Some("outer")
    );
    fs::write(&program, "#!/bin/sh\n").unwrap();
    assert_unknown(&binary(&program), "binary-unreadable");
    succeed(sandbox.command("mkfifo").arg("pipe"));
    assert_unknown(&binary(sandbox.path("pipe")), "binary-missing");
}

#[test]
fn a_binary_that_is_cut_short_while_open_gives_a_warning() {
    let sandbox = Sandbox::default();
    let program = sandbox.compile("gcc", &source("inlined.c"), &["-g"]);
    let (mut code, mut warnings) = (CpuCode::default(), Vec::new());
    let id = code.binary(&binary(&program), &mut warnings);
    code.locate(id, label(&program, "outer").offset);
    fs::write(&program, "").unwrap();
    assert_eq!(code.describe(&mut warnings)[0].1.instructions, []);
    assert_eq!(codes(&warnings), ["binary-changed"]);
}
