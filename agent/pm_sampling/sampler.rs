//! PM sampling on one GPU.
//!
//! At each interval the GPU streams its counters into a buffer. They are decoded from there into a
//! counter data image, which is cleared and reused, so memory stays flat. What an H100 showed
//! shapes this file:
//!
//! - While the GPU works, the image also holds a part of the running sample, and clearing it would
//!   turn that sample into garbage. So it is cleared when it is full, where decoding stops cleanly.
//! - The samples that are waiting at that moment lose their timestamps, and the idle ones among
//!   them may vanish. So an image that is nearly full is topped up in small steps, until it
//!   is full or the GPU pauses.
//! - After an overflow of the hardware's buffer, no more samples come. So sampling starts anew.
//! - The first sample claims to start long before it does, and its rates are wrong. So the
//!   program is held until that sample is over, and it is left out.
//! - Stopping does not complete the running sample. So the program's exit waits for it.

use std::time::Duration;

use super::defaults::defaults;
use super::evaluators::Evaluators;
use crate::cupti::Error;
use crate::cupti::pm_sampling::*;
use crate::cupti_host::{self, Host, MetricNames, Profiler, call};
use crate::process::{TICK, now};
use crate::recording::watch::{Counter, GpuRequest, Samples};
use crate::units::Nanos;

/// The hardware's buffer, which is in the host's memory. A long interval needs as much as a short
/// one, since a busy GPU's counters spill into it all the time.
const BUFFER_BYTES: usize = 512 << 20;

/// The start and the exit each wait for one interval, and a second's never ended on an H100.
const LONGEST_INTERVAL: Nanos = Nanos(100_000_000);

/// The time that an image should hold, and the step in which it is topped up.
const IMAGE_SPAN: Nanos = Nanos(400_000_000);
const STEP: Duration = Duration::from_micros(500);

pub struct Sampler {
    object: usize,
    evaluators: Evaluators,
    pub counters: Vec<Counter>,
    names: MetricNames,
    /// CUPTI keeps a pointer to it.
    config: Vec<u8>,
    image: Vec<u8>,
    interval: Nanos,
    /// How many samples the image has room for, and how many of those in it have been fetched.
    capacity: usize,
    fetched: usize,
    /// The end of the latest sample that was fetched.
    reached: Option<Nanos>,
}

pub struct Batch {
    pub samples: Samples,
    /// The hardware's buffer overflowed.
    pub overflowed: bool,
    /// More samples are waiting.
    pub more: bool,
}

/// The state of the image after a decoding.
struct Decoded {
    completed: usize,
    /// It also holds a part of the next sample.
    torn: bool,
    full: bool,
    overflowed: bool,
}

impl Sampler {
    pub fn start(device: u32, request: &GpuRequest) -> Result<Sampler, Error> {
        let chip = cupti_host::chip_name(device)?;
        let mut availability = availability(device)?;
        // CUPTI 13.0 takes the counters of PCIe and NVLink only without it.
        let limited = Host::new(Profiler::PmSampling, &chip, &availability)?;
        if !request.counters.iter().all(|name| limited.accepts(name)) {
            availability.clear();
        }
        let new_host = || Host::new(Profiler::PmSampling, &chip, &availability);
        let host = new_host()?;
        let names = match request.counters.is_empty() {
            true => defaults(&host),
            false => request.counters.clone(),
        };
        let config = host.config_image(&names)?;
        let counter = |name: &String| {
            let (unit, name) = (host.properties(name)?.unit, name.clone());
            Ok(Counter { name, unit })
        };
        let counters = names.iter().map(counter).collect::<Result<_, _>>()?;
        let interval = request.interval.clamp(Nanos(1), LONGEST_INTERVAL);
        let evaluators = Evaluators::new(new_host, &names, interval)?;
        // SAFETY: the parameters hold no pointers.
        let enabled = unsafe { call!(cuptiPmSamplingEnable, deviceIndex: device as usize) }?;
        let mut sampler = Sampler {
            object: enabled.pPmSamplingObject,
            evaluators,
            counters,
            names: MetricNames::new(&names),
            config,
            image: Vec::new(),
            interval,
            capacity: (IMAGE_SPAN.0 / interval.0).clamp(32, 4096) as usize,
            fetched: 0,
            reached: None,
        };
        sampler.configure(&chip)?;
        sampler.catch_up(Nanos(0), drop)?;
        Ok(sampler)
    }

