//! Promises 1, 7, 8 and 10: what must be true whenever things are quiet, and in the end.

use std::fmt::Display;

use crate::api::{CLAIMS, NODES, PODS, is_ready, items, name, text};
use crate::controllers::app;
use crate::scenario::IMPOSSIBLE;
use crate::world::{MINUTE, Seconds, World};

impl World {
    /// For each write to the API server or to EC2.
    pub fn wrote(&mut self, what: impl Display) {
        let is_settled = self.evidence.is_settled;
        self.require(8, !is_settled, format_args!("in a settled cluster: {what}"));
    }

    /// For each Event.
    pub fn told(&mut self, about: &str, reason: &str) {
        if reason == "NoNodePossible" {
            self.evidence.explained.insert(about.to_owned());
        }
    }

    pub fn check_step(&mut self) {
        self.take_notes();
        self.check_dead_machines();
        let now = self.now();
        let is_quiet = self.faults.active.is_empty() && now > self.stirred + 2 * MINUTE;
        let is_mute = |claim: &&serde_json::Value| {
            claim["status"]["phase"] != "Running"
                && text(&claim["status"]["waitingOn"]["message"]).is_empty()
        };
        let mute = self.objects.all(CLAIMS).find(is_mute).map(|it| name(it).to_owned());
        if let Some(claim) = mute.filter(|_| is_quiet && self.faults.coordinator.is_some()) {
            self.broke(10, format!("{claim} is held up, and does not say by what"));
        }
    }

    /// The only bad node of its cluster is no sign of a common cause.
    fn check_dead_machines(&mut self) {
        const TIME_TO_REPLACE: Seconds = 5 * MINUTE;
        let mut bad = self.ec2.machines.iter().filter(|(id, it)| {
            it.is_live()
                && self.objects.get(NODES, id).is_some_and(|node| {
                    !is_ready(node) || it.fault.is_some() || self.evidence.faulty.contains(*id)
                })
        });
        let (Some((id, machine)), None) = (bad.next(), bad.next()) else { return };
        let is_running =
            self.objects.claim_of(id).is_some_and(|it| it["status"]["phase"] == "Running");
        let (id, Some(since)) = (id.clone(), machine.hung_since.filter(|_| is_running)) else {
            return;
        };
        let since = since
            .max(self.evidence.last_fault)
            .max(self.evidence.room_changed.min(since + TIME_TO_REPLACE));
        if self.is_due(since + TIME_TO_REPLACE) {
            self.broke(8, format!("{id} has hung, and is not being replaced"));
        }
        self.is_due(self.now() + 20);
    }

    /// Once the faults have stopped. From here on nothing may be written.
    pub fn check_settled(&mut self, quiet_for: Seconds) {
        let mut broken = Vec::new();
        if self.now() < self.stirred + quiet_for {
            broken.push((8, "the fleet does not settle".to_owned()));
        }
        for (id, machine) in self.ec2.machines.iter().filter(|(_, it)| it.is_ours() && it.is_live())
        {
            if machine.template.warm.is_none() && self.objects.claim_of(id).is_none() {
                broken.push((1, format!("{id} is leaked")));
            }
        }
        for claim in self.objects.all(CLAIMS) {
            let (status, instance) = (&claim["status"], text(&claim["status"]["instanceId"]));
            let node = self.objects.get(NODES, instance).filter(|node| is_ready(node));
            if status["phase"] != "Running" || node.is_none() {
                let waiting_on = &status["waitingOn"]["message"];
                broken.push((
                    8,
                    format!("{} is stuck as {}: {waiting_on}", name(claim), status["phase"]),
                ));
            } else if node.is_some_and(|it| it["spec"]["unschedulable"] == true) {
                broken.push((8, format!("{instance} is left cordoned")));
            } else if items(&status["notices"])
                .iter()
                .any(|it| it["kind"] == "ScheduledMaintenance")
            {
                broken.push((
                    8,
                    format!("{} still expects maintenance that was cancelled", name(claim)),
                ));
            }
        }
        for node in self.objects.all(NODES).filter(|it| self.objects.claim_of(name(it)).is_none()) {
            broken.push((1, format!("the Node {} is left over", name(node))));
        }
        for pod in self.objects.all(PODS).filter(|pod| pod["status"]["phase"] != "Running") {
            if app(pod) != IMPOSSIBLE {
                broken.push((7, format!("{} has no node", name(pod))));
            } else if !self.evidence.explained.contains(name(pod)) {
                broken.push((10, format!("{} was never told why it has no node", name(pod))));
            }
        }
        broken.into_iter().for_each(|(promise, how)| self.broke(promise, how));
        self.evidence.is_settled = true;
    }
}
