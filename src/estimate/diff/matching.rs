//! Gives the rows of two profiles keys that are equal when they are the same code.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::functions::{Families, Family};
use super::lines::LineMap;
use super::row::RowChange;
use crate::estimate::{By, Row};
use crate::profile::{Device, Function, FunctionId, Profile};

const OLD: usize = 0;
const NEW: usize = 1;

/// The rows of the old and of the new profile that are the same code. One side may be empty.
type Matched<'p> = [Vec<Row<'p>>; 2];

/// A line is matched across functions, since inlining changes between builds.
pub(crate) fn match_rows<'p>(
    profiles: [&'p Profile; 2],
    families: &Families,
    rows: [Vec<Row<'p>>; 2],
    by: By,
) -> Vec<RowChange<'p>> {
    let mut matcher = Matcher::new(profiles, families, &rows);
    let mut matched = BTreeMap::<(Device, Key), Matched>::new();
    for (side, rows) in rows.into_iter().enumerate() {
        for row in rows {
            let key = (row.function.device, matcher.key(side, &row, by));
            matched.entry(key).or_default()[side].push(row);
        }
    }
    let matched = matched.into_iter().map(|((_, key), rows)| (key, rows));
    let matched = join_rewritten_loops(matched).into_iter();
    matched.filter_map(RowChange::new).collect()
}

