//! Answers the agents' endpoint: who may enrol, and what becomes of their notices.

pub mod authority;
pub mod health;

use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::nodeclaim::{self, NodeClaimStatus};
use drover_api::{Duration, NodeClaim};
use drover_endpoint::{Applicant, Endpoint, Reason};
use drover_interruption::queue::{Outcome, Recipient};
use drover_protocol::{Disposition, InstanceId, Notice, NoticeKind};
use kube::Resource;

use crate::context::Coordinator;
use crate::events::EventInfo;

/// More than an instance can rightly have. An agent cannot make its claim grow past it.
const NOTICES_PER_CLAIM: usize = 16;
const TEXT_LIMIT: usize = 256;
/// Covers a clock that is behind EC2's. A real stop this soon is found in the list of instances.
const JUST_JOINED: Duration = Duration::from_secs(60);

pub struct Agents(pub Arc<Coordinator>);

impl Agents {
    fn claim_of(&self, instance: &InstanceId) -> Result<Option<Arc<NodeClaim>>, Reason> {
        let state = self.0.cache.read();
        if !state.claims.is_current() {
            return Err("the coordinator is still listing its claims".to_owned());
        }
        Ok(state.claim_of(instance.as_str()).cloned())
    }
}

impl drover_endpoint::Coordinator for Agents {
    async fn admit(&self, Applicant { instance_id, caller }: &Applicant) -> Result<(), Reason> {
        self.claim_of(instance_id)?.ok_or_else(|| {
            format!("no NodeClaim of this cluster has the instance {instance_id}")
        })?;
        let Some(caller) = caller else {
            return Ok(());
        };
        let identity =
            self.0.cloud.identify(instance_id.as_str()).await.map_err(|error| error.to_string())?;
        let identity = identity.ok_or_else(|| format!("EC2 does not list {instance_id} yet"))?;
        if !identity.managed
            || identity.account != caller.account
            || !identity.roles.contains(&caller.role)
        {
            return Err(format!(
                "role {} of account {} is not the one that {instance_id} runs with",
                caller.role, caller.account
            ));
        }
        Ok(())
    }

    async fn manages(&self, instance: &InstanceId) -> Result<bool, Reason> {
        Ok(self.claim_of(instance)?.is_some())
    }

    async fn verify(&self, notice: &Notice) -> Result<bool, Reason> {
        let known = self
            .0
            .cloud
            .notices(notice.instance_id.as_str())
            .await
            .map_err(|error| error.to_string())?;
        let is_going = known.going;
        Ok(match notice.kind {
            NoticeKind::ScheduledMaintenance if notice.withdrawn => known.scheduled.is_empty(),
            _ if notice.withdrawn => false,
            NoticeKind::ScheduledMaintenance => {
                known.scheduled.iter().any(|event| event.not_before == notice.deadline)
            }
            NoticeKind::SpotInterruption => known.spot_interruption || is_going,
            kind => kind.is_final() && is_going,
        })
    }

    async fn record(&self, notice: &Notice) -> Result<(), Reason> {
        let (Some(claim), Some(stored)) = (self.claim_of(&notice.instance_id)?, to_stored(notice))
        else {
            return Ok(());
        };
        if is_own_doing(notice, claim.state()) {
            return Ok(());
        }
        let merge =
            |status: &mut NodeClaimStatus| merge(&mut status.notices, &stored, notice.withdrawn);
        if let Some(claim) =
            self.0.update_status(claim.name(), merge).await.map_err(|error| format!("{error:#}"))?
        {
            self.0.events.publish_and_log(
                claim.object_ref(&()),
                EventInfo::warning("Notice", notice.to_string()),
            );
        }
        Ok(())
    }
}

/// EC2 also announces what drover itself asked for: a termination, or the stop of an instance that
/// went into a warm pool and has since been given to this claim.
fn is_own_doing(notice: &Notice, claim: &NodeClaimStatus) -> bool {
    let is_stop = notice.kind == NoticeKind::StateChange
        && matches!(notice.code.as_deref(), Some("stopping" | "stopped"));
    let joined = claim.conditions.true_since(nodeclaim::REGISTERED);
    let is_from_before = joined.is_none_or(|joined| {
        notice.issued.is_some_and(|issued| issued < JUST_JOINED.after(joined))
    });
    claim.phase == nodeclaim::Phase::Terminating || (is_stop && is_from_before)
}

