//! Names that need not be UTF-8, kept as text without loss.

use std::ffi::OsString;
use std::fmt::{Display, Write};
use std::os::unix::ffi::OsStringExt;

use itertools::Itertools;

/// Valid UTF-8 stays as it is, and any other byte becomes `\xNN`.
pub(crate) fn escape_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The name that [`escape_bytes`] made `text` from.
pub(crate) fn unescape_bytes(text: &str) -> OsString {
    let mut parts = text.split("\\x");
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let byte = part
            .get(..2)
            .and_then(|hex| u8::from_str_radix(hex, 16).ok());
        match byte.filter(|byte| !byte.is_ascii()) {
            Some(byte) => bytes.extend([&[byte], &part.as_bytes()[2..]].concat()),
            None => bytes.extend([b"\\x", part.as_bytes()].concat()),
        }
    }
    OsString::from_vec(bytes)
}

/// Words as a line that a shell splits back into the same words.
pub(crate) fn shell_line<S: AsRef<str>>(words: &[S]) -> String {
    let quote = |word: &S| {
        let word = word.as_ref();
        shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into)
    };
    words.iter().map(quote).join(" ")
}

pub(crate) fn shell_path(path: &std::path::Path) -> String {
    shell_line(&[path.to_string_lossy()])
}

/// The first few of some names, and how many more there are.
pub(crate) fn first_few(names: impl ExactSizeIterator<Item: Display>, shown: usize) -> String {
    let more = names.len().saturating_sub(shown);
    let list = names.take(shown).join(", ");
    match more {
        0 => list,
        _ => format!("{list} and {more} more"),
    }
}

/// Where the parentheses open that a function's name ends with.
pub(crate) fn parameters_start(name: &str) -> Option<usize> {
    let mut depth = 0;
    let opening = name.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    opening.filter(|_| name.ends_with(')'))
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_survive_the_round_trip() {
        for name in [
            &b"caf\xe9 \xff.c"[..],
            "日本語.c".as_bytes(),
            br"a\x41\x",
            b"",
        ] {
            assert_eq!(unescape_bytes(&escape_bytes(name)).into_vec(), name);
        }
        assert_eq!(escape_bytes(b"caf\xe9"), r"caf\xe9");
    }
}