    fn configure(&mut self, chip: &str) -> Result<(), Error> {
        let interval_ns = self.interval.0;
        // These chips count the interval in cycles of a clock of roughly 1 GHz. Each sample has
        // its own timestamps, so only the spacing is approximate.
        let trigger = match chip.starts_with("TU") || chip == "GA100" {
            true => CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL,
            false => CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL,
        };
        let names = self.names.pointers();
        // SAFETY: the object is enabled, and the configuration and the names outlive it.
        unsafe {
            call!(
                cuptiPmSamplingSetConfig, pPmSamplingObject: self.object,
                configSize: self.config.len(), pConfig: self.config.as_ptr(),
                samplingInterval: interval_ns, triggerMode: trigger,
                hardwareBufferSize: BUFFER_BYTES,
            )?;
            let sized = call!(
                cuptiPmSamplingGetCounterDataSize, pPmSamplingObject: self.object,
                pMetricNames: names.as_ptr(), numMetrics: names.len(),
                maxSamples: self.capacity as u32,
            )?;
            self.image = vec![0; sized.counterDataSize];
            self.clear_image()?;
            call!(cuptiPmSamplingStart, pPmSamplingObject: self.object)?;
        }
        Ok(())
    }

    fn clear_image(&mut self) -> Result<(), Error> {
        // SAFETY: the object is enabled, and the image has that size.
        let cleared = unsafe {
            call!(
                cuptiPmSamplingCounterDataImageInitialize, pPmSamplingObject: self.object,
                counterDataSize: self.image.len(), pCounterData: self.image.as_mut_ptr(),
            )
        };
        cleared.map(drop)
    }

    /// Fetches samples until one ends after `instant`. It gives up, and returns false, when none
    /// has come for several intervals.
    pub fn catch_up(&mut self, instant: Nanos, mut take: impl FnMut(Batch)) -> Result<bool, Error> {
        let (patience, mut heard) = (Nanos(4 * self.interval.0 + 250_000_000), now());
        while self.reached.is_none_or(|reached| reached < instant) {
            let (asked, batch) = (now(), self.fetch()?);
            let silent = batch.samples.spans.is_empty();
            take(batch);
            if !silent {
                heard = now();
            } else if asked.since(heard) > patience {
                return Ok(false);
            } else {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(true)
    }

    /// The oldest samples that have not been fetched yet.
    pub fn fetch(&mut self) -> Result<Batch, Error> {
        let (mut decoded, begun, soon) = (self.decode()?, now(), Nanos::from(3 * TICK));
        let brink = self
            .capacity
            .saturating_sub((soon.0 / self.interval.0) as usize);
        while decoded.completed > brink
            && decoded.torn
            && !(decoded.full || decoded.overflowed)
            && now().since(begun) < soon
        {
            std::thread::sleep(STEP);
            decoded = self.decode()?;
        }
        let samples = self.read_image(decoded.completed)?;
        if decoded.full || !decoded.torn && 2 * self.fetched >= self.capacity {
            self.clear_image()?;
            self.fetched = 0;
        }
        Ok(Batch {
            samples,
            overflowed: decoded.overflowed,
            more: decoded.full && decoded.completed > 0 && !decoded.overflowed,
        })
    }

    fn decode(&mut self) -> Result<Decoded, Error> {
        let mut decoded = CUpti_PmSampling_DecodeData_Params {
            pPmSamplingObject: self.object,
            pCounterDataImage: self.image.as_mut_ptr(),
            counterDataImageSize: self.image.len(),
            ..Default::default()
        };
        // SAFETY: the object is enabled, and the image has that size.
        let overflowed = match unsafe { cuptiPmSamplingDecodeData(&mut decoded) } {
            Ok(()) => decoded.overflow != 0,
            Err(error) if error.status == Some(CUPTI_ERROR_OUT_OF_MEMORY) => true,
            Err(error) => return Err(error),
        };
        // SAFETY: the image has that size.
        let info = unsafe {
            call!(
                cuptiPmSamplingGetCounterDataInfo, pCounterDataImage: self.image.as_ptr(),
                counterDataImageSize: self.image.len(),
            )
        }?;
        Ok(Decoded {
            completed: info.numCompletedSamples,
            torn: info.numPopulatedSamples > info.numCompletedSamples,
            full: decoded.decodeStopReason
                == CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL,
            overflowed,
        })
    }

    /// The new ones among the image's first `completed` samples.
    fn read_image(&mut self, completed: usize) -> Result<Samples, Error> {
        let mut samples = Samples::default();
        for index in self.fetched..completed {
            // SAFETY: the object is enabled, and the image has that size and that sample.
            let sample = unsafe {
                call!(
                    cuptiPmSamplingCounterDataGetSampleInfo, pPmSamplingObject: self.object,
                    pCounterDataImage: self.image.as_ptr(),
                    counterDataImageSize: self.image.len(), sampleIndex: index,
                )
            }?;
            let (start, end) = (Nanos(sample.startTimestamp), Nanos(sample.endTimestamp));
            if self.reached.is_some() {
                samples.spans.push((start, end));
            }
            self.reached = self.reached.max(Some(end));
        }
        let kept = completed - samples.spans.len()..completed;
        samples.values = self.evaluators.evaluate(&self.image, kept)?;
        self.fetched = completed;
        Ok(samples)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and is not used again.
        unsafe {
            let _ = call!(cuptiPmSamplingStop, pPmSamplingObject: self.object);
            let _ = call!(cuptiPmSamplingDisable, pPmSamplingObject: self.object);
        }
    }
}
