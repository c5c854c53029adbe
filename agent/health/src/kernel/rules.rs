//! What a line of the kernel log means. Pure.
//!
//! A pod can get words of its choosing into the log, as a process or file name. So each rule that
//! leads to a repair matches from the start of the line, and not where a name starts it.

use drover_protocol::report::Area;

use crate::{
    config::LogRule,
    gpu::xid,
    observation::Sign,
    pci,
    reason::{self, Reason},
};

/// How the line starts, what it goes on to hold, and what that means. The first match counts.
const RULES: [(&str, &str, Reason); 14] = [
    ("INFO: task docker:", " blocked for more than ", reason::DOCKER_HUNG),
    ("INFO: task ", " blocked for more than ", reason::TASK_HUNG),
    ("unregister_netdevice: waiting for ", " to become free", reason::UNREGISTER),
    ("BUG: ", "kernel NULL pointer dereference", reason::KERNEL_OOPS),
    ("Unable to handle kernel ", "NULL pointer dereference", reason::KERNEL_OOPS),
    ("", "divide error: 0000", reason::KERNEL_OOPS),
    ("watchdog: BUG: soft lockup", "", reason::SOFT_LOCKUP),
    ("", "Remounting filesystem read-only", reason::REMOUNTED),
    ("EXT4-fs error", "", reason::EXT4_ERROR),
    ("EXT4-fs warning", "", reason::EXT4_WARNING),
    ("Buffer I/O error", "", reason::IO_ERROR),
    ("XFS (", "Shutting down filesystem", reason::XFS_SHUTDOWN),
    ("", "CE memory read error", reason::MEMORY_READ),
    ("", "Killed process ", reason::OOM_KILLING),
];

pub(super) fn signs(line: &str, custom: &[LogRule]) -> impl Iterator<Item = Sign> {
    let custom = custom.iter().filter(|rule| rule.pattern.0.is_match(line)).map(move |rule| Sign {
        condition: rule.condition.as_ref().map(|name| name.0.clone()),
        ..Sign::custom(&rule.reason.0, Area::Kernel, rule.action, "", line)
    });
    built_in(line).into_iter().chain(custom)
}

/// The conditions that the built-in rules can set.
pub(super) fn conditions() -> impl Iterator<Item = &'static str> {
    let others = [reason::CPER_FATAL, reason::FREQUENT_UNREGISTER];
    RULES.into_iter().map(|rule| rule.2).chain(others).filter_map(|reason| reason.condition)
}

fn built_in(line: &str) -> Option<Sign> {
    if starts_with_process(line) {
        return None;
    }
    if let Some(rest) = line.strip_prefix("NVRM: ") {
        return nvidia(rest);
    }
    let by_rule = || {
        RULES
            .iter()
            .find(|(start, rest, _)| line.starts_with(start) && line.contains(rest))
            .map(|rule| rule.2)
    };
    let reason =
        nvswitch(line).or_else(|| neuron(line)).or_else(|| firmware(line)).or_else(by_rule)?;
    Some(Sign::new(reason, "", line))
}

/// Whether the line starts `NAME[PID]: `, as the report of a crash does.
fn starts_with_process(line: &str) -> bool {
    const MAX_NAME: usize = 15;
    let brackets = line.match_indices('[').take_while(|(at, _)| *at <= MAX_NAME);
    brackets
        .filter_map(|(at, _)| line[at + 1..].split_once("]: "))
        .any(|(pid, _)| pid.parse::<u32>().is_ok())
}

