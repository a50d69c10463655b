//! The tables that translated code indexes by a register's low 16 bits. They lie in the lowest
//! 2 GB, so that naming them takes no register.

use super::assembler::byte::*;
use super::assembler::{self, Assembler, Memory};
use crate::base::pages::{self, READ_WRITE};
use crate::base::sys::{MAP_32BIT, MAP_FIXED_NOREPLACE, MAP_POPULATE, Outcome};
use crate::thread::register::{R11, RAX, RCX};

const ENTRIES: usize = 1 << 16;
/// Linkers put a program at 2 MB or 4 MB, and its arrays and its heap may fill all that is above.
const BELOW_PROGRAMS: u64 = 0x16_0000;

#[repr(C)]
struct Tables {
    /// The first entry stub of a chain. Just before each is a `jmp` to the next, and the last
    /// leads to the runtime.
    entry_stubs: [u64; ENTRIES],
    is_intercepted: [u8; ENTRIES],
}

pub struct Lookup {
    tables: &'static mut Tables,
    miss: u64,
}

impl Lookup {
    pub fn new(miss: u64, intercepted: &[u32]) -> Outcome<Lookup> {
        Lookup::near(BELOW_PROGRAMS, miss, intercepted)
    }

    /// One more, for entry stubs alone.
    pub fn second(miss: u64) -> Outcome<Lookup> {
        Lookup::near(BELOW_PROGRAMS - size_of::<Tables>() as u64, miss, &[])
    }

    fn near(hint: u64, miss: u64, intercepted: &[u32]) -> Outcome<Lookup> {
        let reserve = |hint, flags| {
            pages::reserve(
                hint,
                size_of::<Tables>() as u64,
                READ_WRITE,
                flags | MAP_POPULATE,
            )
        };
        let address = reserve(hint, MAP_FIXED_NOREPLACE).or_else(|_| reserve(0, MAP_32BIT))?;
        // SAFETY: the memory is new, and zeros are valid.
        let tables = unsafe { &mut *(address as *mut Tables) };
        tables.entry_stubs.fill(miss);
        for &number in intercepted {
            tables.is_intercepted[number as usize] = 1;
        }
        Ok(Lookup { tables, miss })
    }

    /// ```text
    /// movzx ecx, r11w
    /// jmp [entry_stubs + 8 * rcx]
    /// ```
    pub fn jump_to_entry_stub(&self, code: &mut Assembler) {
        let table = Memory::at(self.tables.entry_stubs.as_ptr() as i32);
        code.low_word_to_rcx(R11);
        code.with_memory(
            REX,
            &[GROUP_5],
            JMP_INDIRECT,
            Memory {
                index: Some(RCX),
                shift: 3,
                ..table
            },
        );
    }

    /// ```text
    /// movzx ecx, ax
    /// movzx ecx, byte [rcx + is_intercepted]
    /// ```
    pub fn test_system_call(&self, code: &mut Assembler) {
        let entry = Memory::based(RCX, self.tables.is_intercepted.as_ptr() as i32);
        code.low_word_to_rcx(RAX);
        code.with_memory(REX, &[ESCAPE, MOVZX_BYTE], RCX, entry);
    }

    pub fn miss(&self) -> u64 {
        self.miss
    }

    pub fn insert(&mut self, target: u64, entry_stub: u64) {
        if self.chain(target).any(|listed| listed == entry_stub) {
            return;
        }
        // SAFETY: every entry stub follows a jump that was aligned for this.
        unsafe { assembler::redirect(entry_stub, false, *self.head(target)) };
        self.set_head(target, entry_stub);
    }

    pub fn remove(&mut self, target: u64, entry_stub: u64) {
        // SAFETY: as in `insert`.
        let next = unsafe { assembler::jump_target(entry_stub) };
        if *self.head(target) == entry_stub {
            return self.set_head(target, next);
        }
        // SAFETY: as in `insert`.
        unsafe {
            let mut chain = self.chain(target);
            if let Some(before) = chain.find(|&listed| assembler::jump_target(listed) == entry_stub)
            {
                assembler::redirect(before, false, next);
            }
        }
    }

    fn chain(&self, target: u64) -> impl Iterator<Item = u64> + use<> {
        let miss = self.miss;
        let entry_stub = move |address| (address != miss).then_some(address);
        // SAFETY: as in `insert`.
        let next = move |&listed: &u64| entry_stub(unsafe { assembler::jump_target(listed) });
        core::iter::successors(entry_stub(*self.head(target)), next)
    }

    fn head(&self, target: u64) -> &u64 {
        &self.tables.entry_stubs[target as usize % ENTRIES]
    }

    fn set_head(&mut self, target: u64, entry_stub: u64) {
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
        // SAFETY: it is a reference. Other threads read the entry, so it takes a single store.
        unsafe {
            (&raw mut self.tables.entry_stubs[target as usize % ENTRIES]).write_volatile(entry_stub)
        };
    }
}
