//! Whether the time daemon keeps the clock in step. A wrong clock breaks AWS's request signing,
//! certificates and every deadline.

use std::{io, time::Duration};

use nix::{errno::Errno, libc};

use super::Process;
use crate::{
    observation::{Observation, Sign},
    probe::Probe,
    reason::CLOCK_UNSYNCED,
    root::Root,
};

/// The kernel's bound on the clock's error grows until a daemon resets it, and stops at this.
const UNSYNCED: Duration = Duration::from_secs(16);

pub(crate) struct Clock(Process);

impl Clock {
    pub(crate) fn new(root: &Root) -> Self {
        Self(Process::new(root, &["chronyd", "ntpd", "systemd-timesyn"]).outside_pods())
    }
}

impl Probe for Clock {
    async fn look(&mut self) -> Observation {
        if !self.0.was_ever_seen() && self.0.find().is_none() {
            return Observation::absent();
        }
        judge(max_error())
    }
}

fn judge(max_error: io::Result<Duration>) -> Observation {
    match max_error {
        Ok(error) if error < UNSYNCED => Observation::default(),
        Ok(_) => {
            let message = "the clock is not synchronized; check the time daemon and its sources";
            Observation {
                standing: vec![Sign::new(CLOCK_UNSYNCED, "", message)],
                ..Observation::default()
            }
        }
        Err(error) => Observation::cannot_probe(format!(
            "cannot read the clock's state with adjtimex: {error}"
        )),
    }
}

#[allow(unsafe_code)]
fn max_error() -> io::Result<Duration> {
    // SAFETY: the struct is all integers. With `modes` at zero the call only reads the state.
    let (result, state) = unsafe {
        let mut state: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut state), state)
    };
    Errno::result(result)?;
    Ok(Duration::from_micros(state.maxerror.unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::reasons;

    #[test]
    fn only_an_error_bound_at_its_ceiling_is_a_fault() {
        assert!(judge(Ok(Duration::from_millis(900))).standing.is_empty());
        assert_eq!(reasons(&judge(Ok(UNSYNCED)).standing), ["ClockNotSynchronized"]);
        let refused = judge(Err(io::ErrorKind::PermissionDenied.into()));
        assert!(refused.standing.is_empty() && !refused.blind.is_empty());
    }
}
