//! Access to the program's memory through pointers that may be bad.
//!
//! A fault is fatal while the program blocks or ignores SIGSEGV, so the kernel tries each page
//! first. The signal handler recovers if another thread takes the page away just after that.

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::pages::{PAGE, round_down};
use super::processor;
use super::sys::*;
use super::text::Text;

core::arch::global_asm!(
    ".globl copy_or_fault, faulting_copy, after_faulting_copy",
    "copy_or_fault:",
    "    mov rcx, rdx",
    "faulting_copy:",
    "    rep movsb",
    "after_faulting_copy:",
    "    mov rax, rcx",
    "    ret",
);

unsafe extern "C" {
    /// Returns how many bytes were left when it faulted.
    fn copy_or_fault(to: u64, from: u64, length: usize) -> usize;
    safe static faulting_copy: u8;
    safe static after_faulting_copy: u8;
}

/// Where to go on after a fault at `rip`, if it was one of these accesses.
pub fn recovery(rip: u64) -> Option<u64> {
    (rip == &raw const faulting_copy as u64).then_some(&raw const after_faulting_copy as u64)
}

/// `rt_sigprocmask` reads its set before it refuses the operation.
fn is_readable(page: u64) -> bool {
    const NO_OPERATION: i32 = -1;
    // SAFETY: the call changes nothing. The address is past the page's start, so it is not null.
    unsafe { syscall!(__NR_rt_sigprocmask, NO_OPERATION, page + 8, 0, 8) != Err(Errno(EFAULT)) }
}

/// Whether a range of at most a page can be written. Its ends are overwritten to find out.
///
/// # Safety
/// The range must be the caller's to write.
unsafe fn is_writable(address: u64, length: u64) -> bool {
    let width = if length < 8 { 1 } else { 8 };
    let overwrite = |place: u64| {
        // SAFETY: the first call stores one byte, about this code's page, and the second eight.
        unsafe {
            match width {
                1 => syscall!(
                    __NR_mincore,
                    round_down(&raw const faulting_copy as u64),
                    1,
                    place
                ),
                _ => syscall!(__NR_rt_sigprocmask, SIG_BLOCK, 0, place, 8),
            }
        }
    };
    let ends = [address, address.saturating_add(length.max(width) - width)];
    length == 0 || (address != 0 && ends.iter().all(|&end| overwrite(end) != Err(Errno(EFAULT))))
}

/// Returns how many bytes were copied, up to the first page that is not `readable`.
///
/// # Safety
/// There must be room for `length` bytes at `to`.
unsafe fn copy_in(to: *mut u8, from: u64, length: usize, readable: fn(u64) -> bool) -> usize {
    let end = from.saturating_add(length as u64);
    let mut pages = (round_down(from)..end).step_by(PAGE as usize);
    let length = pages.find(|&page| !readable(page)).unwrap_or(end);
    let length = length.saturating_sub(from) as usize;
    // SAFETY: the caller's promise, and the signal handler recovers from a bad source.
    length - unsafe { copy_or_fault(to as u64, from, length) }
}

/// Pages of code that were readable, each with its lowest bit set. Translation reads each often.
static READABLE_CODE: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

fn is_readable_code(page: u64) -> bool {
    let known = &READABLE_CODE[(page / PAGE) as usize % READABLE_CODE.len()];
    let is_good = known.load(Relaxed) == page | 1 || is_readable(page);
    known.store(page | u64::from(is_good), Relaxed);
    is_good
}

/// For when the program has changed its mappings.
pub fn forget_readable_code() {
    READABLE_CODE.iter().for_each(|page| page.store(0, Relaxed));
}

/// Returns how many bytes could be fetched.
pub fn read_code(address: u64, buffer: &mut [u8]) -> usize {
    // SAFETY: it writes within the buffer.
    processor::ignoring_protection_keys(|| unsafe {
        copy_in(buffer.as_mut_ptr(), address, buffer.len(), is_readable_code)
    })
}

/// Types for which any bytes are a value.
///
/// # Safety
/// The type must hold only integers.
pub unsafe trait Plain: Copy {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}
// SAFETY: an array holds only its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

pub fn read<T: Plain>(address: u64) -> Outcome<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: it writes within the value, and a whole copy makes one, since `T` is plain.
    unsafe {
        let copied = copy_in(
            value.as_mut_ptr().cast(),
            address,
            size_of::<T>(),
            is_readable,
        );
        match copied == size_of::<T>() {
            true => Ok(value.assume_init()),
            false => Err(Errno(EFAULT)),
        }
    }
}

/// Writes at most a page, where the program asked a system call to write.
pub fn write<T: ?Sized>(address: u64, value: &T) -> Outcome<()> {
    let (source, length) = ((&raw const *value).cast::<u8>() as u64, size_of_val(value));
    // SAFETY: the kernel would have written the same bytes; a bad address is recovered from.
    let is_written = unsafe {
        is_writable(address, length as u64) && copy_or_fault(address, source, length) == 0
    };
    is_written.then_some(()).ok_or(Errno(EFAULT))
}

pub fn read_path(mut address: u64) -> Outcome<Text> {
    let mut path = Text::new(b"");
    let mut buffer = [0; 128];
    while path.as_bytes().len() < PATH_MAX as usize {
        let wanted = buffer.len().min((PAGE - address % PAGE) as usize);
        let piece = &mut buffer[..wanted];
        // SAFETY: it writes within the piece.
        if unsafe { copy_in(piece.as_mut_ptr(), address, wanted, is_readable) } < wanted {
            return Err(Errno(EFAULT));
        }
        let end = piece.iter().position(|&byte| byte == 0);
        path.push(&piece[..end.unwrap_or(wanted)]);
        if end.is_some() {
            return Ok(path);
        }
        address += wanted as u64;
    }
    Err(Errno(ENAMETOOLONG))
}