pub(crate) fn stored_kind(kind: NoticeKind) -> Option<nodeclaim::NoticeKind> {
    Some(match kind {
        NoticeKind::SpotInterruption => nodeclaim::NoticeKind::SpotInterruption,
        NoticeKind::Rebalance => nodeclaim::NoticeKind::RebalanceRecommendation,
        NoticeKind::StateChange => nodeclaim::NoticeKind::StateChange,
        NoticeKind::CapacityReservationInterruption => {
            nodeclaim::NoticeKind::CapacityReservationInterruption
        }
        NoticeKind::ScheduledMaintenance => nodeclaim::NoticeKind::ScheduledMaintenance,
        // drover's instances are in no Auto Scaling group.
        NoticeKind::AsgTerminate | NoticeKind::AsgLaunch | NoticeKind::Unknown => return None,
    })
}

fn to_stored(notice: &Notice) -> Option<nodeclaim::Notice> {
    let kind = stored_kind(notice.kind)?;
    let bounded =
        |text: &Option<String>| text.as_ref().map(|text| text.chars().take(TEXT_LIMIT).collect());
    let event_id =
        bounded(&notice.event_id).filter(|_| kind == nodeclaim::NoticeKind::ScheduledMaintenance);
    Some(nodeclaim::Notice {
        kind,
        event_id,
        code: bounded(&notice.code),
        deadline: notice.deadline.map(stored_time),
    })
}

fn merge(notices: &mut Vec<nodeclaim::Notice>, new: &nodeclaim::Notice, withdrawn: bool) {
    let is_full = notices.len() >= NOTICES_PER_CLAIM;
    match notices.iter().position(|old| old.kind == new.kind && old.event_id == new.event_id) {
        Some(index) if withdrawn => drop(notices.remove(index)),
        // Maintenance can be moved either way. Any other deadline only ever comes closer.
        Some(index) if new.kind == nodeclaim::NoticeKind::ScheduledMaintenance => {
            notices[index] = new.clone()
        }
        Some(index) => {
            let deadline = &mut notices[index].deadline;
            *deadline = [deadline.take(), new.deadline.clone()].into_iter().flatten().min();
        }
        None if withdrawn
            || (is_full && new.kind == nodeclaim::NoticeKind::ScheduledMaintenance) => {}
        None => notices.push(new.clone()),
    }
}

/// The coordinator as one more reader of the queue.
pub struct QueueReader(pub Endpoint<Agents>);

impl Recipient for QueueReader {
    async fn take(&self, notice: Notice) -> Disposition {
        self.0.relay(notice).await
    }

    fn count(&self, outcome: Outcome) {
        tracing::debug!("queue message: {}", outcome.as_str());
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn notice(kind: nodeclaim::NoticeKind, second: i64) -> nodeclaim::Notice {
        let deadline = Some(stored_time(Timestamp::from_second(second).unwrap()));
        nodeclaim::Notice { kind, event_id: None, code: None, deadline }
    }

    #[test]
    fn a_stop_from_the_warm_pool_is_not_held_against_the_claim_though_clocks_differ() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut claim = NodeClaimStatus::default();
        claim.conditions.set(drover_api::Condition::met(nodeclaim::REGISTERED, at(100)));
        let stop = Notice::new(NoticeKind::StateChange, "i-0123456789abcdef0".parse().unwrap());
        for (issued, is_own) in [(90, true), (120, true), (160, false)] {
            let (code, issued) = (Some("stopped".to_owned()), Some(at(issued)));
            assert_eq!(is_own_doing(&Notice { code, issued, ..stop.clone() }, &claim), is_own);
        }
    }

    #[test]
    fn the_earliest_spot_deadline_stands_and_maintenance_can_move_or_be_cancelled() {
        use nodeclaim::NoticeKind::{ScheduledMaintenance, SpotInterruption};
        let mut notices = Vec::new();
        for (kind, second) in [
            (SpotInterruption, 20),
            (SpotInterruption, 10),
            (SpotInterruption, 30),
            (ScheduledMaintenance, 5),
            (ScheduledMaintenance, 9),
        ] {
            merge(&mut notices, &notice(kind, second), false);
        }
        assert_eq!(notices, [notice(SpotInterruption, 10), notice(ScheduledMaintenance, 9)]);
        merge(&mut notices, &notice(ScheduledMaintenance, 9), true);
        assert_eq!(notices, [notice(SpotInterruption, 10)]);
    }
}
