//! A ring buffer that the kernel writes records to. They are read in place, since most of a
//! sample is a copy of the stack of which the unwinder needs a few words.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::Counter;
use crate::collect::cpu::records::{HEADER_BYTES, Header};

pub(crate) const PAGE_BYTES: usize = 4096;

pub(crate) struct Ring {
    /// A page of control fields, and then the records.
    map: MmapRaw,
    /// Positions count all the bytes ever written.
    tail: u64,
    /// Holds a record that wraps round the end.
    joined: Vec<u8>,
    owner: Option<Counter>,
}

impl Ring {
    /// `bytes` is a power of two, and at least a page.
    pub(crate) fn new(owner: Counter, bytes: usize) -> io::Result<Ring> {
        let map = MmapOptions::new()
            .len(PAGE_BYTES + bytes)
            .map_raw(owner.descriptor())?;
        Ok(Ring {
            map,
            tail: 0,
            joined: Vec::new(),
            owner: Some(owner),
        })
    }

    pub(crate) fn owner(&self) -> &Counter {
        self.owner.as_ref().expect("the descriptor is still open")
    }

    /// For an event that needs no more control. The mapping keeps it alive.
    pub(crate) fn close_descriptor(&mut self) {
        self.owner = None;
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both callers name an aligned field of the first page, which lives as long as
        // `self` and which the kernel accesses atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// The oldest record and its body. It stays the oldest until it is [`release`](Self::release)d.
    pub(crate) fn peek(&mut self) -> Option<(Header, &[u8])> {
        let head = self.control(offset_of!(perf_event_mmap_page, data_head));
        let unread = head.load(Ordering::Acquire).wrapping_sub(self.tail);
        let header = Header::parse(self.unread(unread, HEADER_BYTES)?)?;
        Some((
            header,
            &self.unread(unread, header.size.into())?[HEADER_BYTES..],
        ))
    }

    /// The first `length` bytes from the tail, if that many are `available`.
    fn unread(&mut self, available: u64, length: usize) -> Option<&[u8]> {
        let capacity = self.map.len() - PAGE_BYTES;
        if length as u64 > available || length > capacity {
            return None;
        }
        let start = self.tail as usize & (capacity - 1);
        let first = length.min(capacity - start);
        // SAFETY: both parts lie inside the mapping and between tail and head, where the kernel
        // does not write until the tail moves, which takes `&mut self`.
        let (before, after) = unsafe {
            let data = self.map.as_ptr().add(PAGE_BYTES);
            let part = std::slice::from_raw_parts;
            (part(data.add(start), first), part(data, length - first))
        };
        if after.is_empty() {
            return Some(before);
        }
        self.joined.clear();
        self.joined.extend_from_slice(before);
        self.joined.extend_from_slice(after);
        Some(&self.joined)
    }

    /// Gives the oldest record's space back to the kernel.
    pub(crate) fn release(&mut self, header: Header) {
        self.tail += u64::from(header.size);
        let tail = self.control(offset_of!(perf_event_mmap_page, data_tail));
        tail.store(self.tail, Ordering::Release);
    }
}
