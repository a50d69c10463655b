//! Reads code objects, and remembers them for as long as they stay what they were.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::layout::{Frames, Layout};
use super::lines::Lines;
use super::{Head, Read, word};

/// In every object, every object of varying size, a `bytes` and a `str`.
pub(super) const TYPE: u64 = 8;
const SIZE: u64 = 16;
const BYTES: u64 = 32;
const STRING_STATE: u64 = 32;
/// In a code object, from 3.11, with those that make a generator or a coroutine.
const FLAGS: u64 = 48;
const SUSPENDS: i32 = 0x20 | 0x80 | 0x200;
/// In 3.11, a frame is its head, its stack and its variables, and a code object has the sizes of those.
const FRAME_HEAD_WORDS: u64 = 9;
const FRAME_PARTS: [u64; 2] = [68, 76];

const MOST_CHARACTERS: u64 = 4096;
const MOST_TABLE_BYTES: u64 = 16 << 20;
const MOST_CODES: usize = 100_000;
const SEARCH_BLOCK: u64 = 4096;
const SEARCHED_BLOCKS: usize = 8;
/// Samples are seen late, so code that was alive this few rounds ago is still believed once it is
/// freed or its process has gone, unless something has taken its place.
const ROUNDS_BELIEVED: u64 = 256;

#[derive(Debug)]
pub struct Code {
    /// Unlike its address, this is never reused in one [`Interpreter`](super::Interpreter).
    pub id: u64,
    /// Qualified, from 3.11.
    pub function: Arc<str>,
    /// As the program named it.
    pub file: Arc<str>,
    /// Whether the interpreter made it up, as it does to check what `__init__` returns.
    pub is_hidden: bool,
    /// What its frame takes of the thread's stack of them: nothing for a generator, or before 3.11.
    pub frame_bytes: u64,
    pub(super) bytecode: Range<u64>,
    lines: Lines,
}

impl Code {
    /// One that has only an id.
    #[cfg(test)]
    pub fn numbered(id: u64) -> Code {
        Code {
            id,
            function: "".into(),
            file: "".into(),
            is_hidden: false,
            frame_bytes: 0,
            bytecode: 0..0,
            lines: Lines::parse(super::lines::Format::Steps, &[], 1, |_| None).unwrap(),
        }
    }

    /// The line of the instruction at an address.
    pub fn line(&self, instruction: u64) -> u32 {
        self.lines
            .at(instruction.saturating_sub(self.bytecode.start))
    }
}

/// The fields that tell a code object from another that took its place.
type Identity = [u64; 5];

struct Known {
    code: Arc<Code>,
    identity: Identity,
    checked: u64,
}

pub(super) struct Codes {
    layout: Layout,
    pub code_type: u64,
    known: HashMap<u64, Known>,
    /// The addresses of those, by the start of their bytecode.
    by_bytecode: BTreeMap<u64, u64>,
    count: u64,
    /// Each is checked once in a round.
    pub round: u64,
}

impl Codes {
    pub(super) fn new(layout: Layout, code_type: u64) -> Self {
        Codes {
            layout,
            code_type,
            known: HashMap::new(),
            by_bytecode: BTreeMap::new(),
            count: 0,
            round: 0,
        }
    }

    /// The code object at an address, if there is one.
    pub(super) fn at(&mut self, address: u64, read: Read) -> Option<Arc<Code>> {
        let known = self.known.get(&address);
        if let Some(known) = known.filter(|it| it.checked == self.round) {
            return Some(known.code.clone());
        }
        let head = Head::at(address, read);
        let identity = head.as_ref().and_then(|it| self.identity(it));
        let is_alive = head.as_ref().is_some_and(|it| self.is_alive(it));
        if let Some(known) = self.known.get_mut(&address) {
            let is_same = head.is_none() || Some(known.identity) == identity;
            if is_same && is_alive {
                known.checked = self.round;
            }
            if is_same && known.checked + ROUNDS_BELIEVED > self.round {
                return Some(known.code.clone());
            }
            self.by_bytecode.remove(&known.code.bytecode.start);
            self.known.remove(&address);
        }
        let identity = identity.filter(|_| is_alive)?;
        let frame_bytes = self.frame_bytes(&head?).unwrap_or(0);
        let code = Arc::new(self.read(address, identity, frame_bytes, read)?);
        // It may have been freed meanwhile, with its strings.
        let head = Head::at(address, read)?;
        (self.is_alive(&head) && self.identity(&head)? == identity).then_some(())?;
        if self.known.len() >= MOST_CODES {
            self.known.clear();
            self.by_bytecode.clear();
        }
        let freed = self.by_bytecode.range(code.bytecode.clone());
        for (start, address) in Vec::from_iter(freed.map(|(&start, &it)| (start, it))) {
            self.by_bytecode.remove(&start);
            // Before 3.11 it may only share its bytecode. It is checked again before any use.
            if matches!(self.layout.frames, Frames::Inlined { .. }) {
                self.known.remove(&address);
            }
        }
        self.by_bytecode.insert(code.bytecode.start, address);
        let known = Known {
            code: code.clone(),
            identity,
            checked: self.round,
        };
        self.known.insert(address, known);
        Some(code)
    }

    /// The code, among those met so far, that an instruction is in.
    pub(super) fn known_around(&mut self, instruction: u64, read: Read) -> Option<Arc<Code>> {
        let holds = |code: &Arc<Code>| code.bytecode.contains(&instruction);
        let (_, &address) = self.by_bytecode.range(..=instruction).next_back()?;
        holds(&self.known.get(&address)?.code).then_some(())?;
        self.at(address, read).filter(holds)
    }

