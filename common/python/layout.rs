//! Where each version of CPython keeps what is read of it on x86-64, as offsets in bytes.

use super::lines::Format;
use super::{Read, word};
use crate::common::recording::counts_layout::python as words;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// In `_PyRuntime`, and in an interpreter's state.
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    /// In a thread's state.
    pub next_thread: u64,
    pub current_frame: u64,
    /// Where that leads to a `_PyCFrame`, the frame's place in it.
    pub in_c_frame: Option<u64>,
    /// In a frame.
    pub caller: u64,
    pub code: u64,
    pub instruction: u64,
    pub frames: Frames,
    /// In a code object.
    pub file: u64,
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub bytecode: u64,
    /// A frame's size in words, where the code has that.
    pub frame_words: Option<u64>,
    pub line_format: Format,
    /// The opcodes that go back to the head of a loop, in the versions that can leave them without a line.
    pub loop_jumps: &'static [u8],
    /// Where the characters start in a string that is ASCII, and in any other.
    pub characters: (u64, u64),
}

#[derive(Clone, Copy)]
pub(super) enum Frames {
    /// Each has a native call to itself. Its instruction is an index in units of so many bytes,
    /// into bytecode that is an object of its own.
    Objects { unit: u64 },
    /// Python calls Python within one native call. An instruction is a pointer into the code object.
    Inlined {
        owner: u64,
        entry: Entry,
        calling: Calling,
    },
}

/// What marks the frame with which a native call began.
#[derive(Clone, Copy)]
pub(super) enum Entry {
    Flag(u64),
    /// Its caller is a placeholder, whose owner is at least this.
    Owner(u8),
}

