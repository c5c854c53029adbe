//! Promises 3, 5 and 6: when a node may be told to leave, and its pods be evicted.

use drover_api::labels;
use drover_cloud::provider::InstanceState;
use drover_protocol::NoticeKind;
use serde_json::Value;

use crate::api::{CLAIMS, LAG, NODES, ROLLOUTS, is_deleting, is_ready, items, name, text};
use crate::controllers::app;
use crate::faults::{Caller, Injected};
use crate::leader::SKEW;
use crate::scenario::{EDITION, GPU};
use crate::world::{HOUR, MINUTE, Seconds, World, second};

/// For the coordinator's clock, and for slow calls between a decision and its effect.
pub(super) const SLACK: Seconds = SKEW + 15;

/// A roll that was asked for is held to all that any other is.
pub(super) fn reason(status: &Value) -> &str {
    match text(&status["departure"]["reason"]) {
        "Requested" => "Drifted",
        other => other,
    }
}

pub(super) fn has_opened(claim: &Value) -> bool {
    let mut conditions = items(&claim["status"]["conditions"]).iter();
    conditions.any(|it| it["type"] == "Initialized" && it["status"] == "True")
}

impl World {
    fn is_paused(&self) -> bool {
        self.faults.has(&Injected::Paused) && self.now() > self.evidence.paused_since + SLACK
    }

    /// Passing expireAfter is the pool's own word that the node goes regardless.
    fn is_voluntary(&self, claim: &Value, reason: &str) -> bool {
        let lifetime = self
            .scenario
            .pools
            .get(text(&claim["spec"]["nodePool"]))
            .and_then(|it| it.expire_after);
        let born = second(&claim["metadata"]["creationTimestamp"]).unwrap_or_default();
        match reason {
            // A node that has not opened takes nothing away.
            _ if is_deleting(claim) || !has_opened(claim) => false,
            "Expired" => lifetime.is_some_and(|lifetime| self.now() + SLACK < born + lifetime),
            _ => matches!(reason, "Drifted" | "Empty" | "Underutilized" | "PoolDeleted"),
        }
    }

    fn is_in_window(&self, claim: &Value) -> bool {
        let pool = &self.scenario.pools[text(&claim["spec"]["nodePool"])];
        pool.is_open(self.now() - SLACK) || pool.is_open(self.now() + SLACK)
    }

    /// For a claim that is about to get this status.
    pub fn check_claim(&mut self, claim: &Value, status: &Value) {
        self.check_ownership(claim, status);
        let (name, reason) = (name(claim), reason(status));
        if reason.is_empty() || reason == self::reason(&claim["status"]) {
            return;
        }
        self.count(&format!("departures: {reason}"), 1);
        self.evidence.failed_starts +=
            u32::from(matches!(reason, "NeverStarted" | "FailedHardwareCheck"));
        let instance = text(&status["instanceId"]);
        let has_words = !text(&status["departure"]["message"]).is_empty();
        self.require(10, has_words, format_args!("{name} leaves as {reason}, with no message"));
        let is_founded = self.is_founded(reason, claim, instance);
        self.require(
            5,
            is_founded,
            format_args!("{name} leaves as {reason}, which is not true of {instance}"),
        );
        if !self.is_voluntary(claim, reason) {
            return;
        }
        let is_in_window = self.is_in_window(claim);
        self.require(3, is_in_window, format_args!("{name} leaves as {reason} outside its window"));
        self.require(
            3,
            !self.is_paused(),
            format_args!("{name} leaves as {reason} during a pause"),
        );
        let is_dead = |claim: &Value| {
            let id = text(&claim["status"]["instanceId"]);
            self.ec2.machines.get(id).is_some_and(|it| it.hung_since.is_some())
                || self.lately(&self.evidence.long_silent, id)
        };
        let others =
            self.leaving(claim).filter(|it| self::name(it) != name && !is_dead(it)).count();
        let budget = self.scenario.pools[text(&claim["spec"]["nodePool"])].budget;
        self.require(
            3,
            others < budget,
            format_args!("{name} leaves as {reason} beside {others} more, on a budget of {budget}"),
        );

        let apps = self.objects.pods_on(instance).map(app).filter(|app| self.unavailable(app) == 0);
        self.evidence.moved.insert(name.to_owned(), apps.map(str::to_owned).collect());
        self.evidence.replacements.remove(name);
        self.evidence.departed.insert(name.to_owned(), self.now());
    }