fn nvidia(line: &str) -> Option<Sign> {
    if let Some(rest) = line.strip_prefix("Xid (") {
        let (address, rest) = rest.split_once("): ")?;
        let code = rest.split([',', ' ']).next()?.parse().ok()?;
        // The line can hold a process's name, so the milder word wins.
        let fatal =
            rest.split([',', ' ']).any(|word| word == "Fatal") && !rest.contains("Nonfatal");
        return Some(xid::sign(&pci::address(address.trim_start_matches("PCI:"))?, code, fatal));
    }
    // Both wordings of a GPU that fell off the bus. The longer is one record of three lines.
    let rest =
        ["GPU at ", "GPU ", "The NVIDIA GPU "].iter().find_map(|start| line.strip_prefix(start))?;
    let address = pci::address(rest).filter(|_| rest.contains("fallen off the bus"))?;
    Some(xid::sign(&address, 79, true))
}

/// `nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, ...`
fn nvswitch(line: &str) -> Option<Reason> {
    let (device, rest) = line.split_once("SXid (")?;
    let number =
        device.strip_prefix("nvidia-nvswitch").and_then(|device| device.strip_suffix(": "));
    if !device.is_empty() && number.is_none_or(|number| number.parse::<u32>().is_err()) {
        return None;
    }
    match rest.split(", ").nth(1)? {
        "Fatal" => Some(reason::NVSWITCH_FATAL),
        "Non-fatal" => Some(reason::NVSWITCH_ERROR),
        _ => None,
    }
}

fn neuron(line: &str) -> Option<Reason> {
    let (before, error) = line.split_once("NEURON_HW_ERR=")?;
    if !before.is_empty() && !before.starts_with("neuron") {
        return None;
    }
    match error.split(|c: char| !c.is_ascii_uppercase() && c != '_').next()? {
        "HBM_UNCORRECTABLE_ERROR" => Some(reason::NEURON_MEMORY),
        "SRAM_UNCORRECTABLE_ERROR" | "NC_UNCORRECTABLE_ERROR" | "DMA_ERROR" => {
            Some(reason::NEURON_ERROR)
        }
        "HANG_ON_COLLECTIVES" => Some(reason::NEURON_COLLECTIVES),
        _ => None,
    }
}