/// When one loop is gone and one is new, in the same function and at the same depth, they are
/// the same loop rewritten, as after an interchange.
fn join_rewritten_loops<'p>(all: impl Iterator<Item = (Key<'p>, Matched<'p>)>) -> Vec<Matched<'p>> {
    let (mut matched, mut lone) = (Vec::new(), BTreeMap::<_, Vec<Matched>>::new());
    for (key, rows) in all {
        match key {
            Key::Loop(family, _, depth) if rows.iter().any(Vec::is_empty) => {
                lone.entry((family, depth)).or_default().push(rows);
            }
            _ => matched.push(rows),
        }
    }
    for mut loops in lone.into_values() {
        match &loops[..] {
            [a, b] if a[OLD].is_empty() != b[OLD].is_empty() => {
                matched.push([OLD, NEW].map(|side| [&a[side][..], &b[side][..]].concat()));
            }
            _ => matched.append(&mut loops),
        }
    }
    matched
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Place<'p> {
    /// A line as the new profile numbers it.
    Line(&'p str, u32),
    /// A line of the old profile that is gone.
    Deleted(&'p str, u32),
    /// Without the source, a line is known by its distance from its function's first.
    InFunction(Family, &'p str, u32),
    Unknown(Family),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'p> {
    Module(&'p str),
    /// By its new path, or where code has no file, by its module.
    File(Result<&'p str, &'p str>),
    Function(Family),
    Line(Place<'p>),
    /// With its depth, since nested loops can share a line.
    Loop(Family, Place<'p>, u32),
    /// By the number of its header among the function's instructions.
    UnplacedLoop(Family, Option<usize>),
    /// By their line or else their function, their operator, and whether they are backward.
    Launches(Result<Place<'p>, Option<&'p str>>, Option<Arc<str>>, bool),
    /// The n-th instruction with this opcode on its line.
    Instruction(Family, Place<'p>, Option<&'p str>, usize),
}

struct Matcher<'a, 'p> {
    families: &'a Families,
    /// The new path of each old file.
    renamed: HashMap<&'p str, &'p str>,
    /// The new name of each old module that has another.
    renamed_modules: HashMap<&'p str, &'p str>,
    /// By new path, for the files whose text both profiles hold.
    line_maps: HashMap<&'p str, LineMap>,
    ordinals: HashMap<(usize, FunctionId), Vec<usize>>,
}

impl<'a, 'p> Matcher<'a, 'p> {
    fn new(profiles: [&'p Profile; 2], families: &'a Families, rows: &[Vec<Row<'p>>; 2]) -> Self {
        let renamed = pair_files(rows, families);
        let line_map = |(old, new): (&&str, &&'p str)| {
            let (before, after) = (
                profiles[OLD].sources.get(*old)?,
                profiles[NEW].sources.get(*new)?,
            );
            let trusted = !before.changed_since_build && !after.changed_since_build;
            trusted.then(|| (*new, LineMap::new(&before.text, &after.text)))
        };
        Matcher {
            line_maps: renamed.iter().filter_map(line_map).collect(),
            renamed_modules: pair_modules(profiles, families),
            families,
            renamed,
            ordinals: HashMap::new(),
        }
    }

    fn key(&mut self, side: usize, row: &Row<'p>, by: By) -> Key<'p> {
        let family = self.families[side][&row.id];
        let place = self.place(side, row, family);
        let module = &*row.function.module.name;
        let new_name = |names: &HashMap<&str, &'p str>, name| {
            *names.get(name).filter(|_| side == OLD).unwrap_or(&name)
        };
        let module = new_name(&self.renamed_modules, module);
        if let Some(launcher) = &row.costs.gpu.launcher {
            let site = row.position().map(|_| place).ok_or(row.inlined);
            let backward = launcher.backward && by == By::LaunchSite;
            return Key::Launches(site, launcher.operator.clone(), backward);
        }
        match (by, row.shape, row.instruction) {
            (By::Module, ..) => Key::Module(module),
            _ if row.is_unowned() => Key::Module(module),
            (By::File, ..) => {
                let file = row.frame.and_then(|it| it.file.as_deref());
                Key::File(file.map(|it| new_name(&self.renamed, it)).ok_or(module))
            }
            (By::Function, ..) => Key::Function(family),
            (By::Loop, Some(shape), _) if place == Place::Unknown(family) => {
                Key::UnplacedLoop(family, row.function.index_of(shape.header))
            }
            (By::Loop, Some(shape), _) => Key::Loop(family, place, shape.depth),
            (By::Instruction, _, Some(instruction)) => {
                let function = row.function;
                let ordinals = self.ordinals.entry((side, row.id));
                let ordinals = ordinals.or_insert_with(|| ordinals_on_lines(function));
                let index = function.index_of(instruction.address);
                let ordinal = index.map_or(0, |index| ordinals[index]);
                Key::Instruction(family, place, function.mnemonic(instruction), ordinal)
            }
            _ => Key::Line(place),
        }
    }

    fn place(&self, side: usize, row: &Row<'p>, family: Family) -> Place<'p> {
        let Some((file, line)) = row.position() else {
            return Place::Unknown(family);
        };
        let path = match side {
            OLD => self.renamed.get(file).copied(),
            _ => Some(file),
        };
        let Some(path) = path else {
            return Place::Deleted(file, line);
        };
        match (self.line_maps.get(path), side) {
            (Some(map), OLD) => match map.get(line) {
                Some(line) => Place::Line(path, line),
                None => Place::Deleted(file, line),
            },
            (Some(_), _) => Place::Line(path, line),
            // The row's function is a kernel, and not the line's.
            (None, _) if row.by.is_of_launches() => Place::Line(path, line),
            (None, _) => {
                let first = first_line(row).unwrap_or(line);
                let inlined = row.frame.and_then(|frame| frame.function.as_deref());
                Place::InFunction(family, inlined.unwrap_or(path), line - first)
            }
        }
    }
}

/// The first line of the function, inlined or not, that a row's line belongs to.
fn first_line(row: &Row) -> Option<u32> {
    let own = row.frame?;
    let frames = row.function.frames.iter();
    let same = frames.filter(|frame| frame.file == own.file && frame.function == own.function);
    same.filter_map(|frame| frame.line).chain(own.line).min()
}

/// For each instruction, how many earlier ones have its line and opcode.
fn ordinals_on_lines(function: &Function) -> Vec<usize> {
    let mut seen = HashMap::new();
    let ordinal = |instruction| {
        let frame = function.shown_frame(instruction);
        let line = frame.map(|frame| (&frame.file, frame.line));
        let count = seen
            .entry((line, function.mnemonic(instruction)))
            .or_insert(0);
        *count += 1;
        *count - 1
    };
    function.instructions.iter().map(ordinal).collect()
}

/// Pairs each module that is gone with the new one that has most of its functions.
fn pair_modules<'p>(profiles: [&'p Profile; 2], families: &Families) -> HashMap<&'p str, &'p str> {
    let [mut old, mut new] = [OLD, NEW].map(|side| {
        let mut modules = BTreeMap::<&str, BTreeSet<Family>>::new();
        for (id, function) in &profiles[side].functions {
            modules
                .entry(&function.module.name)
                .or_default()
                .insert(families[side][id]);
        }
        modules
    });
    old.retain(|name, _| new.remove(name).is_none());
    let pair = |(name, functions): (&'p str, BTreeSet<Family>)| {
        let shared = new
            .iter()
            .map(|(&name, its)| (its.intersection(&functions).count(), name));
        let (count, successor) = shared.max()?;
        (2 * count > functions.len()).then_some((name, successor))
    };
    old.into_iter().filter_map(pair).collect()
}

/// Pairs each old file with the new one that has its path. Other files, as in a second checkout
/// or after a renaming, are paired by the end of their paths and then by the functions in them.
fn pair_files<'p>(rows: &[Vec<Row<'p>>; 2], families: &Families) -> HashMap<&'p str, &'p str> {
    let [mut old, mut new] = [OLD, NEW].map(|side| {
        let mut files = BTreeMap::<&str, BTreeSet<Family>>::new();
        for row in &rows[side] {
            if let Some(file) = row.frame.and_then(|it| it.file.as_deref()) {
                let family = families[side][&row.id];
                files.entry(file).or_default().insert(family);
            }
        }
        files
    });
    let kept = old.keys().filter(|file| new.contains_key(*file));
    let mut paired: HashMap<&str, &str> = kept.map(|&file| (file, file)).collect();
    old.retain(|file, _| new.remove(file).is_none());
    let mut candidates = Vec::new();
    for (&before, in_before) in &old {
        for (&after, in_after) in &new {
            let ends = before.rsplit('/').zip(after.rsplit('/'));
            let shared_end = ends.take_while(|(a, b)| a == b).count();
            let shared_functions = in_before.intersection(in_after).count();
            if shared_end + shared_functions > 0 {
                candidates.push(((shared_end, shared_functions), before, after));
            }
        }
    }
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.0));
    for (_, before, after) in candidates {
        if !paired.contains_key(before) && new.remove(after).is_some() {
            paired.insert(before, after);
        }
    }
    paired
}
