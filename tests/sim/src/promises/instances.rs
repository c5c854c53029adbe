//! Promises 1, 2, 4 and 6: what may be launched and terminated, and what a deadline must find.

use drover_cloud::provider::Launched;
use drover_protocol::NoticeKind;
use serde_json::Value;

use super::departures::{SLACK, has_opened, reason};
use crate::api::{
    ATTACHMENTS, CLAIMS, NODES, POOLS, ROLLOUTS, is_deleting, is_ready, items, name, text,
};
use crate::controllers::app;
use crate::ec2::Flaw;
use crate::scenario::EDITION;
use crate::world::{MINUTE, Seconds, World, second};

/// An agent that has had the API server for this long before a deadline must meet it.
const TIME_TO_DRAIN: Seconds = 45;

impl World {
    pub fn check_launch(&mut self, token: &str, instances: &[Launched], is_warm: bool) {
        self.count("instances launched", instances.len() as u64);
        let claims = self.objects.all(CLAIMS).filter(|it| it["spec"]["launchToken"] == token);
        let claims: Vec<_> = claims.cloned().collect();
        self.evidence
            .launches
            .extend(std::iter::repeat_n(self.clock.read(0).as_second(), instances.len()));
        let (launched, wanted) = (instances.len(), claims.len());
        self.require(
            1,
            is_warm || launched <= wanted,
            format_args!("{token} launched {launched} instances for {wanted} claims"),
        );
        for (claim, instance) in claims.iter().zip(instances) {
            let flaw = self.ec2.flaw_of(&instance.image_id);
            let ordered = second(&claim["metadata"]["creationTimestamp"]);
            for old in items(&claim["spec"]["replaces"]).iter().map(text) {
                if ordered >= self.evidence.departed.get(old).copied() {
                    let replacements = self.evidence.replacements.entry(old.to_owned());
                    replacements.or_default().push(instance.id.clone());
                }
            }
            // An image that only breaks pods passes wherever it is given none.
            if flaw.is_some_and(|it| it != Flaw::BreaksPods)
                && !items(&claim["spec"]["replaces"]).is_empty()
            {
                let rolled =
                    self.leaving(claim).filter(|it| reason(&it["status"]) == "Drifted").count();
                self.require(
                    6,
                    rolled <= 1,
                    format_args!("{rolled} nodes are rolled at once to an image that {flaw:?}"),
                );
            }
        }
    }

    /// For each new claim. A few too many come of lost replies and of pods that have gone again.
    pub fn check_demand(&mut self, claim: &str) {
        let claim = self.objects.get(CLAIMS, claim).cloned().unwrap_or_default();
        self.check_template(&claim);
        let pods: usize = self.scenario.workloads.values().map(|it| it.replicas).sum();
        let since = (self.now() - 30 * MINUTE).max(self.evidence.scaled);
        let launches = self.evidence.launches.iter().rev().take_while(|at| **at > since).count();
        self.require(
            11,
            launches <= 10 * (pods + 3),
            format_args!("{launches} nodes were launched in half an hour for {pods} pods"),
        );
        let is_starting = |claim: &&Value| {
            matches!(text(&claim["status"]["phase"]), "" | "Launching" | "Booting")
        };
        let starting = self.objects.all(CLAIMS).filter(is_starting).count();
        self.require(
            1,
            starting <= 3 * pods + 20,
            format_args!("{starting} nodes are on their way for {pods} pods"),
        );
    }

    /// While the pool has a node of another template, only a roll may try one that has not passed.
    fn check_template(&mut self, claim: &Value) {
        let (pool, edition) = (&claim["spec"]["nodePool"], &claim["spec"]["labels"][EDITION]);
        let Some(stored) = self.objects.get(POOLS, text(pool)) else { return };
        let good = &stored["status"]["lastGoodTemplate"]["metadata"]["labels"][EDITION];
        let is_old = |it: &Value| {
            it["spec"]["nodePool"] == *pool
                && it["spec"]["labels"][EDITION] == *good
                && it["status"]["phase"] == "Running"
                && reason(&it["status"]).is_empty()
        };
        let has_passed = |it: &Value| {
            it["status"]["canaryPassed"] == true && !it["status"]["changesTemplate"].is_null()
        };
        let is_untried = !good.is_null()
            && edition != good
            && items(&claim["spec"]["replaces"]).is_empty()
            && self.objects.all(CLAIMS).any(is_old)
            && !self.objects.all(ROLLOUTS).any(has_passed);
        let is_known = self.is_calm_for(MINUTE);
        self.require(
            6,
            !(is_untried && is_known),
            format_args!("{} has a template that no canary has passed", name(claim)),
        );
    }

    /// For a claim that is about to get this status.
    pub(super) fn check_ownership(&mut self, claim: &Value, status: &Value) {
        let (name, had) = (name(claim), &claim["status"]["instanceId"]);
        let Some(instance) = status["instanceId"].as_str() else {
            // EC2 may have answered, unheard. What it launched must still be gone in the end.
            if text(&status["departure"]["message"]).starts_with("not launched after")
                || reason(status) == "PoolDeleted"
            {
                self.evidence.abandoned.insert(text(&claim["spec"]["launchToken"]).to_owned());
            }
            return self.require(1, had.is_null(), format_args!("{name} forgot {had}"));
        };
        if had != instance {
            let is_new = self.evidence.claimed.insert(instance.to_owned());
            self.require(
                1,
                had.is_null(),
                format_args!("{name} had {had}, and now has {instance}"),
            );
            self.require(
                1,
                is_new,
                format_args!("{name} was given {instance}, which another claim has had"),
            );
        }
    }

