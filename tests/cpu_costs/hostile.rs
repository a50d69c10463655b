//! Files that are made to cost far more than their size.

use std::fs;

use cyclemap::profile::Function;
use cyclemap::recording::binary::Binary;
use cyclemap::units::FileOffset;
use cyclemap::warning::Warning;
use object::elf::Sym64;
use object::{LittleEndian, Object, ObjectSection};

use crate::objdump::{binary, codes, describe};
use crate::support::{Sandbox, succeed};

const START: FileOffset = FileOffset(0x1000);

/// Links a `_start` that has some code, followed by any other assembly.
fn assemble(code: &str, rest: &str) -> Vec<u8> {
    let sandbox = Sandbox::default();
    let start = ".globl _start\n.type _start, @function\n_start:";
    let text = format!("{start}\n{code}\n.size _start, . - _start\n{rest}\n");
    fs::write(sandbox.path("a.s"), text).unwrap();
    succeed(sandbox.command("gcc").args(["-nostdlib", "-static", "a.s"]));
    fs::read(sandbox.path("a.out")).unwrap()
}

fn start_of(image: Vec<u8>) -> (Function, Vec<Warning>) {
    let (mut functions, warnings) = describe(
        &Binary {
            image,
            ..binary("")
        },
        &[START],
    );
    (functions.remove(0), warnings)
}

#[test]
fn symbols_that_share_one_huge_name_are_not_all_read() {
    let many: String = (0..50_000)
        .map(|n| format!(".type f{n}, @function\nf{n}: ret\n.size f{n}, 1\n"))
        .collect();
    let mut image = assemble("ret", &format!("{many}{}:", "n".repeat(4 << 20)));
    let elf = object::File::parse(&image[..]).unwrap();
    let range = |name| elf.section_by_name(name).unwrap().file_range().unwrap();
    let [(symbols, size), (names, _)] = [".symtab", ".strtab"].map(range);
    let huge = image[names as usize..]
        .windows(2)
        .position(|it| it == b"nn")
        .unwrap() as u32;
    let table = &mut image[symbols as usize..][..size as usize];
    for symbol in table.chunks_mut(size_of::<Sym64<LittleEndian>>()) {
        symbol[..4].copy_from_slice(&huge.to_le_bytes());
    }
    let (start, ..) = start_of(image);
    assert_eq!(start.text(&start.instructions[0]), Some("ret"));
}

#[test]
fn a_huge_function_is_cut() {
    let (function, _) = start_of(assemble(".nops 20000000", ""));
    assert!(function.instructions.last().unwrap().end().0 - function.entry.0 <= 1 << 21);
}

#[test]
fn a_file_with_absurd_tables_is_refused() {
    let section = |n| format!(".section .{n}{}, \"\"\n.byte 0\n", "s".repeat(100));
    let (_, warnings) = start_of(assemble("ret", &(0..5000).map(section).collect::<String>()));
    assert_eq!(codes(&warnings), ["binary-unreadable"]);
}

#[test]
fn endlessly_nested_inlining_is_refused() {
    let dwarf = r#"
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 0x01, 0x12, 0x0b, 0, 0  # a unit with children, an address and a size
        .byte 2, 0x2e, 1, 0x11, 0x01, 0x12, 0x0b, 0, 0  # a function, likewise
        .byte 3, 0x1d, 1, 0, 0, 0                       # an inlined call with children
        .section .debug_info
        .long 2f - 1f
    1:  .short 4; .long 0; .byte 8
        .byte 1; .quad _start; .byte 1
        .byte 2; .quad _start; .byte 1
        .fill 2000000, 1, 3
        .fill 2000002, 1, 0
    2:"#;
    let (function, warnings) = start_of(assemble("ret", dwarf));
    assert_eq!(
        (function.name.as_deref(), codes(&warnings)),
        (Some("_start"), vec!["debug-info-damaged"])
    );
}