    pub(super) fn is_known(&self, address: u64) -> bool {
        self.known.contains_key(&address)
    }

    /// Looks for the start of the code object that an instruction is in.
    pub(super) fn search_before(&mut self, instruction: u64, read: Read) -> Option<Arc<Code>> {
        let (mut end, mut block) = (instruction & !7, [0; SEARCH_BLOCK as usize]);
        for _ in 0..SEARCHED_BLOCKS {
            let start = end.checked_sub(1)? / SEARCH_BLOCK * SEARCH_BLOCK;
            let block = &mut block[..(end - start) as usize];
            (read(start, block) == block.len()).then_some(())?;
            let mut words = block.chunks_exact(8);
            if let Some(index) = words.rposition(|it| it == self.code_type.to_le_bytes()) {
                let code = self.at((start + 8 * index as u64).wrapping_sub(TYPE), read);
                return code.filter(|it| it.bytecode.contains(&instruction));
            }
            end = start;
        }
        None
    }

    /// An allocator puts a pointer or zero in place of a freed object's count of references.
    fn is_alive(&self, head: &Head) -> bool {
        let is_count = |word: u64| word as u32 != 0 && (word >> 32) as u16 == 0;
        head.word(0).is_some_and(is_count) && head.word(TYPE) == Some(self.code_type)
    }

    fn identity(&self, head: &Head) -> Option<Identity> {
        let layout = &self.layout;
        Some([
            head.word(layout.name)?,
            head.word(layout.file)?,
            head.word(layout.line_table)?,
            head.int(layout.first_line)? as u64,
            head.word(match layout.frames {
                Frames::Objects { .. } => layout.bytecode,
                Frames::Inlined { .. } => SIZE,
            })?,
        ])
    }

    fn frame_bytes(&self, head: &Head) -> Option<u64> {
        let is_inlined = matches!(self.layout.frames, Frames::Inlined { .. });
        (is_inlined && head.int(FLAGS)? & SUSPENDS == 0).then_some(())?;
        let size = |offset| Some(u64::from(head.int(offset)? as u32));
        Some(
            8 * match self.layout.frame_words {
                Some(offset) => size(offset)?,
                None => FRAME_HEAD_WORDS + size(FRAME_PARTS[0])? + size(FRAME_PARTS[1])?,
            },
        )
    }

    fn read(
        &mut self,
        address: u64,
        identity: Identity,
        frame_bytes: u64,
        read: Read,
    ) -> Option<Code> {
        let [name, file, table, first_line, bytecode] = identity;
        let size = |object: u64| word(read, object.checked_add(SIZE)?);
        let (start, length) = match self.layout.frames {
            Frames::Objects { .. } => (bytecode.checked_add(BYTES)?, size(bytecode)?),
            Frames::Inlined { .. } => (address + self.layout.bytecode, bytecode.checked_mul(2)?),
        };
        let table_bytes = size(table).filter(|&it| it <= MOST_TABLE_BYTES)?;
        let table = bytes(table + BYTES, table_bytes, read)?;
        let function = self.string(name, read)?;
        let file = self.string(file, read)?;
        let is_hidden = file == "<shim>" || (first_line == 0 && function == file);
        let target = |range| self.loop_head(start, range, read);
        let lines = Lines::parse(self.layout.line_format, &table, first_line as u32, target)?;
        self.count += 1;
        Some(Code {
            id: self.count,
            function: function.into(),
            file: file.into(),
            is_hidden,
            frame_bytes,
            bytecode: start..start.checked_add(length)?,
            lines,
        })
    }

    /// Where these offsets of the bytecode at `start` lead, if they are a jump back.
    fn loop_head(&self, start: u64, range: Range<u64>, read: Read) -> Option<u64> {
        let jumps = Some(self.layout.loop_jumps).filter(|it| !it.is_empty())?;
        let units = bytes(
            start.checked_add(range.start)?,
            range.end - range.start,
            read,
        )?;
        jumps.contains(units.iter().nth_back(1)?).then_some(())?;
        // Those before the jump hold the higher bytes of its argument.
        let arguments = units.iter().skip(1).step_by(2);
        let distance = 2 * arguments.fold(0u32, |all, &it| all << 8 | u32::from(it)) as u64;
        let target = match self.layout.frames {
            Frames::Objects { .. } => distance,
            Frames::Inlined { .. } => range.end.checked_sub(distance)?,
        };
        (target < range.start).then_some(target)
    }

    fn string(&self, address: u64, read: Read) -> Option<String> {
        const COMPACT: i32 = 1 << 5;
        const ASCII: i32 = 1 << 6;
        let head = Head::at(address, read)?;
        let (length, state) = (head.word(SIZE)?, head.int(STRING_STATE)?);
        let width = (state >> 2 & 7) as usize;
        let is_sound = length <= MOST_CHARACTERS && state & COMPACT != 0 && width.is_power_of_two();
        is_sound.then_some(())?;
        let (ascii, other) = self.layout.characters;
        let start = address + if state & ASCII != 0 { ascii } else { other };
        let units = bytes(start, length * width as u64, read)?;
        let characters = units.chunks(width).map(|unit| {
            let number = unit.iter().rfold(0, |all, &it| all << 8 | u32::from(it));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        Some(characters.collect())
    }
}

fn bytes(address: u64, length: u64, read: Read) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    (read(address, &mut bytes) == bytes.len()).then_some(bytes)
}
