//! Decodes the tables that give a line for each byte of a code object's bytecode.
//!
//! CPython describes them in `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// 3.9: pairs of steps, in bytes and in lines, to where the next line starts.
    Steps,
    /// 3.10: pairs of a range's length in bytes, and the step to its line.
    Ranges,
    /// From 3.11: entries of varying length, with columns.
    Locations,
}

/// The offset at which each line starts, in order.
#[derive(Debug, PartialEq, Eq)]
pub struct Lines(Vec<(u64, u32)>);

impl Lines {
    /// Instructions that have no line, such as those that clean up after an exception, continue
    /// the one before. `None` if the table is malformed.
    pub fn parse(format: Format, table: &[u8], first_line: u32) -> Option<Lines> {
        const NO_LINE: i64 = -128;
        let mut starts = vec![(0, first_line.max(1))];
        let (mut offset, mut line) = (0, i64::from(first_line));
        let mut bytes = table.iter().copied();
        while let Some(head) = bytes.next() {
            let (length, step) = match format {
                Format::Locations => (2 * (head & 7) + 2, location(head, &mut bytes)?),
                _ => (head, i64::from(bytes.next()? as i8)),
            };
            let end = offset + u64::from(length);
            if format != Format::Ranges || step != NO_LINE {
                line += step;
            }
            let start = if format == Format::Steps { end } else { offset };
            let is_real = format != Format::Ranges || length > 0;
            if let Ok(line @ 1..) = u32::try_from(line)
                && is_real
                && starts.last()?.1 != line
            {
                starts.push((start, line));
            }
            offset = end;
        }
        Some(Lines(starts))
    }

    pub fn at(&self, offset: u64) -> u32 {
        let after = self.0.partition_point(|&(start, _)| start <= offset);
        self.0[after - 1].1
    }
}

/// Consumes the rest of an entry, and gives its step in lines.
fn location(head: u8, bytes: &mut impl Iterator<Item = u8>) -> Option<i64> {
    match head.checked_sub(0x80)? >> 3 {
        0..=9 => bytes.next().map(|_| 0),
        kind @ 10..=12 => bytes.nth(1).map(|_| i64::from(kind) - 10),
        kind @ (13 | 14) => {
            let step = varint(bytes)?;
            for _end_line_and_columns in 0..if kind == 14 { 3 } else { 0 } {
                varint(bytes)?;
            }
            Some(if step & 1 == 0 {
                step >> 1
            } else {
                -(step >> 1)
            })
        }
        _ => Some(0),
    }
}

/// Six bits a byte, lowest first. The seventh says that more follow.
fn varint(bytes: &mut impl Iterator<Item = u8>) -> Option<i64> {
    let mut value = 0;
    for shift in (0..36).step_by(6) {
        let byte = bytes.next()?;
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            return Some(value);
        }
    }
    None
}
