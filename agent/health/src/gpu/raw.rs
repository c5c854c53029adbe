//! The three NVML queries that nvml-wrapper loads but does not wrap.

#![allow(unsafe_code)]

use nvml_wrapper::{
    Device,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{
    NVML_GPU_FABRIC_STATE_COMPLETED, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, nvmlEccSramErrorStatus_t,
    nvmlGpuFabricInfo_v2_t,
};

use super::sample::{Fabric, Remapping};

/// NVML tells the versions of a struct apart by this first field.
const fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

pub(super) fn remapped_rows(device: &Device) -> Result<Remapping, NvmlError> {
    let query = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is as live as `device`, and each pointer is to an integer of ours.
    nvml_try(unsafe {
        query(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok(Remapping { corrected, uncorrected, pending: pending != 0, failed: failed != 0 })
}

pub(super) fn sram_threshold_exceeded(device: &Device) -> Result<bool, NvmlError> {
    let query = nvml_sym(device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    // SAFETY: the struct is all integers, and NVML writes no more than its version says.
    unsafe {
        let mut status: nvmlEccSramErrorStatus_t = std::mem::zeroed();
        status.version = version::<nvmlEccSramErrorStatus_t>(1);
        nvml_try(query(device.handle(), &mut status))?;
        Ok(status.bThresholdExceeded != 0)
    }
}

pub(super) fn fabric(device: &Device) -> Result<Fabric, NvmlError> {
    let query = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    // SAFETY: as above. Version 2 is the oldest with a health mask, so the most drivers take it.
    let info = unsafe {
        let mut info: nvmlGpuFabricInfo_v2_t = std::mem::zeroed();
        info.version = version::<nvmlGpuFabricInfo_v2_t>(2);
        nvml_try(query(device.handle(), (&raw mut info).cast()))?;
        info
    };
    match u32::from(info.state) {
        NVML_GPU_FABRIC_STATE_NOT_SUPPORTED => Err(NvmlError::NotSupported),
        state => Ok(Fabric {
            completed: state == NVML_GPU_FABRIC_STATE_COMPLETED,
            status: info.status,
            health_mask: info.healthMask,
        }),
    }
}
