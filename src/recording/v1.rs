//! Reads recordings of format 1, whose frames have positions in place of field names.
//!
//! A stream whose types have only grown at their ends reads as it is. Any other change needs a
//! frozen copy of the type here, and an `upgrader` that turns it into today's frames.

use rmp_serde::decode::Error;

use super::counts::Tally;
use super::cpu::CpuFrame;
use super::frames::Stream;
use super::gpu::{AgentWarning, GpuFrame, Settings};
use super::gpu_counters::{CounterFrame, TraceFrame};
use super::run::RunFrame;
use super::watch::WatchFrame;

pub trait Upgrade: Stream {
    /// Turns each payload of one file, in order, into the frames that stand for it now.
    fn upgrader() -> impl FnMut(&[u8]) -> Result<Vec<Self>, Error> {
        |payload| Ok(vec![rmp_serde::from_slice(payload)?])
    }
}

impl Upgrade for RunFrame {}
impl Upgrade for CpuFrame {}
impl Upgrade for Tally {}
impl Upgrade for AgentWarning {}
impl Upgrade for Settings {}
impl Upgrade for GpuFrame {}
impl Upgrade for CounterFrame {}
impl Upgrade for TraceFrame {}
impl Upgrade for WatchFrame {}
