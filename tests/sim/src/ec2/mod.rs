//! Machines: how they boot, join, fall silent and end.

mod add_ons;
mod calls;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use add_ons::{CLOUD_TAINT, NOT_READY_TAINT};
use drover_api::labels;
use drover_cloud::provider::{InstanceState, LaunchResult, Launched};
use drover_ec2::Sizing;
use drover_planner::catalog::Catalog;
use drover_planner::snapshot::Remedy;
use drover_protocol::{Notice, NoticeKind};
use serde_json::{Value, json};

use crate::api::{NODES, is_ready, items};
use crate::faults::Injected;
use crate::scenario::{GPU, TYPES};
use crate::world::{HOUR, Seconds, World, timestamp};

pub use add_ons::{AddOn, FOREIGN_TAINT, NETWORK};
pub use calls::Account;

/// What this cluster's launch tokens start with.
pub const TOKEN_PREFIX: &str = "ours-";
/// How long a kubelet is silent before its Node is marked.
const SILENCE: Seconds = 40;

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog = drover_ec2::built_in_catalog();
    catalog.instance_types.retain(|it| TYPES.contains(&it.name.as_str()));
    catalog
});

/// What is wrong with an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NeverJoins,
    BreaksGpus,
    BreaksPods,
}

#[derive(Default)]
pub struct Ec2 {
    /// By id, which is also the name of the Node.
    pub machines: BTreeMap<String, Machine>,
    /// The flaw of each image since the first, which has none.
    pub images: Vec<Option<Flaw>>,
    /// The first answer to each client token.
    fleets: BTreeMap<String, LaunchResult>,
    /// By the name that a request gives.
    templates: BTreeMap<String, Template>,
    /// Each message, and when it is next delivered.
    pub queue: Vec<(Seconds, Notice)>,
}

#[derive(Clone, Default)]
pub struct Template {
    pool: String,
    labels: Value,
    taints: Value,
    pub warm: Option<String>,
}

pub struct Machine {
    pub launched: Launched,
    pub token: String,
    pub template: Template,
    pub state: InstanceState,
    /// When the state last changed.
    since: Seconds,
    /// What listings go on showing, and until when.
    stale: (Option<InstanceState>, Seconds),
    started: Seconds,
    /// When its kubelet and agent start.
    pub boots_at: Seconds,
    pub boots: u32,
    has_joined: bool,
    /// Those that are still to come, each with when.
    pub add_ons: Vec<(AddOn, Seconds)>,
    pub last_heard: Seconds,
    pub hung_since: Option<Seconds>,
    pub millicores: i64,
    pub fault: Option<Remedy>,
    /// What its metadata service shows.
    pub notices: Vec<Notice>,
}

impl Ec2 {
    pub fn newest_image(&self) -> String {
        format!("ami-{}", self.images.len())
    }

    pub fn flaw_of(&self, image: &str) -> Option<Flaw> {
        let number: usize = image.strip_prefix("ami-")?.parse().ok()?;
        *self.images.get(number.checked_sub(1)?)?
    }
}

impl Machine {
    pub fn is_ours(&self) -> bool {
        self.token.starts_with(TOKEN_PREFIX)
    }

    pub fn has(&self, add_on: AddOn) -> bool {
        self.has_joined && self.add_ons.iter().all(|it| it.0 != add_on)
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.state, InstanceState::ShuttingDown | InstanceState::Terminated)
    }

    /// The notice whose deadline comes first, and that deadline.
    pub fn doom(&self) -> Option<(Seconds, NoticeKind)> {
        self.notices.iter().filter_map(|it| Some((it.deadline?.as_second(), it.kind))).min()
    }
}

impl World {
    pub fn add_machine(&mut self, launched: Launched, token: &str, template: Template) {
        let (now, id) = (self.now(), launched.id.clone());
        let flaw = self.ec2.flaw_of(&launched.image_id);
        self.narrate(format_args!("EC2 launches {launched:?} for {token}; flaw {flaw:?}"));
        let machine = Machine {
            token: token.to_owned(),
            template,
            state: InstanceState::Running,
            since: now,
            stale: (None, now + self.listing_lag()),
            started: now,
            boots_at: now + self.rng.i64(10..40),
            boots: 0,
            has_joined: false,
            add_ons: Vec::new(),
            last_heard: now,
            hung_since: None,
            millicores: 0,
            fault: (flaw == Some(Flaw::BreaksGpus)).then_some(Remedy::Replace),
            notices: Vec::new(),
            launched,
        };
        self.stir(&id);
        self.ec2.machines.insert(id, machine);
    }

