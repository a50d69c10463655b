//! Source positions, from a cubin's `.debug_line`.
//!
//! `-lineinfo` writes no `.debug_info`, so inlining is told in the line program itself: an
//! extended opcode names the earlier row of the sequence that is the call site, and the inlined
//! function. All kernels start at address 0, and only relocations tell their sequences apart.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DwLne, EndianSlice, IncompleteLineProgram,
    LineInstruction, LineProgramHeader, LineRow, LittleEndian, Reader,
};

use super::cubin::{Cubin, CubinError};
use crate::profile::SourceFrame;
use crate::resolve::names::{demangle, is_system_header};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const DW_LNE_NVIDIA_INLINED_CALL: DwLne = DwLne(144);
const DW_LNE_NVIDIA_SET_FUNCTION_NAME: DwLne = DwLne(145);
/// Relocated addresses carry their section's index above this bit.
const SECTION_SHIFT: u32 = 32;
const DEEPEST_INLINING: u32 = 256;

/// A place in the source, and the call that it was inlined at.
pub(crate) struct Position {
    /// Its `function` is set only when inlined, and its `caller` indexes the same list.
    pub frame: SourceFrame,
    depth: u32,
}

/// The lines of one section of code.
#[derive(Default)]
pub(crate) struct Lines {
    pub positions: Vec<Position>,
    /// The position that holds from each address on.
    pub rows: BTreeMap<u64, Option<u32>>,
}

/// Fills in the lines of those sections that are keys of `wanted`.
pub fn read(cubin: &Cubin, wanted: &mut HashMap<usize, Lines>) -> Result<(), CubinError> {
    let Some(section) = cubin.section_named(".debug_line")? else {
        return Ok(());
    };
    let strings = cubin.section_named(".debug_str")?;
    let mut unclaimed = strings.map_or(Ok(&[][..]), |section| cubin.data(section))?;
    let bytes = relocated(cubin, section)?;
    let programs = DebugLine::new(&bytes, LittleEndian);
    let mut offset = 0;
    while offset < bytes.len() {
        let program = programs.program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header();
        offset += header.unit_length() + usize::from(header.format().initial_length_size());
        let names = Names {
            cubin,
            strings: own_strings(cubin, header, &mut unclaimed)?,
            functions: HashMap::new(),
            files: HashMap::new(),
        };
        run(program, names, wanted)?;
    }
    Ok(())
}

/// `nvlink` joins the units' strings in order, but leaves each unit's offsets relative to its own
/// part. That part is the first unclaimed one in which every offset falls at the start of a string.
fn own_strings<'a>(
    cubin: &Cubin,
    header: &LineProgramHeader<Bytes>,
    unclaimed: &mut &'a [u8],
) -> Result<&'a [u8], CubinError> {
    let mut offsets = BTreeSet::new();
    let mut instructions = header.instructions();
    while let Some(instruction) = instructions.next_instruction(header)? {
        if let LineInstruction::UnknownExtended(DW_LNE_NVIDIA_INLINED_CALL, mut operands) =
            instruction
            && operands.read_uleb128()? != 0
        {
            offsets.insert(operands.read_uleb128()? as usize);
        }
    }
    let starts_string =
        |part: &[u8], offset: usize| offset < part.len() && (offset == 0 || part[offset - 1] == 0);
    let mut own = *unclaimed;
    while !own.is_empty() {
        let fitting = offsets
            .iter()
            .take_while(|&&it| starts_string(own, it))
            .count();
        cubin.charge(fitting)?;
        if fitting == offsets.len() {
            break;
        }
        own = first_string(cubin, own)?.1;
    }
    if let Some(last) = offsets.last().and_then(|&last| own.get(last..)) {
        *unclaimed = first_string(cubin, last)?.1;
    }
    Ok(own)
}

/// The string that `bytes` start with, and what follows its terminator.
fn first_string<'a>(cubin: &Cubin, bytes: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), CubinError> {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let string = parts.next().unwrap_or_default();
    cubin.charge(string.len() + 1)?;
    Ok((string, parts.next().unwrap_or_default()))
}

fn relocated(cubin: &Cubin, section: usize) -> Result<Vec<u8>, CubinError> {
    const SET_ADDRESS: [u8; 3] = [0, 9, gimli::DW_LNE_set_address.0];
    let mut bytes = cubin.data(section)?.to_vec();
    for relocation in cubin.relocations(section)? {
        let Some((before, after)) = bytes.split_at_mut_checked(relocation.offset as usize) else {
            continue;
        };
        if let (Some(place), Some(target)) = (after.first_chunk_mut(), relocation.target_section)
            && before.ends_with(&SET_ADDRESS)
        {
            let held = u64::from_le_bytes(*place) * u64::from(relocation.adds_in_place);
            let offset = relocation.target_offset.wrapping_add(held) as u32;
            *place = ((target as u64) << SECTION_SHIFT | u64::from(offset)).to_le_bytes();
        }
    }
    Ok(bytes)
}

