//! Names the code that the dynamic linker routes calls through: PLT stubs, and the
//! implementations behind `IFUNC` symbols such as `memcpy`.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, Register};
use object::elf::R_X86_64_RELATIVE;
use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
};
use rustc_hash::FxHashMap;

use super::image::{Elf, NameBudget};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// What the dynamic linker puts in a slot of the GOT.
pub(crate) enum Slot {
    /// The address of something in this module.
    Local(u64),
    /// A symbol that it looks up, or an `IFUNC` that it asks.
    Import(Box<str>),
    Unnamed,
}

/// Each stub's addresses and its name, such as `memcpy@plt`.
///
/// Linkers disagree on the size of a stub and of the table's header, so stubs are found by their
/// jump through the GOT.
pub(crate) fn plt_entries(
    elf: &Elf,
    slots: &FxHashMap<u64, Slot>,
) -> Vec<(Range<u64>, Option<String>)> {
    let mut entries = Vec::new();
    for section in SECTIONS.iter().filter_map(|name| elf.section_by_name(name)) {
        let code = section.data().unwrap_or_default();
        let mut end = section.address().saturating_add(code.len() as u64);
        for (start, slot) in jumps_through_slots(code, section.address())
            .into_iter()
            .rev()
        {
            let name = match slots.get(&slot) {
                Some(Slot::Import(symbol)) => Some(format!("{symbol}@plt")),
                Some(_) => None,
                None => continue,
            };
            entries.push((start..end, name));
            end = start;
        }
        entries.push((section.address()..end, None));
    }
    entries
}

/// The GOT slots that the dynamic linker fills. `picker_at` names the `IFUNC` symbol at an address.
pub(crate) fn slots<'a>(
    elf: &Elf<'a>,
    picker_at: impl Fn(u64) -> Option<&'a str>,
) -> FxHashMap<u64, Slot> {
    let symbols = elf.dynamic_symbol_table();
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    // Sections may overlap, and list the same relocations many times.
    let relocations = relocations.take(elf.data().len() / 8);
    let mut budget = NameBudget::of(elf);
    let is_got = |section: &object::read::elf::ElfSection64<_>| {
        section.name().is_ok_and(|name| name.starts_with(".got"))
    };
    let tables = elf.sections().filter(is_got).take(2);
    let tables: Vec<_> = tables
        .map(|got| got.address()..got.address().saturating_add(got.size()))
        .collect();
    let slots = relocations.filter(|(slot, _)| tables.iter().any(|got| got.contains(slot)));
    let named = slots.map(|(slot, relocation)| {
        let r_type = R_X86_64_RELATIVE;
        if relocation.flags() == (RelocationFlags::Elf { r_type }) {
            return (slot, Slot::Local(relocation.addend() as u64));
        }
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => symbols
                .as_ref()
                .and_then(|table| table.symbol_by_index(index).ok())
                .and_then(|symbol| budget.spend(|| symbol.name_bytes())),
            _ => picker_at(relocation.addend() as u64)
                .and_then(|name| budget.spend(|| Ok(name.as_bytes()))),
        };
        (
            slot,
            name.map_or(Slot::Unnamed, |name| Slot::Import(name.into())),
        )
    });
    named.collect()
}

/// Where each stub starts, and the slot that it jumps through. The jump may follow an `endbr64`,
/// and mold's `mov r11d, index`.
fn jumps_through_slots(code: &[u8], address: u64) -> Vec<(u64, u64)> {
    let mut jumps = Vec::new();
    let mut lead_in = None;
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let start = lead_in.take().unwrap_or(instruction.ip());
        if instruction.code() == Code::Endbr64 || instruction.op0_register() == Register::R11D {
            lead_in = Some(start);
        } else if instruction.flow_control() == FlowControl::IndirectBranch
            && instruction.is_ip_rel_memory_operand()
        {
            jumps.push((start, instruction.ip_rel_memory_address()));
        }
    }
    jumps
}

/// The addresses that an `IFUNC`'s picker can return. In a stripped libc, this is the only thing
/// that ties the code which copies memory to the name `memcpy`.
pub(crate) fn choices(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    const LONGEST_PICKER: usize = 4096;
    let code = &code[..code.len().min(LONGEST_PICKER)];
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .filter(|load| load.mnemonic() == Mnemonic::Lea && load.is_ip_rel_memory_operand())
        .map(|load| load.ip_rel_memory_address())
}
