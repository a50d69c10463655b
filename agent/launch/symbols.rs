//! The functions that a cubin defines, and which of them take part in device-side launches.
//!
//! `.nv.callgraph` is a list of pairs of symbol numbers, in parts that each begin with a marker.

use std::collections::HashSet;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, SectionHeader, Sym};

const STO_CUDA_ENTRY: u8 = 0x10;
/// The part whose pairs are a caller and its callee.
const CALLS: i32 = -1;
/// The part whose pairs begin with a function whose address is taken.
const ADDRESSES: i32 = -2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub is_kernel: bool,
    /// It can launch a kernel or a graph.
    pub launches: bool,
    /// Code on the device has its address, which a kernel is launched by.
    pub is_addressed: bool,
}

pub fn functions(image: &[u8]) -> object::Result<Vec<(&[u8], Role)>> {
    let sections = FileHeader64::<LE>::parse(image)?.sections(LE, image)?;
    let symbols = sections.symbols(LE, image, SHT_SYMTAB)?;
    let name = |symbol| symbols.symbol_name(LE, symbol).unwrap_or_default();
    let (mut calls, mut addressed, mut part) = (Vec::new(), HashSet::new(), 0);
    if let Some((_, section)) = sections.section_by_name(LE, b".nv.callgraph") {
        for pair in section.data_as_array::<[object::I32<LE>; 2], _>(LE, image)? {
            match pair.map(|number| number.get(LE)) {
                [0, marker] => part = marker,
                [caller, callee] if part == CALLS => calls.push((caller, callee)),
                [function, _] if part == ADDRESSES => _ = addressed.insert(function),
                _ => {}
            }
        }
    }
    let numbered = || (0..).zip(symbols.iter());
    let is_launch = |number: i32| {
        let symbol = symbols.symbols().get(number as usize);
        let name = String::from_utf8_lossy(symbol.map(name).unwrap_or_default());
        name == "cudaGraphLaunch" || name.contains("LaunchDevice")
    };
    let callees = calls.iter().map(|call| call.1);
    let mut launchers: HashSet<_> = callees.filter(|&it| is_launch(it)).collect();
    while let Some(index) = calls.iter().position(|call| launchers.contains(&call.1)) {
        launchers.insert(calls.swap_remove(index).0);
    }
    let defined = numbered().filter(|(_, it)| it.st_type() == STT_FUNC && !it.is_undefined(LE));
    let described = defined.map(|(number, symbol)| {
        let role = Role {
            is_kernel: symbol.st_other().0 & STO_CUDA_ENTRY != 0,
            launches: launchers.contains(&number),
            is_addressed: addressed.contains(&number),
        };
        (name(symbol), role)
    });
    Ok(described.collect())
}
