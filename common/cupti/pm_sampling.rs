//! CUPTI's PM sampling API.

use std::ffi::c_char;

use super::host::{self, call};
use crate::common::cupti::{self, Error, bindings};

bindings! {
    library CUPTI, headers ["cupti_pmsampling.h"];
    constants {
        CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL: u32 = 0;
        CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL: u32 = 1;
        CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL: u32 = 1;
        CUPTI_ERROR_OUT_OF_MEMORY: u32 = 8;
    }
    params {
        CUpti_PmSampling_Enable_Params { deviceIndex: usize, pPmSamplingObject: usize }
            => cuptiPmSamplingEnable
        CUpti_PmSampling_Disable_Params { pPmSamplingObject: usize } => cuptiPmSamplingDisable
        CUpti_PmSampling_Start_Params { pPmSamplingObject: usize } => cuptiPmSamplingStart
        CUpti_PmSampling_Stop_Params { pPmSamplingObject: usize } => cuptiPmSamplingStop
        CUpti_PmSampling_GetCounterAvailability_Params {
            deviceIndex: usize, counterAvailabilityImageSize: usize,
            pCounterAvailabilityImage: *mut u8,
        } => cuptiPmSamplingGetCounterAvailability
        CUpti_PmSampling_SetConfig_Params {
            pPmSamplingObject: usize, configSize: usize, pConfig: *const u8,
            hardwareBufferSize: usize, samplingInterval: u64, triggerMode: u32,
        } => cuptiPmSamplingSetConfig
        CUpti_PmSampling_GetCounterDataSize_Params {
            pPmSamplingObject: usize, pMetricNames: *const *const c_char, numMetrics: usize,
            maxSamples: u32, counterDataSize: usize,
        } => cuptiPmSamplingGetCounterDataSize
        CUpti_PmSampling_CounterDataImage_Initialize_Params {
            pPmSamplingObject: usize, counterDataSize: usize, pCounterData: *mut u8,
        } => cuptiPmSamplingCounterDataImageInitialize
        CUpti_PmSampling_DecodeData_Params {
            pPmSamplingObject: usize, pCounterDataImage: *mut u8, counterDataImageSize: usize,
            decodeStopReason: u32, overflow: u8,
        } => cuptiPmSamplingDecodeData
        CUpti_PmSampling_GetCounterDataInfo_Params {
            pCounterDataImage: *const u8, counterDataImageSize: usize, numTotalSamples: usize,
            numPopulatedSamples: usize, numCompletedSamples: usize,
        } => cuptiPmSamplingGetCounterDataInfo
        CUpti_PmSampling_CounterData_GetSampleInfo_Params {
            pPmSamplingObject: usize, pCounterDataImage: *const u8, counterDataImageSize: usize,
            sampleIndex: usize, startTimestamp: u64, endTimestamp: u64,
        } => cuptiPmSamplingCounterDataGetSampleInfo
    }
}

/// Which counters a GPU can sample. It fails while another program holds them.
pub fn availability(device: u32) -> Result<Vec<u8>, Error> {
    host::sized_then_filled(|size, image| {
        // SAFETY: the image is null or has that size.
        let out = unsafe {
            call!(
                cuptiPmSamplingGetCounterAvailability, deviceIndex: device as usize,
                counterAvailabilityImageSize: size, pCounterAvailabilityImage: image,
            )
        };
        Ok(out?.counterAvailabilityImageSize)
    })
}