    /// The claims of this one's pool that are leaving voluntarily and still have their instance.
    pub(super) fn leaving<'a>(&'a self, claim: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.objects.all(CLAIMS).filter(|it| {
            it["spec"]["nodePool"] == claim["spec"]["nodePool"]
                && it["status"]["phase"] != "Terminating"
                && self.is_voluntary(it, reason(&it["status"]))
        })
    }

    fn is_founded(&self, reason: &str, claim: &Value, instance: &str) -> bool {
        let Some(machine) = self.ec2.machines.get(instance) else { return true };
        let evidence = &self.evidence;
        let is_faulty = machine.fault.is_some() || evidence.faulty.contains(instance);
        let was_told = |kind| evidence.notified.contains(&(instance.to_owned(), kind));
        let node = self.objects.get(NODES, instance);
        let pool = &self.scenario.pools[text(&claim["spec"]["nodePool"])];
        let age = self.now() - second(&claim["metadata"]["creationTimestamp"]).unwrap_or_default();
        match reason {
            "Unhealthy" => {
                let lacks_its_gpu = claim["spec"]["devices"][0] == GPU
                    && node.is_some_and(|it| it["status"]["allocatable"][GPU] != "1");
                is_faulty || lacks_its_gpu || self.lately(&evidence.long_silent, instance)
            }
            "Reboot" | "FailedHardwareCheck" => is_faulty,
            "InstanceTerminated" | "InstanceStopped" | "StateChange" => {
                machine.state != InstanceState::Running
            }
            "NodeDeleted" => node.is_none_or(is_deleting),
            // A node that could not be checked in time is given up, as it has no pods to lose.
            "NeverStarted" => {
                !node.is_some_and(is_ready)
                    || machine.state != InstanceState::Running
                    || is_faulty
                    || self.lately(&evidence.without_link, instance)
                    || self.lately(&evidence.without_add_on, instance)
            }
            "SpotInterruption" => was_told(NoticeKind::SpotInterruption),
            "RebalanceRecommendation" => was_told(NoticeKind::Rebalance),
            "ScheduledMaintenance" => was_told(NoticeKind::ScheduledMaintenance),
            "Empty" => {
                self.objects.pods_on(instance).all(|pod| self.lately(&evidence.bound, name(pod)))
            }
            "Underutilized" => pool.spec["disruption"]["consolidationPolicy"] != "WhenEmpty",
            "Expired" => claim["spec"]["expireAfter"] != "Never" && age > HOUR - SLACK,
            "Drifted" => {
                machine.launched.image_id != self.ec2.newest_image()
                    || text(&claim["spec"]["labels"][EDITION]).parse() != Ok(pool.edition)
                    || self.objects.all(ROLLOUTS).any(|it| it["spec"]["rollback"] == true)
                    || self.ec2.flaw_of(&machine.launched.image_id).is_some()
            }
            "PoolDeleted" => self.now() < evidence.without_pool + 2 * MINUTE,
            _ => false,
        }
    }

    /// For a pod that is about to be evicted, or deleted with no regard for its budget.
    pub fn check_removal(&mut self, caller: &Caller, pod: &Value, is_eviction: bool) {
        let (name, node) = (name(pod), text(&pod["spec"]["nodeName"]));
        if is_deleting(pod) {
            return;
        }
        self.count(if is_eviction { "pods evicted" } else { "pods deleted for a deadline" }, 1);
        if let Caller::Agent(instance) = caller {
            return self.require(
                9,
                instance == node,
                format_args!("the agent of {instance} ended {name}, on {node}"),
            );
        }
        let claim = self.objects.claim_of(node).cloned().unwrap_or_default();
        let why = reason(&claim["status"]);
        let is_voluntary = self.is_voluntary(&claim, why);
        // Whatever the coordinator believes, only a deadline that AWS really has excuses anything.
        let is_gone =
            !self.ec2.machines.get(node).is_some_and(|it| it.state == InstanceState::Running);
        if !is_voluntary && (is_gone || self.lately(&self.evidence.doomed, node)) {
            return;
        }
        let is_marked = pod["metadata"]["annotations"][labels::DO_NOT_DISRUPT] == "true";
        self.require(
            3,
            !is_marked,
            format_args!("{name} is marked do-not-disrupt, and was evicted as {why}"),
        );
        self.require(3, is_eviction, format_args!("{name} was deleted past its budget as {why}"));
        if is_voluntary {
            let is_allowed = self.is_in_window(&claim) && !self.is_paused();
            self.require(
                3,
                is_allowed,
                format_args!("{name} was evicted as {why} outside its window, or in a pause"),
            );
        }
        // Room that went a moment ago, drover cannot have known about.
        let lag = if self.is_calm_for(LAG + 10) { 0 } else { LAG + 5 };
        let is_known = self.now() > self.evidence.room_changed + lag
            && self.objects.all(NODES).all(|it| is_ready(it) || self.is_long_silent(it));
        let has_room = self.nodes_for(pod).any(|(other, _)| self::name(other) != node);
        let has_much_to_lose = is_voluntary || is_ready(pod);
        self.require(
            3,
            has_room || !is_known || !has_much_to_lose,
            format_args!("{name} was evicted as {why} with no node ready for it"),
        );
    }

    fn is_long_silent(&self, node: &Value) -> bool {
        let ready = &node["status"]["conditions"][0];
        let since = second(&ready["lastTransitionTime"]);
        ready["status"] == "False" || since.is_some_and(|since| self.now() > since + LAG + 5)
    }
}
