//! Samples where a program's threads spend their CPU time, and can count a little beside that.

mod attach;
mod bursts;
mod child;
mod clock;
mod descriptors;
mod options;
mod pacing;
mod perf;
pub(super) mod processor;
pub(super) mod procfs;
mod ptrace;
pub(super) mod python;
pub(super) mod recorder;
pub(super) mod records;
mod refusal;
mod stays;
mod stops;
mod tracer;
mod unwind;
mod warning;

use anyhow::{Result, anyhow, bail};

use super::{Collector, Program};
use crate::recording::RunFolder;
use crate::recording::cpu::Source;
use crate::warning::Warning;
pub use attach::attach;
use descriptors::RaisedLimit;
pub(crate) use options::Options;
use perf::TimeEvent;
use tracer::Handshake;
use warning::SamplingWarning;

#[derive(Clone, Copy)]
enum Target {
    BeforeExec(u32),
    Running(u32),
}

impl Target {
    fn pid(self) -> u32 {
        let (Target::BeforeExec(pid) | Target::Running(pid)) = self;
        pid
    }
}

/// How this machine lets cyclemap sample.
pub struct Capability {
    pub source: Source,
    pub interrupt_cost_ns: Option<f64>,
    /// Why perf events cannot be used, and how to allow them.
    pub refusal: Option<String>,
}

/// Tries sampling on the calling thread, which takes some milliseconds.
pub fn probe() -> Capability {
    match TimeEvent::find(true) {
        Ok(event) => Capability {
            source: event.describe().source,
            interrupt_cost_ns: event.interrupt_cost_ns,
            refusal: None,
        },
        Err(error) => Capability {
            source: Source::Tracer,
            interrupt_cost_ns: None,
            refusal: Some(refusal::of_perf_events(&error)),
        },
    }
}

/// The collector of the timing pass.
pub(crate) struct Sampler {
    options: Options,
    state: State,
    limit: Option<RaisedLimit>,
}

/// Where it holds a string, that says why perf events cannot be used.
#[derive(Default)]
enum State {
    #[default]
    Idle,
    ToSample(RunFolder, TimeEvent),
    ToTrace(RunFolder, Option<Handshake>, String),
    Sampling(perf::Session),
    Tracing(tracer::Session, String),
}

impl Sampler {
    pub(crate) fn new(options: Options) -> Self {
        Sampler {
            options,
            state: State::Idle,
            limit: None,
        }
    }

    fn choose_method(&mut self, folder: &RunFolder, launching: bool) -> Result<()> {
        self.state = match TimeEvent::find(self.options.stacks) {
            Ok(event) => State::ToSample(folder.clone(), event),
            Err(error) => {
                let handshake = launching.then(Handshake::new).transpose()?;
                State::ToTrace(folder.clone(), handshake, refusal::of_perf_events(&error))
            }
        };
        Ok(())
    }

    fn start(&mut self, target: Target) -> Result<()> {
        self.limit = Some(RaisedLimit::new());
        let options = &self.options;
        self.state = match std::mem::take(&mut self.state) {
            State::ToSample(folder, event) => {
                let session = perf::Session::start(&folder, &event, options, target);
                State::Sampling(session.map_err(|error| anyhow!(refusal::of_session(&error)))?)
            }
            State::ToTrace(folder, handshake, why) => {
                let session =
                    tracer::Session::start(&folder, options, target, handshake, why.clone())?;
                State::Tracing(session, why)
            }
            _ => bail!("the sampler was not prepared"),
        };
        Ok(())
    }
}

impl Collector for Sampler {
    fn prepare(&mut self, folder: &RunFolder, _program: &mut Program) -> Result<()> {
        self.choose_method(folder, true)
    }

    fn before_exec(&self) {
        if let State::ToTrace(_, Some(handshake), _) = &self.state {
            handshake.consent();
        } else if self.options.bursts {
            child::consent_to_tracing();
        }
    }

    fn attach(&mut self, pid: u32) -> Result<()> {
        self.start(Target::BeforeExec(pid))
    }

    fn started(&mut self, _pid: u32) -> Result<()> {
        if let State::Tracing(session, why) = &self.state
            && let Err(error) = session.verdict()
        {
            let message = refusal::of_tracer(&error, why);
            self.state = State::Idle;
            bail!(message);
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Vec<Warning>> {
        let written = match self.state {
            State::Sampling(session) => session.finish(),
            State::Tracing(session, _) => session.finish(),
            _ => Ok(()),
        };
        Ok(Vec::from_iter(
            written
                .err()
                .map(|error| SamplingWarning::NotWritten(error).into()),
        ))
    }
}

/// The mean of some timings, without those during which something else happened as well.
fn typical(mut timings: Vec<f64>) -> Option<f64> {
    timings.sort_by(f64::total_cmp);
    let median = *timings
        .get(timings.len() / 2)
        .filter(|_| timings.len() >= 5)?;
    timings.retain(|&timing| timing <= 2.0 * median);
    Some(timings.iter().sum::<f64>() / timings.len() as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_preemption_does_not_count_as_interrupt_cost() {
        assert_eq!(super::typical(vec![5e3, 6e3, 7e3, 3e6, 6e3]), Some(6e3));
        assert_eq!(super::typical(vec![5e3]), None);
    }
}
