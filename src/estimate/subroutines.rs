//! Which of a kernel's subroutines belong to a loop.
//!
//! A kernel's code holds the device functions that were not inlined, and the compiler's own
//! routines. Samples have no call stacks, so a routine's cost can go to a loop only if nothing else
//! called it.

use std::collections::BTreeSet;

use crate::profile::{Flow, Function};
use crate::units::Address;

/// The calls of one kernel that ran.
pub(crate) struct Subroutines<'a> {
    ran: &'a [Address],
    /// Each routine reaches from its start to the next one's.
    starts: BTreeSet<Address>,
    /// Each one's place, and its target if that is known.
    calls: Vec<(Address, Option<Address>)>,
}

impl<'a> Subroutines<'a> {
    /// `ran` is sorted.
    pub(crate) fn of(function: &Function, ran: &'a [Address]) -> Self {
        let calls = function.instructions.iter().filter_map(|it| match it.flow {
            Flow::Call(target) => Some((it.address, target)),
            _ => None,
        });
        let mut calls: Vec<_> = calls.collect();
        let starts = calls.iter().filter_map(|call| call.1).collect();
        calls.retain(|call| ran.binary_search(&call.0).is_ok());
        Subroutines { ran, starts, calls }
    }

    /// Adds the routines that only `body` calls. Returns whether it calls others as well.
    pub(crate) fn complete(&self, body: &mut Vec<Address>) -> bool {
        let mut own = BTreeSet::new();
        loop {
            let is_inside = |place: Address| body.binary_search(&place).is_ok();
            let made = self.calls.iter().filter(|call| is_inside(call.0));
            let open = made.filter(|call| !call.1.is_some_and(|it| own.contains(&it)));
            let open: BTreeSet<_> = open.map(|call| call.1).collect();
            let is_own = |&start: &Address| {
                let mut calls = self.calls.iter().filter(|call| call.1 == Some(start));
                calls.all(|call| is_inside(call.0) || self.routine_of(call.0) == Some(start))
            };
            let found: Vec<_> = open.iter().flatten().copied().filter(is_own).collect();
            if found.is_empty() {
                return !open.is_empty();
            }
            let is_found =
                |&&at: &&Address| self.routine_of(at).is_some_and(|it| found.contains(&it));
            body.extend(self.ran.iter().filter(is_found));
            body.sort_unstable();
            body.dedup();
            own.extend(found);
        }
    }

    fn routine_of(&self, address: Address) -> Option<Address> {
        self.starts.range(..=address).next_back().copied()
    }
}

#[test]
fn a_routine_joins_a_loop_only_if_nothing_else_calls_it() {
    let ran = Vec::from_iter((0..40).map(Address));
    let completed = |calls: &[(u64, Option<u64>)]| {
        let call = |&(place, target): &(u64, Option<u64>)| (Address(place), target.map(Address));
        let subroutines = Subroutines {
            ran: &ran,
            starts: [10, 20, 30].map(Address).into(),
            calls: calls.iter().map(call).collect(),
        };
        let mut body = ran[2..5].to_vec();
        (subroutines.complete(&mut body), body.len())
    };
    assert_eq!(completed(&[(7, Some(10))]), (false, 3));
    let nested_and_recursive = [(3, Some(10)), (12, Some(30)), (4, Some(30)), (33, Some(30))];
    assert_eq!(completed(&nested_and_recursive), (false, 23));
    assert_eq!(completed(&[(3, Some(10)), (7, Some(10))]), (true, 3));
    assert_eq!(completed(&[(3, Some(10)), (12, None)]), (true, 13));
}
