//! Promises 3, 5 and 6: when a node may be told to leave, and its pods be evicted.

use drover_api::labels;
use drover_aws::InstanceState;
use serde_json::Value;

use crate::api::{CLAIMS, LAG, NODES, is_deleting, is_ready, name, text};
use crate::controllers::app;
use crate::faults::Caller;
use crate::leader::SKEW;
use crate::world::{MINUTE, Seconds, World, second};

/// For the coordinator's clock, and for slow calls between a decision and its effect.
pub(super) const SLACK: Seconds = SKEW + 15;

pub(super) fn reason(status: &Value) -> &str {
    text(&status["departure"]["reason"])
}

impl World {
    /// Passing expireAfter is the pool's own word that the node goes regardless.
    fn is_voluntary(&self, claim: &Value, reason: &str) -> bool {
        let lifetime = self
            .scenario
            .pools
            .get(text(&claim["spec"]["nodePool"]))
            .and_then(|it| it.expire_after);
        let born = second(&claim["metadata"]["creationTimestamp"]).unwrap_or_default();
        match reason {
            _ if is_deleting(claim) => false,
            "Expired" => lifetime.is_some_and(|lifetime| self.now() + SLACK < born + lifetime),
            _ => matches!(reason, "Drifted" | "Empty" | "Underutilized"),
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
        let is_founded = self.is_founded(reason, instance);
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
        let others = self.leaving(claim).filter(|it| self::name(it) != name).count();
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

    fn is_founded(&self, reason: &str, instance: &str) -> bool {
        let Some(machine) = self.ec2.machines.get(instance) else { return true };
        let is_faulty = machine.fault.is_some() || self.evidence.faulty.contains(instance);
        let node = self.objects.get(NODES, instance);
        match reason {
            "Unhealthy" | "Reboot" | "FailedHardwareCheck" => is_faulty,
            "InstanceTerminated" | "InstanceStopped" | "StateChange" => {
                machine.state != InstanceState::Running
            }
            "NodeDeleted" => node.is_none_or(is_deleting),
            // A node that could not be checked in time is given up, as it has no pods to lose.
            "NeverStarted" => {
                let lately = |at: &Seconds| self.now() < at + MINUTE;
                !node.is_some_and(is_ready)
                    || self.evidence.without_link.get(instance).is_some_and(lately)
            }
            _ => true,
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
        let claim = self.objects.claim_of(node).cloned();
        let Some(claim) = claim.filter(|it| self.is_voluntary(it, reason(&it["status"]))) else {
            return;
        };
        let why = reason(&claim["status"]);
        let is_marked = pod["metadata"]["annotations"][labels::DO_NOT_DISRUPT] == "true";
        self.require(
            3,
            !is_marked,
            format_args!("{name} is marked do-not-disrupt, and was evicted as {why}"),
        );
        self.require(3, is_eviction, format_args!("{name} was deleted past its budget as {why}"));
        let is_in_window = self.is_in_window(&claim);
        self.require(
            3,
            is_in_window,
            format_args!("{name} was evicted as {why} outside its window"),
        );
        // Room that went a moment ago, drover cannot have known about.
        let is_known = self.now() > self.evidence.room_changed + LAG + 5
            && self.objects.all(NODES).all(|it| is_ready(it) || self.is_long_silent(it));
        let has_room = !is_known || self.nodes_for(pod).next().is_some();
        self.require(
            3,
            has_room,
            format_args!("{name} was evicted as {why} with no node ready for it"),
        );
    }

    fn is_long_silent(&self, node: &Value) -> bool {
        let since = second(&node["status"]["conditions"][0]["lastTransitionTime"]);
        since.is_some_and(|since| self.now() > since + LAG + 5)
    }
}