    fn listing_lag(&mut self) -> Seconds {
        if self.faults.has(&Injected::LateConsistency) { self.rng.i64(5..200) } else { 0 }
    }

    pub fn set_state(&mut self, id: &str, state: InstanceState) {
        let (now, lag, boot) = (self.now(), self.listing_lag(), self.rng.i64(10..40));
        let Some(machine) = self.ec2.machines.get_mut(id) else { return };
        if machine.stale.1 <= now {
            machine.stale = (Some(machine.state), now + lag);
        }
        (machine.state, machine.since) = (state, now);
        machine.notices.clear();
        let code = match state {
            InstanceState::Running | InstanceState::Pending => {
                (machine.started, machine.boots_at) = (now, now + boot);
                machine.boots += 1;
                None
            }
            InstanceState::Stopped | InstanceState::Stopping => Some("stopped"),
            InstanceState::ShuttingDown | InstanceState::Terminated => Some("terminated"),
        };
        self.narrate(format_args!("{id} is {state:?}"));
        self.stir(id);
        if let (Some(code), Ok(id)) = (code, id.parse()) {
            let notice = Notice::new(NoticeKind::StateChange, id);
            self.send(&Notice {
                code: Some(code.to_owned()),
                issued: Some(timestamp(now)),
                ..notice
            });
        }
    }

    pub fn reboot(&mut self, id: &str) {
        let boots_at = self.now() + self.rng.i64(10..60);
        let Some(machine) = self.ec2.machines.get_mut(id) else { return };
        (machine.boots_at, machine.boots, machine.hung_since) = (boots_at, machine.boots + 1, None);
        machine.fault.take_if(|remedy| *remedy == Remedy::Reboot);
        self.narrate(format_args!("{id} reboots"));
        self.stir(id);
    }

    /// Puts a notice on the queue, which can deliver it more than once and much later.
    pub fn send(&mut self, notice: &Notice) {
        let delays = [self.rng.i64(0..4), self.rng.i64(0..300)];
        for delay in &delays[..self.rng.usize(1..=2)] {
            self.ec2.queue.push((self.now() + delay, notice.clone()));
        }
    }

    pub fn is_up(&self, machine: &Machine) -> bool {
        machine.state == InstanceState::Running
            && machine.boots_at <= self.now()
            && machine.hung_since.is_none()
            && self.ec2.flaw_of(&machine.launched.image_id) != Some(Flaw::NeverJoins)
    }

    pub fn is_in_touch(&self, machine: &Machine) -> bool {
        let id = &machine.launched.id;
        let mut active = self.faults.active.keys();
        self.is_up(machine) && !active.any(|it| matches!(it, Injected::CutOff(cut) if cut == id))
    }

