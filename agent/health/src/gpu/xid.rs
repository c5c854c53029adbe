//! What each of NVIDIA's Xid errors means for the node, after NVIDIA's Xid catalog.

use drover_protocol::report::Area;

use crate::{observation::Sign, reason::Action};

/// `fatal` is whether the log line says so, which decides for the NVLink 5 codes. Xids from NVML
/// and from the log give equal signs, so one error makes one finding and one event.
pub(crate) fn sign(address: &str, code: u64, fatal: bool) -> Sign {
    let (action, meaning) = match code {
        37
        | 38
        | 43..=45
        | 63
        | 66
        | 67
        | 92
        | 93
        | 106
        | 107
        | 121
        | 137
        | 141
        | 152
        | 153
        | 157
        | 160
        | 161 => (Action::Ignore, "which healthy GPUs report too"),
        8
        | 11
        | 13
        | 25
        | 31
        | 32
        | 39..=41
        | 60
        | 68..=72
        | 75..=77
        | 80
        | 82..=86
        | 88
        | 89
        | 96..=105
        | 126..=135
        | 139 => (Action::Event, "a fault of the application"),
        94 => (Action::Event, "a memory error that was contained to one application"),
        154 | 171 | 172 => (Action::Event, "a detail of another error"),
        144..=150 if fatal => (Action::Reboot, "a fatal NVLink error"),
        74 | 144..=150 => (Action::Event, "an NVLink error"),
        48 | 95 | 140 => (Action::Reboot, "an uncorrectable memory error"),
        119 | 120 => (Action::Reboot, "an error in the GPU's system processor"),
        46 | 62 | 109 | 110 | 136 | 143 | 151 | 155 | 156 | 158 => {
            (Action::Reboot, "an error that needs a reset")
        }
        54 => (Action::Replace, "a power cable is not connected"),
        64 => (Action::Replace, "bad memory could not be set aside"),
        79 => (Action::Replace, "the GPU has fallen off the bus"),
        142 => (Action::Replace, "a hardware error"),
        _ => (Action::Event, "a code that drover does not know"),
    };
    Sign::custom(
        &format!("Xid{code}"),
        Area::Gpu,
        action,
        address,
        format!("GPU at {address}: Xid {code}, {meaning}"),
    )
}
