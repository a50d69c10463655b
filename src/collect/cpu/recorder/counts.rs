//! Turns what the helper of bursts has counted into frames.

use super::Recorder;
use crate::collect::cpu::bursts::Message;
use crate::recording::behaviour::Conflict;
use crate::recording::bursts::{Hits, Piece};
use crate::recording::cpu::{CpuFrame, Place};
use crate::units::RuntimeAddress;

impl Recorder {
    pub(crate) fn count(&mut self, message: Message) {
        let frame = match message {
            Message::Burst(pid, _, pieces) => {
                let weight = std::mem::take(&mut self.unrepresented);
                let placed = pieces.into_iter().filter_map(|it| {
                    Some(Piece {
                        start: self.in_file(pid, it.start)?,
                        length: it.length,
                        executions: it.executions,
                        branch: it.branch,
                    })
                });
                let pieces = placed.collect();
                CpuFrame::Burst { weight, pieces }
            }
            Message::Hits(pid, tid, time, hits) => {
                let placed = hits.into_iter().filter_map(|it| {
                    Some(Hits {
                        place: self.in_file(pid, it.place)?,
                        hits: it.hits,
                        hit_ns: it.hit_ns,
                        function_bytes: it.function_bytes,
                    })
                });
                let (from, to, hits) = (time.start, time.end, placed.collect());
                CpuFrame::Anchors {
                    pid,
                    tid,
                    from,
                    to,
                    hits,
                }
            }
            Message::Log(pid, _, seen) => {
                let instructions = seen.instructions.into_iter();
                let instructions = instructions
                    .filter_map(|it| Some((self.in_file(pid, it.0)?, it.1)))
                    .collect();
                let conflicts = seen.conflicts.into_iter().filter_map(|it| {
                    Some(Conflict {
                        place: self.in_file(pid, it.place)?,
                        other: self.in_file(pid, it.other)?,
                        overlaps: it.overlaps,
                        accesses: it.accesses,
                        distance: it.distance,
                    })
                });
                CpuFrame::Log {
                    instructions,
                    conflicts: conflicts.collect(),
                }
            }
            Message::Caches(bytes) => CpuFrame::Caches(bytes),
            Message::Obstacle(obstacle) => CpuFrame::Obstacle(obstacle),
            Message::Detour(..) => return,
        };
        self.output.push(&frame);
    }

    fn in_file(&mut self, pid: u32, address: RuntimeAddress) -> Option<Place> {
        let place @ Place::File { binary, .. } = self.place(pid, address) else {
            return None;
        };
        if let Some(frame) = self.binaries.announce(binary) {
            self.output.push(&frame);
        }
        Some(place)
    }
}
