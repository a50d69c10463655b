//! Tells whether one execution of a line or a loop covers several iterations of the source.
//!
//! Vectors and repeated operations suggest it, but scalar source has both: a structure's copy, a
//! hash's shifts. So the loop's stride and the source's columns get a veto.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::loops::{self, Loop};
use super::stride::{self, Stride};
use super::unrolling;
use crate::profile::flow::FlowGraph;
use crate::profile::sass::Op;
use crate::profile::x86::X86;
use crate::profile::{Device, Function, Instruction};

pub(crate) struct Widening<'p> {
    function: &'p Function,
    /// Each with its stride. Most functions need neither.
    loops: OnceCell<(Vec<Loop>, Vec<OnceCell<Stride>>)>,
}

impl<'p> Widening<'p> {
    pub(crate) fn of(function: &'p Function) -> Self {
        let loops = OnceCell::new();
        Widening { function, loops }
    }

    pub(crate) fn loops(&self) -> &[Loop] {
        &self.found().0
    }

    fn found(&self) -> &(Vec<Loop>, Vec<OnceCell<Stride>>) {
        self.loops.get_or_init(|| {
            let loops = loops::find(&FlowGraph::new(&self.function.instructions));
            let strides = vec![OnceCell::new(); loops.len()];
            (loops, strides)
        })
    }

    /// For a loop with vectors in it. Those of an inner loop say nothing of the outer one.
    pub(crate) fn of_loop(&self, shape: &Loop) -> bool {
        let body = Vec::from_iter(shape.body.iter().cloned().flatten());
        !self.has_inner(shape)
            && self.stride_at(shape.header) == Some(Stride::Other)
            && self.has_compilers_vectors(&body)
    }

    /// `hottest` are those of a line's instructions that ran most often, and `all` are all of them.
    pub(crate) fn of_line(&self, hottest: &[usize], all: &[usize], has_vectors: bool) -> bool {
        let copies = self.copies(hottest).unwrap_or(1);
        let Some(&example) = hottest.last().filter(|_| has_vectors || copies > 1) else {
            return false;
        };
        match self.stride_at(example) {
            None => false,
            Some(Stride::Other) => copies > 1 || self.has_compilers_vectors(all),
            // What is left is an inner loop that was unrolled whole.
            Some(Stride::One) => {
                let code = || hottest.iter().map(|&it| &self.function.instructions[it]);
                let mut names = code().map(|it| self.function.mnemonic(it));
                let computes = names.any(|name| !name.is_some_and(|it| it.contains("mov")));
                let is_long = self.function.device == Device::Gpu && copies >= 8;
                is_long || (copies >= 4 && computes && code().any(touches_memory))
            }
        }
    }

    /// The iterations of the source in one trip through an x86 loop, if they are several and can be told.
    pub(crate) fn iterations(&self, shape: &Loop) -> Option<u32> {
        (!self.has_inner(shape) && self.stride_at(shape.header)? == Stride::Other).then_some(())?;
        let body = Vec::from_iter(shape.in_order());
        let elements = unrolling::elements(self.function, &body)?;
        let line = |&&it: &&usize| self.function.shown_frame(&self.function.instructions[it]);
        let lines = body.iter().into_group_map_by(line).into_values();
        let mut copies =
            lines.filter_map(|it| self.copies(&Vec::from_iter(it.into_iter().copied())));
        let has_vectors = body
            .iter()
            .any(|&it| X86::of(&self.function.instructions[it]).vector_bits > 0);
        match has_vectors {
            true => self.has_compilers_vectors(&body),
            false => copies.any(|it| it % elements == 0),
        }
        .then_some(elements)
    }

    fn has_inner(&self, shape: &Loop) -> bool {
        let is_inner = |it: &Loop| it.depth > shape.depth && shape.contains(it.header);
        self.loops().iter().any(is_inner)
    }

    /// The innermost loop around an instruction.
    pub(crate) fn around(&self, index: usize) -> Option<(&Loop, &OnceCell<Stride>)> {
        let around = self.loops().iter().zip(&self.found().1);
        let around = around.filter(|(shape, _)| shape.contains(index));
        around.max_by_key(|(shape, _)| shape.depth)
    }

    /// Of the innermost loop around an instruction.
    fn stride_at(&self, index: usize) -> Option<Stride> {
        let (shape, stride) = self.around(index)?;
        let code = &self.function.instructions;
        let body = shape.body.iter().flat_map(|block| &code[block.clone()]);
        let texts = body.filter_map(|it| self.function.text(it));
        Some(*stride.get_or_init(|| stride::of(&Vec::from_iter(texts))))
    }

    /// Vectors that were written as such, in assembly or intrinsics, run once for each execution.
    fn has_compilers_vectors(&self, indices: &[usize]) -> bool {
        let is_written = |instruction: &&Instruction| {
            self.function.chain(instruction).any(|frame| {
                let (file, name) = (frame.file.as_deref(), frame.function.as_deref());
                file.is_some_and(|it| [".S", ".s", ".asm"].iter().any(|end| it.ends_with(end)))
                    || name.is_some_and(|it| it.starts_with("_mm") || it.contains("::_mm"))
            })
        };
        let code = indices.iter().map(|&it| &self.function.instructions[it]);
        let vectors = code.filter(|it| X86::of(it).vector_bits > 0);
        let (written, compiled): (Vec<_>, Vec<_>) = vectors.partition(is_written);
        compiled.len() > written.len()
    }

    /// How many copies of the same operations these are: at least four of a single one, or two of
    /// a longer sequence. The compiler's copies come from the same columns, and an author's do not.
    fn copies(&self, indices: &[usize]) -> Option<u32> {
        let (mut operations, mut origins) = (BTreeMap::new(), BTreeMap::new());
        for instruction in indices.iter().map(|&it| &self.function.instructions[it]) {
            let name = self.function.mnemonic(instruction)?;
            *operations.entry(name).or_insert(0) += 1;
            *origins.entry((name, instruction.column)).or_insert(0) += 1;
        }
        let columns = BTreeSet::from_iter(origins.keys().map(|&(_, column)| column));
        let (copies, kinds) = if columns.len() > 1 {
            // Optimisers share some work between the copies, so most instructions will do.
            let covered = |copies: u32| origins.values().filter(move |&it| it % copies == 0);
            let is_usual = |&it: &u32| 3 * covered(it).sum::<u32>() as usize > 2 * indices.len();
            let copies = origins.values().copied().filter(is_usual).max()?;
            (copies, covered(copies).count())
        } else {
            let counts = operations.values().copied();
            (counts.reduce(num_integer::gcd)?, operations.len())
        };
        (copies >= 4 || (copies >= 2 && kinds >= 3)).then_some(copies)
    }
}

fn touches_memory(instruction: &Instruction) -> bool {
    let spaces = [Op::Global, Op::Shared, Op::Local];
    X86::of(instruction).memory || spaces.into_iter().any(|op| instruction.is(op))
}
