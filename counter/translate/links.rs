//! Links exits to traces, and undoes that when code goes away.
//!
//! A retired trace stays in place, since a thread may be in it. Nothing leads to it any more.

use core::ops::Range;

use super::decode::MAX_TRACE_BYTES;
use super::traces::Stage;
use super::{Cache, Entrance, Exit, ExitKind, Obstacle, assembler};
use crate::base::pages::PAGE;
use crate::layout::NONE;
use crate::thread::Thread;

impl Cache {
    /// Links an exit, counts the thread as if it had been linked before, and returns the body
    /// that it leads to.
    pub fn follow(&mut self, thread: &mut Thread, exit: u32) -> Result<u64, Obstacle> {
        let Exit {
            is_linked,
            entry_stub,
            to,
            ..
        } = self.exit(exit);
        if is_linked
            && entry_stub.is_some_and(|entry_stub| self.is_hot(thread, to, entry_stub.counter))
        {
            self.replace_by_path(thread, to, Entrance::Exit(exit));
        }
        if !self.exit(exit).is_linked
            && let Err(obstacle) = self.link(exit)
        {
            self.count_departure(thread, self.exit(exit).departure());
            return Err(obstacle);
        }
        let exit = self.exit(exit);
        if let Some(entry_stub) = exit.entry_stub {
            thread.count(entry_stub.counter);
        }
        Ok(self.space.address(self.traces[exit.to as usize].body))
    }

    fn link(&mut self, id: u32) -> Result<(), Obstacle> {
        let Exit { target, trace, .. } = self.exit(id);
        let key = (target, self.traces[trace as usize].zone.runs_inside());
        let to = self.find_or_translate(key, Entrance::Exit(id))?;
        if self.exit(id).to != to && !self.pass_count_on(id, to) {
            self.write_entry_stub(id, to);
            self.jump_to_body(to);
        }
        let (exit, trace) = (&mut self.exits[id as usize], &mut self.traces[to as usize]);
        exit.is_linked = true;
        exit.next_linked = core::mem::replace(&mut trace.first_linked, id);
        let way_in = exit
            .entry_stub
            .map_or(trace.body, |entry_stub| entry_stub.offset.get());
        self.redirect(id, self.space.address(way_in));
        Ok(())
    }

    /// Lets an exit lead to `to` without an entry stub, if its count can be derived: it must be a
    /// trace's end, the trace can have one such link, and those must not form a cycle.
    pub(super) fn pass_count_on(&mut self, id: u32, to: u32) -> bool {
        /// Longer chains get an entry stub, which bounds the work here.
        const LONGEST_CHAIN: usize = 128;
        let exit = self.exit(id);
        let has_flow = self.traces[exit.trace as usize].flows_to != NONE;
        if exit.kind != ExitKind::Jump || has_flow || self.watches(&exit, to) {
            return false;
        }
        let next = |&trace: &u32| Some(self.traces.get(trace as usize)?.flows_to);
        let chain = core::iter::successors(Some(to), next).take(LONGEST_CHAIN);
        if !chain
            .take_while(|&trace| trace != exit.trace)
            .any(|trace| trace == NONE)
        {
            return false;
        }
        self.flow(exit.trace, to);
        let exit = &mut self.exits[id as usize];
        (exit.to, exit.entry_stub) = (to, None);
        true
    }

    pub(super) fn flow(&mut self, from: u32, to: u32) {
        self.ledger.flow(from, to);
        self.traces[from as usize].flows_to = to;
    }

    fn redirect(&mut self, exit: u32, target: u64) {
        let exit = self.exit(exit);
        // SAFETY: `site` ends a jump that was aligned for this, and `&mut self` is the lock.
        unsafe { assembler::redirect(self.space.address(exit.site), exit.is_jcc, target) };
    }

    pub(super) fn activate(&mut self, id: u32) {
        let trace = &mut self.traces[id as usize];
        trace.is_retired = false;
        self.by_start.insert(trace.key(), id);
        self.list_in_page(id);
    }

    pub(super) fn list_in_page(&mut self, id: u32) {
        let trace = &mut self.traces[id as usize];
        if !core::mem::replace(&mut trace.is_in_page_list, true) {
            trace.next_in_page = self
                .first_in_page
                .insert(trace.start / PAGE, id)
                .unwrap_or(NONE);
        }
    }

    pub fn retire(&mut self, id: u32) {
        let trace = &mut self.traces[id as usize];
        if core::mem::replace(&mut trace.is_retired, true) {
            return;
        }
        match trace.stage {
            Stage::Follower { head } => return self.retire(head),
            Stage::Trial | Stage::Final => {
                _ = self.retired_by_fingerprint.insert(trace.fingerprint, id)
            }
            Stage::Replaced { .. } | Stage::Head { .. } => {}
        }
        self.by_start.remove(&trace.key());
        let mut linked = core::mem::replace(&mut trace.first_linked, NONE);
        if trace.indirect_entry != NONE {
            let (start, zone) = (trace.start, trace.zone);
            let entry_stub = self.space.address(trace.indirect_entry);
            self.lookup_of(zone).remove(start, entry_stub);
        }
        while linked != NONE {
            self.redirect(linked, self.space.exit_stub(linked));
            let exit = &mut self.exits[linked as usize];
            exit.is_linked = false;
            linked = exit.next_linked;
        }
    }

    /// Retires every trace with code in a range.
    pub fn retire_range(&mut self, range: Range<u64>) {
        let first_page = range.start.saturating_sub(MAX_TRACE_BYTES as u64) / PAGE;
        for page in first_page..range.end.div_ceil(PAGE) {
            let mut listed = self.first_in_page.remove(&page).unwrap_or(NONE);
            while let Some(trace) = self.traces.get_mut(listed as usize) {
                let id = core::mem::replace(&mut listed, trace.next_in_page);
                trace.is_in_page_list = false;
                if trace.start < range.end && trace.end() > range.start {
                    self.retire(id);
                } else if !trace.is_retired {
                    self.list_in_page(id);
                }
            }
        }
    }
}
