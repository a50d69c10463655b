//! What binutils says of a program, and what cyclemap says of the same code.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use cyclemap::profile::{Function, FunctionId};
use cyclemap::recording::binary::{Binary, Stamp};
use cyclemap::resolve::cpu_code::CpuCode;
use cyclemap::units::FileOffset;
use cyclemap::warning::Warning;

use crate::support::{stdout, succeed};

/// A symbol in `objdump -d`, with the addresses of the instructions up to the next.
pub struct Label {
    pub name: String,
    pub offset: FileOffset,
    pub addresses: Vec<u64>,
}

pub fn labels(program: &str) -> Vec<Label> {
    let flags = ["-dFC", "--no-show-raw-insn", program];
    let hexadecimal = |text: &str| u64::from_str_radix(text.trim(), 16).ok();
    let mut labels = Vec::<Label>::new();
    for line in stdout(&succeed(Command::new("objdump").args(flags))).lines() {
        if let Some(heading) = line.strip_suffix("):") {
            let (name, offset) = heading.rsplit_once("> (File Offset: 0x").unwrap();
            labels.push(Label {
                name: name.split_once('<').unwrap().1.to_owned(),
                offset: FileOffset(hexadecimal(offset).unwrap()),
                addresses: Vec::new(),
            });
        } else if let Some((address, _)) = line.split_once(":\t") {
            labels
                .last_mut()
                .unwrap()
                .addresses
                .extend(hexadecimal(address));
        }
    }
    labels
}

/// The first label whose name holds `part`.
pub fn label(program: &str, part: &str) -> Label {
    let found = labels(program)
        .into_iter()
        .find(|label| label.name.contains(part));
    found.unwrap_or_else(|| panic!("{program} has no {part}"))
}

/// A file as a collector would name it.
pub fn binary(path: impl AsRef<Path>) -> Binary {
    Binary {
        path: path.as_ref().as_os_str().as_encoded_bytes().to_vec(),
        stamp: path.as_ref().metadata().ok().as_ref().map(Stamp::from),
        ..Binary::default()
    }
}

/// The functions at some offsets, in their order, and the warnings.
pub fn describe(binary: &Binary, offsets: &[FileOffset]) -> (Vec<Function>, Vec<Warning>) {
    let (mut code, mut warnings) = (CpuCode::default(), Vec::new());
    let id = code.binary(binary, &mut warnings);
    let locate = |&offset: &FileOffset| {
        let (site, end) = code.locate(id, offset);
        assert!(end > offset);
        site.function
    };
    let ids: Vec<FunctionId> = offsets.iter().map(locate).collect();
    let functions = BTreeMap::from_iter(code.describe(&mut warnings));
    (
        ids.iter().map(|id| functions[id].clone()).collect(),
        warnings,
    )
}

pub fn codes(warnings: &[Warning]) -> Vec<&str> {
    warnings.iter().map(|warning| &*warning.code).collect()
}

pub fn source(name: &str) -> String {
    format!("tests/cpu_costs/programs/{name}")
}
