//! Follows the calls that map memory, and retires the translations of code that they affect.

use core::ops::Range;

use super::{Call, Handling};
use crate::base::guest;
use crate::base::pages::{PAGE, READ_WRITE, round_down, round_up};
use crate::base::sys::{self, *};
use crate::process;
use crate::regions::{Origin, Region};
use crate::translate::Cache;

const SHM_EXEC: u64 = 0o100000;
/// The most of a stack that is taken to be executable along with its top.
const MAX_STACK_BYTES: u64 = 1 << 30;

/// The lock is held across the call, so that no thread translates from a stale picture.
#[allow(non_upper_case_globals)]
pub fn change(call: &Call) -> Handling {
    let [address, length, protection, flags, ..] = call.arguments;
    let concerns_code =
        protection as u32 & PROT_EXEC != 0 || flags as u32 & (MAP_FIXED | MAP_SHARED) != 0;
    if call.number == __NR_mmap && !concerns_code {
        return Handling::Unchanged;
    }
    let cache = &mut process::lock().cache;
    // SAFETY: the regions are brought up to date below.
    let outcome = unsafe { with_volatile_code_readable(cache, call).make() };
    if let Ok(result) = outcome {
        match call.number {
            __NR_mmap => mapped(cache, call, result),
            __NR_munmap => drop(take(cache, span(address, length))),
            __NR_mremap => moved(cache, call, result),
            __NR_shmat => attached(cache, call, result),
            __NR_shmdt => detached(cache, address),
            _ => protected(cache, span(address, length), protection as u32),
        }
    }
    Handling::Done(outcome)
}

/// Translated code reads shared code to see whether it has changed, so that cannot be
/// execute-only.
#[allow(non_upper_case_globals)]
fn with_volatile_code_readable(cache: &Cache, call: &Call) -> Call {
    let [address, _, protection, flags, ..] = call.arguments;
    let is_shared = match call.number {
        __NR_mmap => flags as u32 & MAP_SHARED != 0,
        __NR_mprotect => cache
            .regions
            .at(address)
            .is_some_and(|region| region.shared),
        _ => false,
    };
    let mut call = *call;
    if is_shared && protection as u32 == PROT_EXEC {
        call.arguments[2] |= u64::from(PROT_READ);
    }
    call
}

fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(round_up(length))
}

/// Removes a range's regions, and retires their code.
fn take(cache: &mut Cache, range: Range<u64>) -> alloc::vec::Vec<(u64, Region)> {
    let pieces = cache.regions.take(range);
    for (start, region) in &pieces {
        guest::forget_readable_code();
        retire_readers(cache, region);
        if region.is_executable() {
            cache.retire_range(*start..region.end);
        }
    }
    pieces
}

fn retire_readers(cache: &mut Cache, region: &Region) {
    if let Some(readers) = region.readers() {
        cache.retire_range(readers);
    }
}

fn mapped(cache: &mut Cache, call: &Call, start: u64) {
    let [_, length, protection, flags, descriptor, offset] = call.arguments;
    let (range, protection, flags) = (span(start, length), protection as u32, flags as u32);
    take(cache, range.clone());
    let (executable, shared) = (protection & PROT_EXEC != 0, flags & MAP_SHARED != 0);
    let origin = if executable && flags & MAP_ANONYMOUS == 0 {
        cache
            .regions
            .origin_in(&mut cache.ledger, descriptor as i32, start, offset)
    } else {
        Origin::GENERATED
    };
    if executable || shared {
        cache
            .regions
            .insert(start, Region::new(range.end, protection, shared, origin));
    }
}

pub fn make_stack_executable(cache: &mut Cache, rsp: u64) -> Outcome<()> {
    let (top, protection) = (round_down(rsp), READ_WRITE | PROT_EXEC | PROT_GROWSDOWN);
    // SAFETY: it only adds a right.
    unsafe { syscall!(__NR_mprotect, top, PAGE, protection) }?;
    protected(cache, top..top + PAGE, protection);
    Ok(())
}

fn protected(cache: &mut Cache, mut range: Range<u64>, protection: u32) {
    if protection & PROT_GROWSDOWN != 0 {
        let stack_bytes = sys::soft_limit(RLIMIT_STACK).min(MAX_STACK_BYTES);
        range.start = range.start.saturating_sub(round_up(stack_bytes));
    }
    let is_of_interest = protection & PROT_EXEC != 0 || protection == PROT_READ;
    let fill_gap = |cache: &mut Cache, gap: Range<u64>| {
        if is_of_interest && !gap.is_empty() {
            let origin = Origin::GENERATED;
            cache
                .regions
                .insert(gap.start, Region::new(gap.end, protection, false, origin));
        }
    };
    let mut done = range.start;
    for (start, before) in cache.regions.take(range.clone()) {
        fill_gap(cache, done..start);
        retire_readers(cache, &before);
        let after = Region::new(before.end, protection, before.shared, before.origin);
        let stays_good = after.is_executable() && before.is_volatile() == after.is_volatile();
        if before.is_executable() && !stays_good {
            cache.retire_range(start..before.end);
        }
        if is_of_interest || after.shared || after.origin != Origin::GENERATED {
            cache.regions.insert(start, after);
        }
        done = before.end;
    }
    fill_gap(cache, done..range.end);
}

fn moved(cache: &mut Cache, call: &Call, start: u64) {
    let [old, old_length, length, flags, ..] = call.arguments;
    // The old range is a single mapping, or the call would have failed.
    let region = cache.regions.at(old);
    if flags as u32 & MREMAP_DONTUNMAP == 0 {
        take(cache, span(old, old_length));
    } else {
        region.inspect(|region| retire_readers(cache, region));
        cache.retire_range(span(old, old_length));
    }
    let range = span(start, length);
    take(cache, range.clone());
    if let Some(region) = region {
        let origin = region.origin.moved(old, start);
        cache.regions.insert(
            start,
            Region::new(range.end, region.protection, region.shared, origin),
        );
    }
}

fn attached(cache: &mut Cache, call: &Call, start: u64) {
    const IPC_STAT: u32 = 2;
    /// `shm_segsz`, after the 48 bytes of `shm_perm`.
    const SIZE_WORD: usize = 6;
    let [segment, _, flags, ..] = call.arguments;
    let mut description = [0_u64; 14];
    // SAFETY: the kernel writes one `shmid64_ds`, which is that long.
    let _ = unsafe { syscall!(__NR_shmctl, segment, IPC_STAT, description.as_mut_ptr()) };
    let range = span(start, description[SIZE_WORD].max(PAGE));
    take(cache, range.clone());
    let protection = if flags & SHM_EXEC != 0 {
        PROT_EXEC
    } else {
        PROT_READ
    };
    cache.regions.insert(
        start,
        Region::new(range.end, protection, true, Origin::GENERATED),
    );
}

fn detached(cache: &mut Cache, start: u64) {
    if let Some(region) = cache.regions.at(start) {
        take(cache, start..region.end);
    }
}
