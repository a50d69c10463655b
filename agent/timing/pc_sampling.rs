//! CUPTI's PC sampler on one context, in its continuous mode.

use std::collections::VecDeque;
use std::ffi::c_char;
use std::sync::Mutex;
use std::time::Duration;

use crate::cupti::{self, Error, bindings};
use crate::cupti_host::call;
use crate::driver::Handle;
use crate::process::lock;

bindings! {
    library CUPTI, headers ["cupti.h", "cupti_pcsampling.h"];
    constants {
        CUPTI_ERROR_OUT_OF_MEMORY: u32 = 8;
        CUPTI_STALL_REASON_STRING_SIZE: usize = 128;
        CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS: usize = 1;
        CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD: u32 = 1;
        CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON: u32 = 2;
        CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE: u32 = 4;
        CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE: u32 = 5;
        CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL: u32 = 6;
        CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER: u32 = 8;
        CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_WORKER_THREAD_PERIODIC_SLEEP_SPAN: u32 = 9;
    }
    structs {
        CUpti_PCSamplingStallReason { pcSamplingStallReasonIndex: u32, samples: u32 }
        CUpti_PCSamplingPCData {
            size: usize,
            cubinCrc: u64,
            pcOffset: u64,
            functionIndex: u32,
            pad: u32,
            functionName: *const c_char,
            stallReasonCount: usize,
            stallReason: *mut CUpti_PCSamplingStallReason,
            correlationId: u32,
        }
        CUpti_PCSamplingData {
            size: usize,
            collectNumPcs: usize,
            totalSamples: u64,
            droppedSamples: u64,
            totalNumPcs: usize,
            remainingNumPcs: usize,
            rangeId: u64,
            pPcData: *mut CUpti_PCSamplingPCData,
            nonUsrKernelsTotalSamples: u64,
            hardwareBufferFull: u8,
        }
        CUpti_PCSamplingConfigurationInfo {
            attributeType: u32, attributeStatus: u32, attributeData: [usize; 3],
        }
    }
    params {
        CUpti_PCSamplingEnableParams { ctx: Handle } => cuptiPCSamplingEnable
        CUpti_PCSamplingDisableParams { ctx: Handle } => cuptiPCSamplingDisable
        CUpti_PCSamplingStartParams { ctx: Handle } => cuptiPCSamplingStart
        CUpti_PCSamplingStopParams { ctx: Handle } => cuptiPCSamplingStop
        CUpti_PCSamplingGetDataParams { ctx: Handle, pcSamplingData: *mut CUpti_PCSamplingData }
            => cuptiPCSamplingGetData
        CUpti_PCSamplingGetNumStallReasonsParams { ctx: Handle, numStallReasons: *mut usize }
            => cuptiPCSamplingGetNumStallReasons
        CUpti_PCSamplingGetStallReasonsParams {
            ctx: Handle,
            numStallReasons: usize,
            stallReasonIndex: *mut u32,
            stallReasons: *mut *mut c_char,
        } => cuptiPCSamplingGetStallReasons
        CUpti_PCSamplingConfigurationInfoParams {
            ctx: Handle,
            numAttributes: usize,
            pPCSamplingConfigurationInfo: *mut CUpti_PCSamplingConfigurationInfo,
        } => cuptiPCSamplingSetConfigurationAttribute
    }
}

const REASON_PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";
/// PCs that fit the buffer in which CUPTI leaves its last records. It discards the rest.
const LAST_PCS: usize = 1 << 17;
const DRAINED_PCS: usize = 1 << 17;
const MOST_FETCHES: usize = 16;
const MOST_RETIRED: usize = 8;
const HARDWARE_BUFFER_BYTES: usize = 256 << 20;

/// The settings that can change while the sampler is stopped.
#[derive(Clone, Copy, PartialEq)]
pub struct Rates {
    /// The period is 2 to this power, in cycles.
    pub exponent: u32,
    /// How often CUPTI's threads look for samples to decode.
    pub decoder_sleep: Duration,
}

impl Rates {
    fn attributes(self) -> [(u32, usize, usize); 2] {
        let period = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD;
        let sleep = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_WORKER_THREAD_PERIODIC_SLEEP_SPAN;
        [
            (period, self.exponent as usize, 0),
            (sleep, self.decoder_sleep.as_millis() as usize, 0),
        ]
    }
}

/// What came of the samples that were handed over.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// All that CUPTI decoded, including those in its own kernels.
    pub decoded: u64,
    /// Dropped one by one, because the hardware could not write them fast enough.
    pub dropped: u64,
    /// An unknown number is gone.
    pub overflowed: bool,
}

