//! Numbers the stacks, and keeps the new ones until they are written.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;

use crate::common::python::Code;
use crate::process::lock;
use crate::recording::binary::Binary;
use crate::recording::gpu::{HostFrame, NewStacks};
use crate::units::FileOffset;

/// Beyond these, new stacks count as not taken.
const MOST_STACKS: usize = 200_000;

/// A [`HostFrame`] that is quick to make and to compare.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Native(u32, FileOffset),
    Line(ByIdentity, u32),
    Operator(Arc<str>),
    Backward(Arc<str>),
}

#[derive(Clone)]
pub struct ByIdentity(pub Arc<Code>);

impl PartialEq for ByIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for ByIdentity {}

impl Hash for ByIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

#[derive(Default)]
struct Tree {
    stacks: FxHashMap<(Option<u32>, Step), u32>,
    binaries: u32,
    new: NewStacks,
}

static TREE: LazyLock<Mutex<Tree>> = LazyLock::new(Mutex::default);

/// The stack of these frames, outermost first, inside another.
pub fn number(mut caller: Option<u32>, steps: &[Step]) -> Option<u32> {
    if steps.is_empty() {
        return caller;
    }
    let mut tree = lock(&TREE);
    for step in steps {
        let (key, next) = ((caller, step.clone()), tree.stacks.len());
        caller = Some(match tree.stacks.get(&key) {
            Some(&known) => known,
            None if next >= MOST_STACKS => return None,
            None => {
                tree.new.stacks.push((step.frame(), caller));
                tree.stacks.insert(key, next as u32);
                next as u32
            }
        });
    }
    caller
}

pub fn add_binary(binary: Binary) -> u32 {
    let mut tree = lock(&TREE);
    tree.new.binaries.push(binary);
    tree.binaries += 1;
    tree.binaries - 1
}

/// What has been numbered since the last call.
pub fn unwritten() -> Option<NewStacks> {
    let mut tree = lock(&TREE);
    (!tree.new.stacks.is_empty()).then(|| std::mem::take(&mut tree.new))
}

impl Step {
    fn frame(&self) -> HostFrame {
        match self.clone() {
            Step::Native(binary, offset) => HostFrame::Native(binary, offset),
            Step::Line(ByIdentity(code), line) => {
                let file = absolute(&code.file).unwrap_or_else(|| code.file.clone());
                HostFrame::Interpreted(code.function.clone(), file, line)
            }
            Step::Operator(name) => HostFrame::Operator(name),
            Step::Backward(name) => HostFrame::Backward(name),
        }
    }
}

/// The file that a relative name stands for.
fn absolute(name: &str) -> Option<Arc<str>> {
    (!name.starts_with(['/', '<']) && Path::new(name).is_file()).then_some(())?;
    Some(std::path::absolute(name).ok()?.to_string_lossy().into())
}
