//! Joins a sampled frame that no reading had to one that a reading did have.
//!
//! Frames lie end to end on a thread's stack of them. So a caller that was seen to call some code
//! can only be at one address, and its own caller at one below that. A chain of such calls counts if it
//! ends exactly on a frame that was seen there, or on the start of the native call's frames. Where
//! chains through other functions do too and are about as likely, none is taken.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::common::python::Frame;

const MOST_CALLERS: usize = 32;
const MOST_STEPS: usize = 64;
/// A chain is a rival if it is at least this much as likely.
const RIVAL: f64 = 0.3;

/// The id of some code, and a line's index.
pub(super) type Link = (u64, u32);

struct Call {
    /// With its latest line. `None` for native code.
    caller: Option<Link>,
    /// How far below its callee the caller's frame starts. That of a generator takes no room.
    bytes: u64,
    times_seen: f64,
}

/// The calls that readings had, by the id of the callee's code.
#[derive(Default)]
pub(super) struct Calls(FxHashMap<u64, Vec<Call>>);

struct Chain {
    likelihood: f64,
    callers: Vec<Link>,
    /// The code and the address of its outermost frame, until it is whole.
    open: Option<(u64, u64)>,
}

impl Calls {
    pub(super) fn add(&mut self, callee: &Frame, caller: Option<(&Frame, u32)>) {
        let bytes = match caller {
            // A frame that the interpreter made up may lie between.
            Some((it, _)) if !it.is_generator && !callee.is_generator => {
                callee.address.wrapping_sub(it.address)
            }
            Some((it, _)) => it.code.frame_bytes,
            None => 0,
        };
        let caller = caller.map(|(it, line)| (it.code.id, line));
        let calls = self.0.entry(callee.code.id).or_default();
        let key = |caller: Option<Link>, bytes| (caller.map(|it| it.0), bytes);
        let is_same = |it: &Call| key(it.caller, it.bytes) == key(caller, bytes);
        let before = calls.iter().position(is_same).map(|it| calls.remove(it));
        calls.truncate(MOST_CALLERS - 1);
        let call = Call {
            caller,
            bytes,
            times_seen: 1.0 + before.map_or(0.0, |it| it.times_seen),
        };
        calls.insert(0, call);
    }

    /// The callers, innermost first, of a frame of some code at an address. `base` is where its
    /// native call's frames start. `seen` gives a caller that was seen at an address, with its own.
    pub(super) fn join(
        &self,
        frame: (u64, u64),
        base: Option<u64>,
        seen: impl Fn(Link, u64) -> Option<Vec<Link>>,
    ) -> Option<Vec<Link>> {
        let mut chains = vec![Chain {
            likelihood: 1.0,
            callers: Vec::new(),
            open: Some(frame),
        }];
        let (mut best, mut visited) = (None::<Chain>, FxHashSet::default());
        for _ in 0..MOST_STEPS {
            chains.sort_by(|a, b| a.likelihood.total_cmp(&b.likelihood));
            let least = best.as_ref().map_or(0.0, |it| RIVAL * it.likelihood);
            let Some(chain) = chains.pop().filter(|it| it.likelihood >= least) else {
                break;
            };
            match (chain.open, &best) {
                (None, None) => best = Some(chain),
                (None, Some(best)) if best.functions() != chain.functions() => return None,
                (Some(frame), _) if visited.insert(frame) => {
                    chains.extend(self.longer(chain, frame, base, &seen));
                }
                _ => {}
            }
        }
        best.map(|it| it.callers)
    }

    fn longer(
        &self,
        chain: Chain,
        (code, address): (u64, u64),
        base: Option<u64>,
        seen: impl Fn(Link, u64) -> Option<Vec<Link>>,
    ) -> Vec<Chain> {
        let calls = self.0.get(&code).map_or(&[][..], |it| it);
        let is_first = Some(address) == base;
        if is_first && calls.iter().all(|it| it.bytes > 0) {
            let open = None;
            return vec![Chain { open, ..chain }];
        }
        let all: f64 = calls.iter().map(|it| it.times_seen).sum();
        let longer = |call: &Call| {
            let below = (address.checked_sub(call.bytes)).filter(|&it| Some(it) >= base)?;
            let (more, open) = match call.caller {
                None => is_first.then_some((Vec::new(), None))?,
                Some(caller) => match seen(caller, below) {
                    Some(outer) => (outer, None),
                    None => (vec![caller], Some((caller.0, below))),
                },
            };
            Some(Chain {
                likelihood: chain.likelihood * call.times_seen / all,
                callers: [&chain.callers[..], &more].concat(),
                open,
            })
        };
        calls.iter().filter_map(longer).collect()
    }
}

impl Chain {
    fn functions(&self) -> BTreeSet<u64> {
        self.callers.iter().map(|it| it.0).collect()
    }
}