/// The samples of one PC, by stall reason.
pub struct PcRecord<'a> {
    pub cubin_crc: u64,
    pub function_index: u32,
    /// CUPTI's string, which lives as long as the record.
    pub symbol: *const c_char,
    pub offset: u32,
    pub reasons: &'a [CUpti_PCSamplingStallReason],
}

pub type Visit<'a> = &'a mut dyn FnMut(PcRecord);

pub struct PcSampler {
    context: Handle,
    rates: Rates,
    /// The index and name of each reason. The subsets `_not_issued` are not collected.
    pub reasons: Vec<(u32, String)>,
    last: Buffer,
    drained: Buffer,
}

// SAFETY: its pointers lead into buffers that it owns, and CUPTI may be called from any thread.
unsafe impl Send for PcSampler {}

impl PcSampler {
    /// Enables the sampler. It waits for [`Self::start`].
    pub fn enable(context: Handle, rates: Rates) -> Result<Self, Error> {
        // SAFETY: the parameters are valid for the call.
        unsafe { call!(cuptiPCSamplingEnable, ctx: context) }?;
        let mut sampler = PcSampler {
            context,
            rates,
            reasons: Vec::new(),
            last: Buffer::new(0, 0),
            drained: Buffer::new(0, 0),
        };
        match sampler.configure() {
            Ok(()) => Ok(sampler),
            Err(error) => {
                let _ = sampler.release(&mut Tally::default(), &mut |_| {});
                Err(error)
            }
        }
    }

    fn configure(&mut self) -> Result<(), Error> {
        self.reasons = list_reasons(self.context)?;
        self.last = Buffer::new(LAST_PCS, self.reasons.len());
        self.drained = Buffer::new(DRAINED_PCS, self.reasons.len());
        self.reasons.retain_mut(|(_, name)| {
            let short = name.strip_prefix(REASON_PREFIX).map(str::to_owned);
            *name = short.unwrap_or_default();
            !name.is_empty() && !name.ends_with("_not_issued")
        });
        let indices: Vec<u32> = self.reasons.iter().map(|reason| reason.0).collect();
        let [period, decoder_sleep] = self.rates.attributes();
        self.set(&[
            period,
            (
                CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON,
                indices.len(),
                indices.as_ptr() as usize,
            ),
            (
                CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE,
                CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS,
                0,
            ),
            (
                CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL,
                1,
                0,
            ),
            decoder_sleep,
            (
                CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE,
                HARDWARE_BUFFER_BYTES,
                0,
            ),
            (
                CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER,
                self.last.data() as usize,
                0,
            ),
        ])
    }

    fn set(&self, attributes: &[(u32, usize, usize)]) -> Result<(), Error> {
        let info =
            |&(kind, first, second): &(u32, usize, usize)| CUpti_PCSamplingConfigurationInfo {
                attributeType: kind,
                attributeStatus: 0,
                attributeData: [first, second, 0],
            };
        let mut all: Vec<_> = attributes.iter().map(info).collect();
        // SAFETY: each attribute has the value that its type needs, and the buffer outlives the sampling.
        unsafe {
            call!(
                cuptiPCSamplingSetConfigurationAttribute, ctx: self.context,
                numAttributes: all.len(), pPCSamplingConfigurationInfo: all.as_mut_ptr(),
            )
        }
        .map(drop)
    }

    /// The sampler must be stopped and drained.
    pub fn start(&mut self, rates: Rates) -> Result<(), Error> {
        if std::mem::replace(&mut self.rates, rates) != rates {
            self.set(&rates.attributes())?;
        }
        // SAFETY: the parameters are valid for the call.
        unsafe { call!(cuptiPCSamplingStart, ctx: self.context) }.map(drop)
    }

    /// Stops, and hands over all that is left.
    pub fn stop(&mut self, tally: &mut Tally, visit: Visit) -> Result<(), Error> {
        // SAFETY: the parameters are valid for the call.
        unsafe { call!(cuptiPCSamplingStop, ctx: self.context) }?;
        self.fetch(usize::MAX, tally, visit)
    }

    /// Hands over what CUPTI has decoded so far. It does not chase a busy GPU's later samples.
    pub fn drain(&mut self, tally: &mut Tally, visit: Visit) -> Result<(), Error> {
        self.fetch(MOST_FETCHES, tally, visit)
    }