fn run<'a>(
    mut program: IncompleteLineProgram<Bytes<'a>>,
    mut names: Names,
    wanted: &mut HashMap<usize, Lines>,
) -> Result<(), CubinError> {
    let mut instructions = program.header().instructions();
    let mut row = LineRow::new(program.header());
    // The position of each row of the sequence so far. `call_row` counts them from 1.
    let mut sequence = Vec::<Option<u32>>::new();
    let (mut call_row, mut inlined_name) = (0, 0);
    while let Some(instruction) = instructions.next_instruction(program.header())? {
        match instruction {
            LineInstruction::UnknownExtended(DW_LNE_NVIDIA_INLINED_CALL, mut operands) => {
                (call_row, inlined_name) = (operands.read_uleb128()?, operands.read_uleb128()?);
            }
            LineInstruction::UnknownExtended(DW_LNE_NVIDIA_SET_FUNCTION_NAME, mut operands) => {
                inlined_name = operands.read_uleb128()?;
            }
            _ => {}
        }
        if !row.execute(instruction, &mut program)? {
            continue;
        }
        let mut position = None;
        if let Some(lines) = wanted.get_mut(&((row.address() >> SECTION_SHIFT) as usize)) {
            let address = u64::from(row.address() as u32);
            if row.end_sequence() {
                lines.rows.entry(address).or_default();
            } else {
                let call = call_row.checked_sub(1);
                let caller = call.and_then(|call| *sequence.get(call as usize)?);
                let (file, system) = names.file(program.header(), row.file_index())?;
                let function = caller.map(|_| names.function(inlined_name)).transpose()?;
                position = Some(lines.add(SourceFrame {
                    function: function.flatten(),
                    file,
                    line: row.line().and_then(|line| line.get().try_into().ok()),
                    system,
                    caller,
                    checksum: None,
                }));
                lines.rows.insert(address, position);
            }
        }
        sequence.push(position);
        if row.end_sequence() {
            sequence.clear();
            call_row = 0;
        }
        row.reset(program.header());
    }
    Ok(())
}

impl Lines {
    fn add(&mut self, mut frame: SourceFrame) -> u32 {
        let depth_of = |index: u32| Some(self.positions.get(index as usize)?.depth);
        let depth = frame.caller.and_then(depth_of);
        let depth = depth.filter(|&depth| depth < DEEPEST_INLINING);
        frame.caller = depth.and(frame.caller);
        let depth = depth.map_or(0, |depth| depth + 1);
        self.positions.push(Position { frame, depth });
        self.positions.len() as u32 - 1
    }
}

/// A path, and whether it is a system header.
type File = (Option<Arc<str>>, bool);

/// The names that one line program uses, each worked out once.
struct Names<'a> {
    cubin: &'a Cubin<'a>,
    strings: &'a [u8],
    functions: HashMap<u64, Option<Arc<str>>>,
    files: HashMap<u64, File>,
}

impl Names<'_> {
    fn function(&mut self, offset: u64) -> Result<Option<Arc<str>>, CubinError> {
        if !self.functions.contains_key(&offset) {
            let rest = self.strings.get(offset as usize..).unwrap_or_default();
            let (name, _) = first_string(self.cubin, rest)?;
            let name = (!name.is_empty()).then(|| routine_name(&String::from_utf8_lossy(name)));
            self.functions.insert(offset, name);
        }
        Ok(self.functions[&offset].clone())
    }

    fn file(&mut self, header: &LineProgramHeader<Bytes>, index: u64) -> Result<File, CubinError> {
        if !self.files.contains_key(&index) {
            let path = path(header, index);
            self.cubin.charge(path.as_ref().map_or(0, String::len))?;
            self.files
                .insert(index, path.map(classified).unwrap_or_default());
        }
        Ok(self.files[&index].clone())
    }
}

fn classified(path: String) -> File {
    // nvcc reaches the toolkit's headers from its own folder, wherever that is.
    let in_toolkit = path.contains("/bin/../include/");
    let path = path.replace("/bin/../", "/");
    let system = in_toolkit || is_system_header(&path) || path.contains("__nv_nvrtc_");
    (Some(path.into()), system)
}

/// A device function's name, without the kernel or the namespace that nvcc files it under.
pub(crate) fn routine_name(symbol: &str) -> Arc<str> {
    let name = demangle(symbol.rsplit('$').next().unwrap_or(symbol));
    let Some((before, internal)) = name.split_once("_INTERNAL_") else {
        return name.into();
    };
    let (_, after) = internal.split_once("::").unwrap_or(("", internal));
    format!("{before}{after}").into()
}

fn path(header: &LineProgramHeader<Bytes>, index: u64) -> Option<String> {
    let text = |value: AttributeValue<Bytes>| match value {
        AttributeValue::String(bytes) => Some(bytes.to_string_lossy().into_owned()),
        _ => None,
    };
    let file = header.file(index)?;
    let name = text(file.path_name())?;
    let path = match file.directory(header).and_then(text) {
        Some(folder) if !name.starts_with('/') => format!("{folder}/{name}"),
        _ => name,
    };
    Some(path.replace("//", "/"))
}
