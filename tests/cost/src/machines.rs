//! EC2, and each instance's start.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use drover_api::condition::stored_time;
use drover_api::nodeclaim::{LAUNCHED, NodeClaimSpec, NodeClaimStatus, Notice, NoticeKind};
use drover_api::{CapacityType, Condition, Duration, NodeClaim, Taint, labels};
use drover_planner::cluster::{Node, Phase, Pod};
use drover_planner::snapshot::{Instance, InstanceState};

use crate::cluster::{ADD_ON_TAINT, Cluster};

const SPOT_NOTICE: u32 = 120;
/// From TerminateInstances until the coordinator has seen the instance gone.
pub const SHUTDOWN: u32 = 3;

pub struct Machine {
    pub price: f64,
    pub daemons: Vec<Arc<Pod>>,
    /// The second at which it is gone.
    pub ends: Option<u32>,
    is_spot: bool,
    joins: u32,
}

impl Machine {
    pub fn has_node(&self) -> bool {
        !self.daemons.is_empty()
    }
}

impl Cluster<'_> {
    pub fn launch(&mut self, spec: NodeClaimSpec) -> Result<()> {
        (self.serial, self.launches) = (self.serial + 1, self.launches + 1);
        let (name, now) = (format!("{:08x}-{}", self.random.u32(..), self.serial), self.now());
        let offering = spec.offerings.first().context("a claim has no offering")?.clone();
        let mut status = NodeClaimStatus {
            instance_id: Some(name.clone()),
            image_id: Some("ami".to_owned()),
            instance_type: Some(offering.instance_type),
            zone: Some(offering.zone),
            price_per_hour: Some(offering.price_per_hour),
            ..NodeClaimStatus::default()
        };
        status.conditions.set(Condition::met(LAUNCHED, now));
        let machine = Machine {
            price: offering.price_per_hour,
            daemons: Vec::new(),
            ends: None,
            is_spot: spec.capacity_type == CapacityType::Spot,
            joins: self.second + self.story.boot_seconds + self.random.u32(1..4),
        };
        let mut claim = NodeClaim { status: Some(status), ..NodeClaim::new(&name, spec) };
        claim.metadata.creation_timestamp = Some(stored_time(now));
        let place = self.snapshot.claims.partition_point(|it| it.name() < claim.name());
        self.snapshot.claims.insert(place, Arc::new(claim));
        let (state, launch_token) = (InstanceState::Up, String::new());
        let instance = Instance { state, launch_token, launched_at: now, state_reason: None };
        self.instances().insert(name.clone(), instance);
        self.machines.insert(name, machine);
        self.is_stirred = true;
        Ok(())
    }

    pub fn instances(&mut self) -> &mut BTreeMap<String, Instance> {
        &mut Arc::make_mut(self.snapshot.instances.get_or_insert_default()).instances
    }

    pub fn run_machines(&mut self) -> Result<()> {
        let (second, story) = (self.second, self.story);
        let mut due = Vec::new();
        for (name, it) in &self.machines {
            let is_reclaimed = it.is_spot
                && it.ends.is_none()
                && self.random.f64() < story.interruptions_per_hour / 3600.0;
            let moments = [it.joins, it.joins + story.add_on_seconds, it.ends.unwrap_or(0)];
            if is_reclaimed || moments.contains(&second) {
                due.push((name.clone(), is_reclaimed, it.joins, it.ends));
            }
        }
        for (name, is_reclaimed, joins, ends) in due {
            if is_reclaimed {
                self.give_notice(&name)?;
            }
            let is_up = ends.is_none_or(|ends| second < ends);
            if is_up && second == joins {
                self.join(&name)?;
            }
            if is_up && second == joins + story.add_on_seconds {
                self.set_taint(&name, ADD_ON_TAINT, None)?;
            }
            if ends == Some(second) {
                self.end(&name);
            }
            self.stir();
        }
        Ok(())
    }

    fn give_notice(&mut self, name: &str) -> Result<()> {
        let deadline = Some(stored_time(Duration::from_secs(SPOT_NOTICE).after(self.now())));
        let kind = NoticeKind::SpotInterruption;
        self.status(name)?.notices.push(Notice { kind, event_id: None, code: None, deadline });
        self.machines.get_mut(name).context("no machine")?.ends = Some(self.second + SPOT_NOTICE);
        Ok(())
    }

    fn join(&mut self, name: &str) -> Result<()> {
        let status = self.status(name)?.clone();
        let kind = status.instance_type.and_then(|it| self.snapshot.catalog.get(&it));
        let size = self.snapshot.classes[0].kind.size(kind.context("no type")?);
        self.snapshot.cluster.nodes.push(Arc::new(Node {
            name: name.to_owned(),
            provider_id: Some(format!("aws:///zone/{name}")),
            labels: [(labels::ZONE.to_owned(), status.zone.unwrap_or_default())].into(),
            taints: [labels::STARTING_TAINT, ADD_ON_TAINT].map(Taint::no_schedule).into(),
            capacity: size.capacity,
            allocatable: size.allocatable,
            ready: true,
            created: Some(self.now()),
            ..Node::default()
        }));
        let daemons = self.snapshot.cluster.daemon_sets.iter().map(|it| {
            let (node, phase) = (Some(name.to_owned()), Phase::Running);
            Arc::new(Pod { node, phase, ready: true, ..it.template.clone() })
        });
        self.machines.get_mut(name).context("no machine")?.daemons = daemons.collect();
        Ok(())
    }

    fn end(&mut self, name: &str) {
        self.instances()
            .entry(name.to_owned())
            .and_modify(|it| it.state = InstanceState::Terminated);
        self.pods_on(name).into_iter().for_each(|it| self.disrupt(it));
    }

    /// Those that are not being deleted.
    pub fn pods_on(&self, node: &str) -> Vec<usize> {
        let is_there = |pod: &Pod| pod.node.as_deref() == Some(node) && pod.deleting.is_none();
        (0..self.replicas.len()).filter(|it| is_there(&self.replicas[*it].pod)).collect()
    }
}