    pub fn run_machines(&mut self) {
        let now = self.now();
        let is_forgotten =
            |it: &Machine| it.state == InstanceState::Terminated && now > it.since + HOUR;
        let has_node = |id: &str| self.objects.get(NODES, id).is_some();
        self.ec2.machines.retain(|id, it| !is_forgotten(it) || has_node(id));
        let ours = self.ec2.machines.iter().filter(|(_, it)| it.is_ours());
        for id in ours.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.run_machine(&id);
            self.run_kubelet(&id);
        }
    }

    fn run_machine(&mut self, id: &str) {
        let machine = &self.ec2.machines[id];
        let (since, boots_at, doom) = (machine.since, machine.boots_at, machine.doom());
        let (state, is_warming) =
            (machine.state, machine.template.warm.is_some() && machine.boots == 0);
        let is_silent = self.objects.get(NODES, id).is_some_and(|node| !is_ready(node));
        let is_ended = !machine.has_joined && self.faults.has(&Injected::EndsLaunches);
        match state {
            InstanceState::Running if is_ended => self.set_state(id, InstanceState::ShuttingDown),
            InstanceState::ShuttingDown if self.is_due(since + 5) => {
                self.set_state(id, InstanceState::Terminated)
            }
            InstanceState::Terminated if self.scenario.has_cloud_controller && is_silent => {
                self.delete(NODES, id)
            }
            InstanceState::Running if self.is_due(boots_at) && is_warming => {
                self.set_state(id, InstanceState::Stopped)
            }
            _ => {}
        }
        let Some((deadline, kind)) = doom else { return };
        if !self.is_due(deadline) {
            // Time passes ever more slowly as the deadline nears, for as long as pods are at stake.
            if self.objects.pods_on(id).next().is_some() {
                self.is_due(self.now() + (deadline - self.now()) / 8 + 1);
            }
            return;
        }
        self.check_deadline(id, kind);
        if kind == NoticeKind::SpotInterruption {
            return self.set_state(id, InstanceState::ShuttingDown);
        }
        self.ec2
            .machines
            .entry(id.to_owned())
            .and_modify(|it| it.notices.retain(|it| it.kind != kind));
        self.reboot(id);
    }

    fn run_kubelet(&mut self, id: &str) {
        let (now, is_in_touch) = (self.now(), self.is_in_touch(&self.ec2.machines[id]));
        let Some(machine) = self.ec2.machines.get_mut(id) else { return };
        if is_in_touch {
            machine.last_heard = now;
        }
        let (last_heard, has_joined) = (machine.last_heard, machine.has_joined);
        let (has_network, is_starting) = (machine.has(AddOn::Network), !machine.add_ons.is_empty());
        match self.objects.get(NODES, id).map(is_ready) {
            None if is_in_touch && !has_joined => self.register(id),
            Some(false) if is_in_touch && has_network => self.mark(id, "True"),
            Some(_) if is_in_touch && is_starting => self.run_add_ons(id),
            Some(true) if !is_in_touch && self.is_due(last_heard + SILENCE) => {
                self.mark(id, "Unknown")
            }
            _ => {}
        }
    }

    fn register(&mut self, id: &str) {
        let add_ons = self.draw_add_ons();
        let Some(machine) = self.ec2.machines.get_mut(id) else { return };
        let Some(kind) = CATALOG.get(&machine.launched.instance_type) else { return };
        let size = Sizing::new(&Default::default()).of(kind);
        machine.add_ons = add_ons;
        let foreign = self.faults.has(&Injected::TaintsNewNodes).then_some(FOREIGN_TAINT);
        let added = [CLOUD_TAINT]
            .into_iter()
            .chain(foreign)
            .map(|key| json!({"key": key, "effect": "NoSchedule"}));
        let taints: Value = items(&machine.template.taints).iter().cloned().chain(added).collect();
        (machine.has_joined, machine.millicores) = (true, size.allocatable.get("cpu"));
        let mut node = json!({
            "metadata": {"name": id, "labels": machine.template.labels},
            "spec": {"providerID": format!("aws:///{}/{id}", machine.launched.zone), "taints": taints},
            "status": {"capacity": size.capacity.to_quantities(), "allocatable": size.allocatable.to_quantities()},
        });
        node["metadata"]["labels"][labels::HOSTNAME] = id.into();
        for list in ["capacity", "allocatable"] {
            node["status"][list].as_object_mut().map(|it| it.remove(GPU));
        }
        self.create(NODES, node);
        self.mark(id, "False");
    }

    fn mark(&mut self, id: &str, ready: &str) {
        const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
        let condition =
            json!({"type": "Ready", "status": ready, "lastTransitionTime": self.now_as_text()});
        self.edit(NODES, id, |node| {
            let is_of_readiness =
                |it: &Value| it["key"] == UNREACHABLE || it["key"] == NOT_READY_TAINT;
            let kept = items(&node["spec"]["taints"]).iter().filter(|it| !is_of_readiness(it));
            let key = if ready == "False" { NOT_READY_TAINT } else { UNREACHABLE };
            let added = (ready != "True").then(|| json!({"key": key, "effect": "NoSchedule"}));
            node["spec"]["taints"] = kept.cloned().chain(added).collect();
            node["status"]["conditions"] = json!([condition]);
        });
    }
}