    pub fn check_termination(&mut self, id: &str) {
        self.count("instances terminated", 1);
        self.check_power_cut(id);
        let machine = &self.ec2.machines[id];
        let had_purpose = self.evidence.claimed.contains(id)
            || self.evidence.abandoned.contains(&machine.token)
            || machine.template.warm.is_some();
        self.require(1, had_purpose, format_args!("{id} was launched in vain"));
        let Some(claim) = self.objects.claim_of(id).cloned() else { return };
        let is_leaving = is_deleting(&claim) || !reason(&claim["status"]).is_empty();
        self.require(
            5,
            is_leaving,
            format_args!("{id} was terminated, and its claim is not leaving"),
        );
        if reason(&claim["status"]) == "Drifted"
            && !is_deleting(&claim)
            && self.is_up(&self.ec2.machines[id])
        {
            self.check_replacement(&claim);
        }
    }

    /// For a termination or a reboot.
    pub fn check_power_cut(&mut self, id: &str) {
        let (now, machine) = (self.now(), &self.ec2.machines[id]);
        let (is_ours, is_up) = (machine.is_ours(), self.is_up(machine));
        self.require(2, is_ours, format_args!("{id} is another cluster's"));
        if !is_up || self.lately(&self.evidence.long_silent, id) {
            return;
        }
        let is_doomed = self.lately(&self.evidence.doomed, id);
        let is_running = |pod: &&Value| {
            let ends = second(&pod["metadata"]["deletionTimestamp"]);
            // Nothing keeps such a pod from arriving between the last look and the call.
            let has_just_come = !pod["spec"]["tolerations"].is_null()
                && (is_doomed
                    || self.evidence.bound.get(name(pod)).is_some_and(|at| now < at + SLACK));
            ends.is_none_or(|end| now < end && !is_doomed) && !has_just_come
        };
        let pod = self.objects.pods_on(id).find(is_running).map(|pod| name(pod).to_owned());
        if let Some(pod) = pod {
            self.broke(5, format!("{id} was ended under the running pod {pod}"));
        }
        let is_serving = self.objects.get(NODES, id).is_some_and(is_ready)
            && self.objects.claim_of(id).is_some_and(has_opened);
        if is_serving
            && !is_doomed
            && self.is_calm_for(3 * MINUTE)
            && self.objects.pods_on(id).next().is_none()
        {
            let has_volume = self.objects.all(ATTACHMENTS).any(|it| it["spec"]["nodeName"] == id);
            self.require(5, !has_volume, format_args!("{id} was ended with a volume attached"));
            let is_out = self.evidence.excluded.get(id).is_some_and(|since| now >= since + 10);
            self.require(
                5,
                is_out,
                format_args!("{id} was ended before load balancers had let go of it"),
            );
        }
    }

    fn check_replacement(&mut self, old: &Value) {
        let name = name(old);
        let newest = self.evidence.replacements.get(name).and_then(|it| it.last());
        let Some(new) = newest.and_then(|id| self.ec2.machines.get(id)) else { return };
        let flaw_of = |image: &str| self.ec2.flaw_of(image);
        let (id, flaw) = (new.launched.id.clone(), flaw_of(&new.launched.image_id));
        let since = second(&old["status"]["departure"]["since"]).unwrap_or_default();
        let is_unbaked =
            second(&old["status"]["drainingSince"]).is_some_and(|at| self.now() < at + MINUTE);
        let is_victim = |pod: &Value| {
            let born = second(&pod["metadata"]["creationTimestamp"]).unwrap_or_default();
            let was_moved =
                self.evidence.moved.get(name).is_some_and(|it| it.iter().any(|it| it == app(pod)));
            was_moved && !is_deleting(pod) && (is_unbaked || born + MINUTE < self.now())
        };
        let was_seen = match flaw {
            _ if flaw_of(text(&old["status"]["imageId"])).is_some() => false,
            Some(Flaw::BreaksPods) => {
                self.evidence.scaled + MINUTE < since && self.objects.pods_on(&id).any(is_victim)
            }
            flaw => flaw.is_some(),
        };
        self.require(
            6,
            !was_seen,
            format_args!("{name} was given up for {id}, whose image {flaw:?}"),
        );
    }

    pub fn check_deadline(&mut self, id: &str, kind: NoticeKind) {
        self.count("deadlines reached", 1);
        let now = self.now();
        let had_time = self.evidence.without_api.get(id).is_none_or(|at| at + TIME_TO_DRAIN < now);
        // One that tolerates every taint comes back as often as it is evicted.
        let mut pods = self.objects.pods_on(id).filter(|pod| pod["spec"]["tolerations"].is_null());
        let pod = pods.find(|pod| !is_deleting(pod)).map(|pod| name(pod).to_owned());
        drop(pods);
        // The notice went to the coordinator alone, which has died.
        let nobody_knows = kind == NoticeKind::SpotInterruption
            && self.evidence.with_metadata + 2 * MINUTE < now
            && !self.evidence.warned.contains(id)
            && self.evidence.taken_by_coordinator.contains(id)
            && self.faults.coordinator.is_none();
        if let Some(pod) = pod.filter(|_| had_time && !nobody_knows) {
            self.broke(4, format!("{pod} had no SIGTERM before the {kind} of {id}"));
        }
    }
}
