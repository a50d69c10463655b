//! The executable mappings of one process.
//!
//! The kernel reports mappings but not their removal, so a mapping lasts until another covers it.

use std::collections::BTreeMap;

use crate::recording::cpu::Place;
use crate::units::{FileOffset, RuntimeAddress};

#[derive(Clone, Default)]
pub(crate) struct AddressSpace {
    /// By start. They never overlap.
    mappings: BTreeMap<u64, Mapping>,
}

#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub end: u64,
    /// What to add to an address to get its offset in the file, modulo 2^64.
    pub to_offset: u64,
    /// `None` for generated code.
    pub binary: Option<u32>,
}

impl AddressSpace {
    pub(crate) fn mappings(&self) -> usize {
        self.mappings.len()
    }

    pub(crate) fn insert(&mut self, start: u64, mapping: Mapping) {
        if start >= mapping.end {
            return;
        }
        while let Some((&old_start, &old)) = self.mappings.range(..mapping.end).next_back()
            && old.end > start
        {
            self.mappings.remove(&old_start);
            if old.end > mapping.end {
                self.mappings.insert(mapping.end, old);
            }
            if old_start < start {
                self.mappings
                    .insert(old_start, Mapping { end: start, ..old });
            }
        }
        self.mappings.insert(start, mapping);
    }

    pub(crate) fn place(&self, pid: u32, address: RuntimeAddress) -> Place {
        let below = self.mappings.range(..=address.0).next_back();
        match below.filter(|(_, mapping)| address.0 < mapping.end) {
            Some((_, mapping)) => match mapping.binary {
                Some(binary) => Place::File {
                    binary,
                    offset: FileOffset(address.0.wrapping_add(mapping.to_offset)),
                },
                None => Place::Generated { pid, address },
            },
            None => Place::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_inside_another_leaves_both_ends() {
        let mut space = AddressSpace::default();
        for (binary, start, end) in [(0, 0x1000, 0x9000), (1, 0x3000, 0x4000)] {
            let (binary, to_offset) = (Some(binary), 0u64.wrapping_sub(start));
            space.insert(
                start,
                Mapping {
                    end,
                    to_offset,
                    binary,
                },
            );
        }
        let file = |binary, offset| Place::File {
            binary,
            offset: FileOffset(offset),
        };
        let at = |address| space.place(1, RuntimeAddress(address));
        assert_eq!(at(0x2fff), file(0, 0x1fff));
        assert_eq!(at(0x3000), file(1, 0));
        assert_eq!(at(0x4000), file(0, 0x3000));
        assert_eq!(at(0x9000), Place::Unknown);
    }
}
