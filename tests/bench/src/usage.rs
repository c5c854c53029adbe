//! What a process has used, as the kernel counts it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Of all its threads and of the children that have ended.
    pub cpu: Duration,
    pub resident_mb: f64,
    pub peak_mb: f64,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks = fields.skip(11).take(4).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let megabytes = |field: &str| {
            let value =
                status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
            anyhow::Ok(value.with_context(|| format!("no {field}"))?.parse::<f64>()? * 1024.0 / 1e6)
        };
        let cpu = Duration::from_millis(ticks * 10);
        Ok(Self { cpu, resident_mb: megabytes("VmRSS:")?, peak_mb: megabytes("VmHWM:")? })
    }

    /// The percentage of a core that it has used in the `period` since `earlier`.
    pub fn percent_since(self, earlier: Self, period: Duration) -> f64 {
        100.0 * self.cpu.saturating_sub(earlier.cpu).as_secs_f64() / period.as_secs_f64()
    }
}