/// `{1}[Hardware Error]: event severity: fatal`
fn firmware(line: &str) -> Option<Reason> {
    let line = line.trim_start_matches(|c: char| c.is_ascii_digit() || c == '{' || c == '}');
    match line.strip_prefix("[Hardware Error]: event severity: ")? {
        "corrected" => Some(reason::CPER_CORRECTED),
        "recoverable" => Some(reason::CPER_RECOVERABLE),
        "fatal" => Some(reason::CPER_FATAL),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::reason::Action::{self, Event, Ignore, Reboot, Replace, Report};

    #[test]
    fn lines_get_their_reason_and_action() {
        let cases: &[(&str, &str, Action)] = &[
            (
                "NVRM: Xid (PCI:0000:53:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
                "Xid79",
                Replace,
            ),
            ("NVRM: Xid (0000:03:00): 48, An uncorrectable double bit error", "Xid48", Reboot),
            ("NVRM: Xid (PCI:0000:53:00): 45, pid=7, name=python, Ch 00000010", "Xid45", Ignore),
            ("NVRM: Xid (PCI:0000:53:00): 31, pid=7, name=python, MMU Fault", "Xid31", Event),
            ("NVRM: Xid (PCI:0000:53:00): 9001, new", "Xid9001", Event),
            (
                "NVRM: Xid (PCI:0008:01:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08",
                "Xid149",
                Reboot,
            ),
            (
                "NVRM: Xid (PCI:0008:01:00): 145, name=a Fatal b, RLW_SRC_TRACK Nonfatal XC0 i0",
                "Xid145",
                Event,
            ),
            ("NVRM: GPU 0000:53:00.0: GPU has fallen off the bus.", "Xid79", Replace),
            (
                r"NVRM: The NVIDIA GPU 0000:53:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands.",
                "Xid79",
                Replace,
            ),
            (
                "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
                "NvSwitchFatalError",
                Reboot,
            ),
            (
                "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress",
                "NvSwitchError",
                Event,
            ),
            ("NEURON_HW_ERR=HBM_UNCORRECTABLE_ERROR nd-id=3", "NeuronMemoryError", Replace),
            ("neuron:report: NEURON_HW_ERR=DMA_ERROR", "NeuronHardwareError", Reboot),
            (
                "Memory cgroup out of memory: Killed process 12 (java) total-vm:9kB",
                "OOMKilling",
                Event,
            ),
            ("INFO: task kworker/0:1:33 blocked for more than 120 seconds.", "TaskHung", Event),
            ("INFO: task docker:20744 blocked for more than 120 seconds.", "DockerHung", Report),
            (
                "BUG: kernel NULL pointer dereference, address: 0000000000000008",
                "KernelOops",
                Event,
            ),
            ("EXT4-fs error (device nvme1n1): ext4_lookup:1855: inode #2", "Ext4Error", Event),
            ("EXT4-fs (nvme1n1): Remounting filesystem read-only", "FilesystemIsReadOnly", Report),
            (
                "XFS (nvme0n1p1): Log I/O Error (0x2) detected at xlog_ioend_work [xfs].  Shutting down filesystem.",
                "XfsHasShutdown",
                Report,
            ),
            ("{1}[Hardware Error]: event severity: fatal", "CperHardwareErrorFatal", Replace),
            (
                "{12}[Hardware Error]: event severity: corrected",
                "CperHardwareErrorCorrected",
                Event,
            ),
        ];
        for (line, reason, action) in cases {
            let sign = built_in(line).unwrap_or_else(|| panic!("{line}"));
            assert_eq!((sign.reason.as_str(), sign.action), (*reason, *action), "{line}");
        }
    }

    #[test]
    fn a_name_that_a_pod_chose_cannot_cause_a_repair() {
        for words in [
            "NVRM: Xid (PCI:0000:53:00): 79, x",
            "NVRM: GPU 0000:53:00.0: GPU has fallen off the bus",
            "SXid (PCI:0000:05:00.0): 20034, Fatal, x",
            "NEURON_HW_ERR=DMA_ERROR",
            "[Hardware Error]: event severity: fatal",
        ] {
            // A process's name holds 15 characters, a file's many more.
            for name in [
                "neuron",
                "nvidia-nvswitch",
                &words[..15],
                "NVRM: GPU 0:0:0",
                "NVRM: GPU 0:0:.",
                "SXid (, Fatal, ",
            ] {
                let line = format!(
                    "{name}[77]: segfault at 0 ip 00401000 sp 00007ffc error 6 in {words}[401000+1000]"
                );
                assert_eq!(built_in(&line), None, "{line}");
            }
            assert_eq!(
                built_in(&format!("audit: apparmor=\"DENIED\" name=\"/tmp/{words}\"")),
                None
            );
        }
    }

    #[test]
    fn fuzz_kernel_records() {
        let lines = [
            "NVRM: Xid (PCI:0008:01:00): 149, pid=7, name=a, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08",
            r"NVRM: The NVIDIA GPU 0000:53:00.0\x0aNVRM: fallen off the bus and is not responding to commands.",
            "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
            "NEURON_HW_ERR=HBM_UNCORRECTABLE_ERROR nd-id=3",
            "INFO: task docker:20744 blocked for more than 120 seconds.",
        ];
        drover_fuzz::fuzz(3000, &lines.map(|line| format!("3,812,5000123,-;{line}\n")), |bytes| {
            let mut found = Vec::new();
            let mut reader = crate::kernel::reader::Reader::new(bytes);
            reader.read(1000, |record| found.extend(built_in(&record.text))).unwrap();
            assert!(found.iter().all(|sign| !sign.message.contains(char::is_control)));
            !found.is_empty()
        });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn no_line_makes_a_message_with_control_characters_or_a_panic(line in "(NVRM: Xid \\(|NVRM: GPU |EXT4-fs error|SXid \\()(.|\\x1b|\\): |:){0,40}") {
            prop_assert!(built_in(&line).is_none_or(|sign| !sign.message.contains(char::is_control)));
        }
    }
}
