//! From notices to what should be done to the node, and how far that has come.

use drover_drain::Policy;
use drover_interruption::WARNING_PERIOD;
use drover_protocol::{Notice, NoticeKind};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Entry, State};
use crate::config::{Config, OnRebalance};

/// A drain that is not done this long after its deadline is wound up, so that hooks and the
/// webhook do not wait for ever. Evictions go on.
const GIVE_UP: SignedDuration = SignedDuration::from_secs(10);

/// What a drain gets once a shutdown has begun. The unit's stop timeout must be longer.
pub(crate) const SHUTDOWN_PERIOD: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shutdown {
    pub since: Timestamp,
    /// Otherwise the machine may come back, with the pods that it had.
    pub powers_off: bool,
}

/// What the open notices ask for, taken together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intent {
    /// False to cordon only.
    pub evict: bool,
    pub deadline: Option<Timestamp>,
    /// The most pressing notice. Absent if that is a shutdown.
    pub notice: Option<Box<Notice>>,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Response {
    pub started: Timestamp,
    pub stage: Stage,
}

/// The stages of a response, in order. Each is safe to run again after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Cordoning,
    /// Cordoned, with no call to evict.
    Cordoned,
    PreDrain,
    Evicting,
    Detaching,
    PostDrain,
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Idle,
    /// Carry out this stage, then call [`State::complete`].
    Run(Stage, Intent),
    /// Nothing calls for the cordon any more. Lift it, then clear [`State::response`].
    Release,
}

impl State {
    /// Brings the response in line with the intent, and says what to do now.
    pub fn step(&mut self, config: &Config, now: Timestamp) -> Step {
        let Some(intent) = self.intent(config, now) else {
            return if self.response.is_some() { Step::Release } else { Step::Idle };
        };
        let fresh = Response { started: now, stage: Stage::Cordoning };
        let response = self.response.get_or_insert(fresh.clone());
        let late = |at: Timestamp| now.duration_since(at) > GIVE_UP;
        match response.stage {
            Stage::Cordoning if !intent.evict => {}
            _ if !intent.evict => response.stage = Stage::Cordoned,
            Stage::Cordoned => *response = fresh,
            stage
                if stage < Stage::PostDrain
                    && intent.deadline.is_some_and(late)
                    && late(response.started) =>
            {
                response.stage = Stage::PostDrain;
            }
            // An admission webhook can refuse the cordon while evictions still work.
            Stage::Cordoning
                if late(response.started)
                    && intent
                        .deadline
                        .is_some_and(|at| at.duration_since(now) < WARNING_PERIOD) =>
            {
                response.stage = Stage::PreDrain;
            }
            _ => {}
        }
        Step::Run(response.stage, intent)
    }

    pub fn complete(&mut self, stage: Stage, intent: &Intent) {
        let hook_waits = self.open().any(|entry| entry.notice.kind == NoticeKind::AsgTerminate);
        let Some(response) = self.response.as_mut().filter(|response| response.stage == stage)
        else {
            return;
        };
        response.stage = match stage {
            Stage::Cordoning if intent.evict => Stage::PreDrain,
            Stage::Cordoning | Stage::Cordoned => Stage::Cordoned,
            Stage::PreDrain => Stage::Evicting,
            Stage::Evicting if hook_waits => Stage::Detaching,
            Stage::Evicting | Stage::Detaching => Stage::PostDrain,
            Stage::PostDrain | Stage::Done => Stage::Done,
        };
    }

    pub(crate) fn intent(&self, config: &Config, now: Timestamp) -> Option<Intent> {
        let shutdown = self.shutting_down.map(|Shutdown { since, powers_off }| Intent {
            evict: true,
            deadline: since.checked_add(SHUTDOWN_PERIOD).ok().filter(|_| powers_off),
            notice: None,
            reason: "the machine's shutdown".to_owned(),
        });
        let all = self.open().filter_map(|entry| entry.intent(config, now)).chain(shutdown);
        all.min_by_key(|intent| (!intent.evict, intent.deadline.unwrap_or(Timestamp::MAX)))
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.response.as_ref().is_some_and(|response| response.stage == Stage::Done)
    }
}

impl Entry {
    fn intent(&self, config: &Config, now: Timestamp) -> Option<Intent> {
        let notice = &self.notice;
        let after = |period| self.seen.checked_add(period).ok();
        let (evict, deadline) = match notice.kind {
            kind if config.notices.ignore.contains(&kind) => return None,
            NoticeKind::AsgLaunch | NoticeKind::Unknown => return None,
            NoticeKind::Rebalance if config.notices.rebalance == OnRebalance::Ignore => {
                return None;
            }
            NoticeKind::Rebalance => (config.notices.rebalance == OnRebalance::Drain, None),
            NoticeKind::ScheduledMaintenance if now < self.maintenance_drain_starts(config)? => {
                return None;
            }
            NoticeKind::ScheduledMaintenance => (true, notice.deadline),
            NoticeKind::AsgTerminate => (true, after(config.lifecycle.timeout.0)),
            NoticeKind::StateChange => (true, after(SHUTDOWN_PERIOD)),
            NoticeKind::SpotInterruption | NoticeKind::CapacityReservationInterruption => {
                (true, notice.deadline.or(after(WARNING_PERIOD)))
            }
        };
        Some(Intent {
            evict: evict && !config.drain.cordon_only,
            deadline,
            notice: Some(Box::new(notice.clone())),
            reason: notice.to_string(),
        })
    }

    /// One event can hit many nodes. Each takes its own moment within the spread, but none later
    /// than the ordinary lead time.
    fn maintenance_drain_starts(&self, config: &Config) -> Option<Timestamp> {
        let deadline = self.notice.deadline?;
        let lead_time = config.lead_time(self.notice.code.as_deref());
        let before = |period| deadline.checked_sub(period).unwrap_or(Timestamp::MIN);
        let latest = before(lead_time.min(config.maintenance.lead_time.0));
        let id = self.notice.instance_id.as_str().bytes();
        let hash = id.fold(0u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x9e37_79b1));
        let offset = config.maintenance.spread.0.mul_f64(f64::from(hash) / f64::from(u32::MAX));
        Some(
            before(lead_time)
                .max(self.seen)
                .checked_add(offset)
                .map_or(latest, |at| at.min(latest)),
        )
    }
}

impl Intent {
    pub fn policy(&self, config: &Config, started: Timestamp) -> Policy {
        let kind = self.notice.as_ref().map(|notice| notice.kind);
        // With two minutes left, holding a pod back only delays its successor.
        let urgent = kind.is_some_and(|kind| kind.is_final() && kind != NoticeKind::AsgTerminate);
        Policy {
            deadline: self.deadline,
            // Budgets get at least the first half of the time.
            max_reserve: self.deadline.map(|deadline| deadline.duration_since(started) / 2),
            max_grace: config.drain.max_grace_period.map(|period| period.0),
            respect_do_not_disrupt: !urgent,
            respect_irreplaceable: self.notice.is_none() && self.deadline.is_none(),
            started: Some(started),
            ..Policy::default()
        }
    }
}
