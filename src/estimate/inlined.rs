//! Picks out the code that was inlined into a function.

use crate::profile::{Device, Function, Instruction, SourceFrame};
use crate::units::Address;

/// The instructions that come from some inlined functions, or from what was inlined into those.
pub struct Inlined<'p> {
    function: &'p Function,
    /// For each of the function's frames: the outermost in its chain that was chosen.
    roots: Vec<Option<&'p SourceFrame>>,
}

impl<'p> Inlined<'p> {
    /// `None` if no inlined function's name is chosen.
    pub(crate) fn find(function: &'p Function, is_chosen: impl Fn(&str) -> bool) -> Option<Self> {
        let mut roots = Vec::<Option<&SourceFrame>>::with_capacity(function.frames.len());
        for frame in &function.frames {
            // A kernel also holds the device functions that it calls.
            let is_held = function.device == Device::Gpu
                && frame.function.as_deref() != function.name.as_deref();
            let name = frame.function.as_deref();
            let name = name.filter(|_| frame.caller.is_some() || is_held);
            let outer = frame.caller.and_then(|it| *roots.get(it as usize)?);
            roots.push(outer.or_else(|| is_chosen(name?).then_some(frame)));
        }
        let is_found = roots.iter().any(Option::is_some);
        is_found.then_some(Inlined { function, roots })
    }

    /// The instruction's position in the chosen function, if it comes from one.
    pub(crate) fn frame(&self, instruction: &Instruction) -> Option<&'p SourceFrame> {
        *self.roots.get(instruction.frame? as usize)?
    }

    pub(crate) fn frame_at(&self, address: Address) -> Option<&'p SourceFrame> {
        self.frame(self.function.instruction(address)?)
    }
}
