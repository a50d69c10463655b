//! Which code opens a call that `--within` keeps. The counter knows no symbols, so it asks cyclemap
//! for the offsets in each file that the program maps, as `layout::within` describes.

use alloc::vec::Vec;
use core::ops::Range;

use crate::base::file::{self, File};
use crate::base::sys::*;
use crate::base::text::Text;
use crate::layout::within::{FOLDER, QUESTIONS};

const PAUSE_NS: u64 = 200_000;

pub fn is_wanted(run_folder: &[u8]) -> bool {
    file::check_access(path_in(run_folder, "").as_c_str(), F_OK).is_ok()
}

/// Sorted and disjoint. It waits for as long as cyclemap is there to answer.
pub fn ask(run_folder: &[u8], status: &stat, path: &[u8]) -> Outcome<Vec<Range<u64>>> {
    let mut question = Text::format(format_args!(
        "{:x}-{:x}-{:x}-{:x}-{:x}",
        status.st_dev, status.st_ino, status.st_size, status.st_mtime, status.st_mtime_nsec
    ));
    let mut answer = path_in(run_folder, "");
    answer.push(question.as_bytes());
    question.push(path);
    let (questions, mut has_asked) = (path_in(run_folder, QUESTIONS), false);
    let open = |path: &Text, flags| File::open(path.as_c_str(), flags | O_NONBLOCK | O_CLOEXEC);
    loop {
        match open(&answer, O_RDONLY) {
            Err(Errno(ENOENT)) => {}
            opened => return read_ranges(&opened?),
        }
        // This fails if nobody reads. The question goes through an end that reads too, since a
        // write could otherwise raise SIGPIPE in the program.
        open(&questions, O_WRONLY)?;
        let bytes = question.as_c_str().to_bytes_with_nul();
        has_asked = has_asked || open(&questions, O_RDWR)?.write(bytes).is_ok();
        // SAFETY: the kernel reads two words.
        let _ = unsafe { syscall!(__NR_nanosleep, [0, PAUSE_NS].as_ptr(), 0) };
    }
}

fn path_in(run_folder: &[u8], name: &str) -> Text {
    let mut path = Text::new(run_folder);
    path.push_format(format_args!("/{FOLDER}/{name}"));
    path
}

fn read_ranges(file: &File) -> Outcome<Vec<Range<u64>>> {
    let mut buffer = alloc::vec![0; file::status_of(file.descriptor())?.st_size as usize];
    let words = file.read_at(&mut buffer, 0)?.as_chunks().0;
    let range = |&[start, end]: &[_; 2]| u64::from_le_bytes(start)..u64::from_le_bytes(end);
    Ok(words.as_chunks().0.iter().map(range).collect())
}
