//! Reads one GPU through NVML. Any call here can block for good, so only the child runs it.

use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor},
    enums::device::SampleValue,
    error::NvmlError,
    structs::device::FieldId,
    sys_exports::field_id::{
        NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_MEMORY_TEMP,
        NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
        NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
        NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
    },
};
use nvml_wrapper_sys::bindings::NVML_NVLINK_MAX_LINKS;

use super::{
    raw,
    sample::{Errors, Gpu, Memory, NvLinks, QueryError},
};
use crate::pci;

pub(super) fn read(nvml: &Nvml, index: u32) -> Gpu {
    let mut errors = Gravest(None);
    let gpu =
        errors.vital(nvml.device_by_index(index)).map(|device| read_device(&device, &mut errors));
    Gpu { index, error: errors.0, ..gpu.unwrap_or_default() }
}

pub(super) fn address(device: &Device) -> Result<String, NvmlError> {
    pci::address(&device.pci_info()?.bus_id).ok_or(NvmlError::GetPciInfoFailed)
}

fn read_device(device: &Device, errors: &mut Gravest) -> Gpu {
    let utilization = errors.optional(device.utilization_rates());
    let memory = errors.optional(device.memory_info());
    Gpu {
        index: 0,
        error: None,
        name: errors.optional(device.name()),
        uuid: errors.optional(device.uuid()),
        pci_address: errors.vital(address(device)),
        minor: errors.optional(device.minor_number()),
        mig: errors.optional(mig(device)).flatten(),
        utilization_percent: utilization.as_ref().map(|rates| rates.gpu),
        memory_utilization_percent: utilization.map(|rates| rates.memory),
        memory: memory.map(|m| Memory {
            total_bytes: m.total,
            reserved_bytes: m.reserved,
            used_bytes: m.used,
            free_bytes: m.free,
        }),
        temperature_celsius: errors.optional(device.temperature(TemperatureSensor::Gpu)),
        memory_temperature_celsius: errors.optional(field(device, NVML_FI_DEV_MEMORY_TEMP)),
        power_milliwatts: errors.optional(device.power_usage()),
        power_limit_milliwatts: errors.optional(device.enforced_power_limit()),
        energy_millijoules: errors.optional(device.total_energy_consumption()),
        sm_clock_mhz: errors.optional(device.clock_info(Clock::SM)),
        memory_clock_mhz: errors.optional(device.clock_info(Clock::Memory)),
        clock_reasons: errors
            .optional(device.current_throttle_reasons())
            .map(|reasons| reasons.bits()),
        pcie_replays: errors.optional(device.pcie_replay_counter()),
        ecc_volatile: errors.vital(ecc(device, EccCounter::Volatile)),
        ecc_lifetime: errors.optional(ecc(device, EccCounter::Aggregate)),
        sram_threshold_exceeded: errors.optional(raw::sram_threshold_exceeded(device)),
        remapped_rows: errors.vital(raw::remapped_rows(device)),
        page_retirement_pending: errors.optional(device.are_pages_pending_retired()),
        recovery_action: errors.optional(field(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)),
        nvlink: nvlinks(device),
        fabric: errors.optional(raw::fabric(device)),
    }
}

fn ecc(device: &Device, counter: EccCounter) -> Result<Errors, NvmlError> {
    Ok(Errors {
        corrected: device.total_ecc_errors(MemoryError::Corrected, counter)?,
        uncorrected: device.total_ecc_errors(MemoryError::Uncorrected, counter)?,
    })
}

fn mig(device: &Device) -> Result<Option<Vec<String>>, NvmlError> {
    if device.mig_mode()?.current == 0 {
        return Ok(None);
    }
    // The count is of slots, some of them empty.
    let slots = 0..device.mig_device_count()?;
    Ok(Some(slots.filter_map(|slot| device.mig_device_by_index(slot).ok()?.name().ok()).collect()))
}

fn nvlinks(device: &Device) -> Option<NvLinks> {
    let states = (0..NVML_NVLINK_MAX_LINKS).map(|link| device.link_wrapper_for(link).is_active());
    let present =
        states.filter(|it| !matches!(it, Err(NvmlError::NotSupported | NvmlError::InvalidArg)));
    // A link that cannot be asked must not be counted as down.
    let states: Vec<_> = present.collect::<Result<_, _>>().ok()?;
    let counters = [
        NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
        NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
        NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
    ];
    (!states.is_empty()).then(|| NvLinks {
        links: states.len(),
        active: states.iter().filter(|active| **active).count(),
        errors: counters
            .into_iter()
            .filter_map(|id| field(device, id).ok())
            .reduce(u64::saturating_add),
    })
}

fn field(device: &Device, id: u32) -> Result<u64, NvmlError> {
    match device.field_values_for(&[FieldId(id)])?.pop().ok_or(NvmlError::NoData)??.value? {
        SampleValue::U32(value) => Ok(value.into()),
        SampleValue::U64(value) => Ok(value),
        SampleValue::I64(_) | SampleValue::F64(_) => Err(NvmlError::NoData),
    }
}

/// The gravest error of the queries so far.
struct Gravest(Option<QueryError>);

impl Gravest {
    /// For a query without which the GPU cannot be called healthy.
    fn vital<T>(&mut self, result: Result<T, NvmlError>) -> Option<T> {
        self.note(result.as_ref().err().and_then(classify));
        result.ok()
    }

    /// For a query whose failure matters only if it says that the GPU is broken.
    fn optional<T>(&mut self, result: Result<T, NvmlError>) -> Option<T> {
        self.note(
            result
                .as_ref()
                .err()
                .and_then(classify)
                .filter(|error| !matches!(error, QueryError::Other(_))),
        );
        result.ok()
    }

    fn note(&mut self, error: Option<QueryError>) {
        self.0 = self.0.take().max(error);
    }
}

fn classify(error: &NvmlError) -> Option<QueryError> {
    match error {
        NvmlError::NotSupported
        | NvmlError::FunctionNotFound
        | NvmlError::FailedToLoadSymbol(_) => None,
        NvmlError::GpuLost => Some(QueryError::Lost),
        NvmlError::ResetRequired => Some(QueryError::ResetRequired),
        NvmlError::InsufficientPower | NvmlError::IrqIssue | NvmlError::CorruptedInfoROM => {
            Some(QueryError::Hardware(error.to_string()))
        }
        _ => Some(QueryError::Other(error.to_string())),
    }
}