    fn fetch(&mut self, times: usize, tally: &mut Tally, visit: Visit) -> Result<(), Error> {
        for _ in 0..times {
            // SAFETY: the buffer has room for the PCs and reasons that it announces.
            let outcome = unsafe {
                call!(
                    cuptiPCSamplingGetData, ctx: self.context,
                    pcSamplingData: self.drained.data(),
                )
            };
            let (pcs, _) = self.drained.empty_into(tally, visit);
            if !check(outcome, tally)? || pcs == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Disables the sampler, and hands over all the rest.
    pub fn disable(mut self, tally: &mut Tally, visit: Visit) -> Result<(), Error> {
        let drained = self.drain(tally, visit);
        self.release(tally, visit).and(drained)
    }

    fn release(mut self, tally: &mut Tally, visit: Visit) -> Result<(), Error> {
        // SAFETY: the parameters are valid for the call.
        let outcome = unsafe { call!(cuptiPCSamplingDisable, ctx: self.context) };
        let (pcs, remaining) = self.last.empty_into(tally, visit);
        tally.overflowed |= pcs == LAST_PCS && remaining > 0;
        retire(self);
        check(outcome, tally).map(drop)
    }
}

/// Keeps a disabled sampler's buffers, since a program that goes on after they are freed can
/// crash with a damaged heap. Only those of long before are freed.
fn retire(sampler: PcSampler) {
    static RETIRED: Mutex<VecDeque<PcSampler>> = Mutex::new(VecDeque::new());
    let mut retired = lock(&RETIRED);
    retired.push_front(sampler);
    retired.truncate(MOST_RETIRED);
}

/// Notes an overflow, which is no failure. Returns whether there was none.
fn check<T>(outcome: Result<T, Error>, tally: &mut Tally) -> Result<bool, Error> {
    match outcome {
        Err(error) if error.status == Some(CUPTI_ERROR_OUT_OF_MEMORY) => {
            tally.overflowed = true;
            Ok(false)
        }
        other => other.map(|_| true),
    }
}

fn list_reasons(context: Handle) -> Result<Vec<(u32, String)>, Error> {
    let mut count = 0;
    // SAFETY: the pointer is valid for the call.
    unsafe { call!(cuptiPCSamplingGetNumStallReasons, ctx: context, numStallReasons: &mut count) }?;
    let mut indices = vec![0; count];
    let mut buffers = vec![[0; CUPTI_STALL_REASON_STRING_SIZE + 1]; count];
    let mut names: Vec<_> = buffers.iter_mut().map(|name| name.as_mut_ptr()).collect();
    // SAFETY: there are `count` indices and names, and the last byte of a name is never written.
    unsafe {
        call!(
            cuptiPCSamplingGetStallReasons, ctx: context, numStallReasons: count,
            stallReasonIndex: indices.as_mut_ptr(), stallReasons: names.as_mut_ptr(),
        )?;
        let names = names.iter().map(|&name| cupti::text(name).into_owned());
        Ok(indices.into_iter().zip(names).collect())
    }
}

/// Room for the records of some PCs. It stays at one address, since CUPTI keeps a pointer to it.
struct Buffer {
    data: Box<std::cell::UnsafeCell<CUpti_PCSamplingData>>,
    pcs: Vec<CUpti_PCSamplingPCData>,
    /// Zeroed numbers, so that the pages that are never written take no memory.
    _reasons: Vec<u64>,
}

impl Buffer {
    fn new(pc_count: usize, reason_count: usize) -> Self {
        let mut reasons = vec![0_u64; pc_count * reason_count];
        let first = reasons.as_mut_ptr().cast::<CUpti_PCSamplingStallReason>();
        let pc = |index| CUpti_PCSamplingPCData {
            size: size_of::<CUpti_PCSamplingPCData>(),
            stallReason: first.wrapping_add(index * reason_count),
            ..Default::default()
        };
        let mut pcs: Vec<_> = (0..pc_count).map(pc).collect();
        let data = CUpti_PCSamplingData {
            size: size_of::<CUpti_PCSamplingData>(),
            collectNumPcs: pc_count,
            pPcData: pcs.as_mut_ptr(),
            ..Default::default()
        };
        Buffer {
            data: Box::new(data.into()),
            pcs,
            _reasons: reasons,
        }
    }

    fn data(&self) -> *mut CUpti_PCSamplingData {
        self.data.get()
    }

    /// Returns how many PCs it held, and how many more CUPTI had.
    fn empty_into(&mut self, tally: &mut Tally, visit: Visit) -> (usize, usize) {
        let data = self.data.get_mut();
        tally.decoded += std::mem::take(&mut data.totalSamples);
        tally.dropped += std::mem::take(&mut data.droppedSamples);
        tally.overflowed |= std::mem::take(&mut data.hardwareBufferFull) != 0;
        let count = std::mem::take(&mut data.totalNumPcs);
        for pc in self.pcs.iter().take(count) {
            // SAFETY: CUPTI has filled that many of the PC's reasons.
            let reasons =
                unsafe { std::slice::from_raw_parts(pc.stallReason, pc.stallReasonCount) };
            visit(PcRecord {
                cubin_crc: pc.cubinCrc,
                function_index: pc.functionIndex,
                symbol: pc.functionName,
                offset: pc.pcOffset as u32,
                reasons,
            });
        }
        (count, data.remainingNumPcs)
    }
}