/// What shows that a frame is in a call to the next.
#[derive(Clone, Copy)]
pub(super) enum Calling {
    /// The depth of its value stack is stored here, and negative while it runs.
    StackTop(u64),
    Opcodes(&'static [u8]),
}

/// Those of 3.14 that push a frame: the calls, and the forms of `SEND`, `FOR_ITER`, `LOAD_ATTR`
/// and `BINARY_OP` that run Python code, with those that instrumentation puts in their place.
const PUSHING_OPCODES: [u8; 22] = [
    4, 52, 55, 70, 106, 136, 143, 144, 145, 151, 153, 161, 162, 171, 179, 187, 197, 238, 250, 251,
    252, 254,
];

const V9: Layout = Layout {
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    current_frame: 24,
    in_c_frame: None,
    caller: 24,
    code: 32,
    instruction: 104,
    frames: Frames::Objects { unit: 1 },
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    bytecode: 48,
    frame_words: None,
    line_format: Format::Steps,
    loop_jumps: &[],
    characters: (48, 72),
};

const V10: Layout = Layout {
    instruction: 96,
    frames: Frames::Objects { unit: 2 },
    line_format: Format::Ranges,
    loop_jumps: &[113],
    ..V9
};

const V11: Layout = Layout {
    first_interpreter: 40,
    first_thread: 16,
    current_frame: 56,
    in_c_frame: Some(8),
    caller: 48,
    instruction: 56,
    frames: Frames::Inlined {
        owner: 69,
        entry: Entry::Flag(68),
        calling: Calling::StackTop(64),
    },
    file: 112,
    name: 128,
    first_line: 72,
    line_table: 136,
    bytecode: 184,
    line_format: Format::Locations,
    loop_jumps: &[38, 140],
    ..V10
};

const V12: Layout = Layout {
    first_thread: 72,
    in_c_frame: Some(0),
    caller: 8,
    code: 0,
    frames: Frames::Inlined {
        owner: 70,
        entry: Entry::Owner(3),
        calling: Calling::StackTop(64),
    },
    first_line: 68,
    bytecode: 192,
    frame_words: Some(76),
    loop_jumps: &[140],
    characters: (40, 56),
    ..V11
};

/// Where `_Py_DebugOffsets` has the parts for threads, frames and code objects.
const PARTS_IN_13: [u64; 3] = [152, 224, 272];
const PARTS_IN_14: [u64; 3] = [176, 248, 312];
/// No frame or code object has a field beyond this.
pub(super) const LARGEST_HEAD: usize = 256;

impl Layout {
    pub(super) fn of(minor: u8, runtime: u64, read: Read) -> Option<Layout> {
        match minor {
            9 => Some(V9),
            10 => Some(V10),
            11 => Some(V11),
            12 => Some(V12),
            13 => published(runtime, PARTS_IN_13, Calling::StackTop(64), read),
            14 => published(
                runtime,
                PARTS_IN_14,
                Calling::Opcodes(&PUSHING_OPCODES),
                read,
            ),
            _ => None,
        }
    }
}

/// From 3.13, `_PyRuntime` starts with a table of offsets.
fn published(runtime: u64, parts: [u64; 3], calling: Calling, read: Read) -> Option<Layout> {
    let [thread, frame, code] = parts;
    let at = |offset| word(read, runtime.wrapping_add(offset));
    let near = |offset| at(offset).filter(|&it| it < LARGEST_HEAD as u64);
    (at(0)?.to_le_bytes() == *b"xdebugpy").then_some(())?;
    Some(Layout {
        first_interpreter: at(40)?,
        next_interpreter: at(64)?,
        first_thread: at(72)?,
        next_thread: at(thread + 16)?,
        current_frame: at(thread + 32)?,
        in_c_frame: None,
        caller: near(frame + 8)?,
        code: near(frame + 16)?,
        instruction: near(frame + 24)?,
        frames: Frames::Inlined {
            owner: near(frame + 40)?,
            entry: Entry::Owner(3),
            calling,
        },
        file: near(code + 8)?,
        name: near(code + 24)?,
        line_table: near(code + 32)?,
        first_line: near(code + 40)?,
        bytecode: near(code + 72)?,
        loop_jumps: &[],
        ..V12
    })
}

/// What the counter needs to know of version 3.`minor`, less the addresses in its binary.
pub fn for_counter(minor: u8, runtime: u64, read: Read) -> Option<[u64; words::WORDS]> {
    let (it, mut all) = (Layout::of(minor, runtime, read)?, [0; words::WORDS]);
    (all[words::OWNER], all[words::INDEX_UNIT]) = match it.frames {
        Frames::Objects { unit } => (0, unit),
        Frames::Inlined { owner, .. } => (owner * u64::from(minor >= 13), 0),
    };
    (all[words::ASCII], all[words::WIDE]) = it.characters;
    all[words::MINOR] = minor.into();
    all[words::CODE] = it.code;
    all[words::INSTRUCTION] = it.instruction;
    all[words::FILE] = it.file;
    all[words::NAME] = it.name;
    all[words::FIRST_LINE] = it.first_line;
    all[words::LINE_TABLE] = it.line_table;
    all[words::BYTECODE] = it.bytecode;
    // Only the list of weak references lies between.
    all[words::EXECUTORS] = (it.line_table + 16) * u64::from(minor >= 13);
    Some(all)
}

/// What it takes to make executions of lines from the steps between a version's instructions.
pub struct Dialect {
    pub line_format: Format,
    /// With an argument, it puts the frame back on the instruction that first raised.
    pub reraise: u8,
    /// It goes back to poll again in an `await` or a `yield from`.
    pub polls: u8,
    /// It opens a comprehension that has no function of its own.
    pub comprehension: Option<u8>,
    /// These run the next instruction too, without a step to it.
    pub pairs: &'static [u8],
    /// Where what the compiler adds is part of the line before it: the jumps, which may lead there,
    /// and the prefix that a frame stays on during a long one.
    pub jumps: &'static [u8],
}

impl Dialect {
    pub fn of(minor: u8) -> Option<Dialect> {
        let (line_format, reraise, polls, comprehension, pairs): (_, _, _, _, &[u8]) = match minor {
            9 => (V9.line_format, 48, 72, None, &[]),
            10 => (V10.line_format, 119, 72, None, &[]),
            11 => (V11.line_format, 119, 134, None, &[44, 45, 46, 161, 167]),
            12 => (
                V12.line_format,
                119,
                134,
                Some(143),
                &[84, 86, 88, 154, 158],
            ),
            13 => (V12.line_format, 102, 78, Some(86), &[]),
            14 => (V12.line_format, 105, 76, Some(85), &[]),
            _ => return None,
        };
        Some(Dialect {
            line_format,
            reraise,
            polls,
            comprehension,
            pairs,
            jumps: if minor == 9 {
                &[93, 110, 111, 112, 113, 114, 115, 121, 144]
            } else {
                &[]
            },
        })
    }
}
