//! Memory pressure: little left, or much time lost to reclaiming it.

use crate::{
    config::Config,
    observation::{Observation, Sign},
    reason::{MEMORY_LOW, MEMORY_STALLS},
    root::{Root, text},
};

pub(crate) fn memory(config: &Config, root: Root) -> impl FnMut() -> Observation + use<> {
    let (min_available, max_stalled) =
        (config.min_memory_available_percent.0, config.max_memory_stall_percent.0);
    move || {
        let Some(available) =
            text(root.path("/proc/meminfo")).and_then(|meminfo| available_percent(&meminfo))
        else {
            return Observation::cannot_probe("cannot read /proc/meminfo");
        };
        let mut seen = Observation::default();
        if available < min_available {
            seen.standing.push(Sign::new(
                MEMORY_LOW,
                "",
                format!("only {available:.1}% of memory is available"),
            ));
        }
        // Many kernels are booted without pressure accounting.
        let stalled = text(root.path("/proc/pressure/memory"))
            .and_then(|pressure| stalled_percent(&pressure));
        if let Some(stalled) = stalled.filter(|stalled| *stalled > max_stalled) {
            let message =
                format!("all work waited for memory for {stalled:.0}% of the last minute");
            seen.standing.push(Sign::new(MEMORY_STALLS, "", message));
        }
        seen
    }
}

fn available_percent(meminfo: &str) -> Option<f64> {
    let field = |name| {
        meminfo
            .lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    Some(100.0 * field("MemAvailable:")? / field("MemTotal:")?)
}

fn stalled_percent(pressure: &str) -> Option<f64> {
    let full = pressure.lines().find_map(|line| line.strip_prefix("full "))?;
    full.split(' ').find_map(|field| field.strip_prefix("avg60="))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{observation::reasons, tests::Rig};

    #[test]
    fn little_memory_and_long_stalls_are_signs_and_a_kernel_without_pressure_figures_is_fine() {
        let rig = Rig::new();
        let mut look = memory(&Config::default(), rig.root());
        rig.machine
            .write("proc/meminfo", "MemTotal:  1000 kB\nMemFree: 1 kB\nMemAvailable:   400 kB\n")
            .unwrap();
        assert!(look().standing.is_empty() && look().blind.is_empty());
        rig.machine.write("proc/meminfo", "MemTotal:  1000 kB\nMemAvailable:   5 kB\n").unwrap();
        rig.machine
            .write(
                "proc/pressure/memory",
                "some avg10=90.00 avg60=90.00\nfull avg10=50.00 avg60=1.00\n",
            )
            .unwrap();
        assert_eq!(reasons(&look().standing), ["MemoryLow"]);
        rig.machine
            .write(
                "proc/pressure/memory",
                "some avg10=90.00 avg60=90.00\nfull avg10=50.00 avg60=45.10\n",
            )
            .unwrap();
        assert_eq!(reasons(&look().standing), ["MemoryLow", "MemoryStalls"]);
    }
}
