//! Sums over a set of nodes.

use drover_api::CapacityType;
use drover_api::nodeclaim::Phase;
use serde::Serialize;

use super::{Health, NodeStatus, Use};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    /// Those that are starting or leaving included.
    pub nodes: usize,
    pub starting: usize,
    pub leaving: usize,
    pub pods: usize,
    /// US dollars.
    pub cost_per_hour: f64,
    /// Of the vCPUs, from 0 to 1. `None` while there are none.
    pub spot_share: Option<f64>,
    /// In cores.
    pub cpu: Use,
    /// In bytes.
    pub memory: Use,
    pub gpus: Use,
    /// A node that is starting or leaving counts only if it has a fault.
    pub health: HealthCounts,
    /// Of the nodes that have GPUs.
    pub gpu_health: HealthCounts,
}

/// Numbers of nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HealthCounts {
    pub healthy: usize,
    pub faulty: usize,
    pub unknown: usize,
}

impl HealthCounts {
    fn count(&mut self, health: Health) {
        match health {
            Health::Healthy => self.healthy += 1,
            Health::Faulty => self.faulty += 1,
            Health::Unknown => self.unknown += 1,
        }
    }
}

impl Totals {
    pub(super) fn of<'a>(nodes: impl IntoIterator<Item = &'a NodeStatus>) -> Self {
        let mut totals = Self::default();
        let (mut vcpus, mut spot_vcpus) = (0.0, 0.0);
        for node in nodes {
            totals.add(node);
            vcpus += node.vcpus;
            if node.capacity_type == CapacityType::Spot {
                spot_vcpus += node.vcpus;
            }
        }
        totals.spot_share = (vcpus > 0.0).then(|| spot_vcpus / vcpus);
        totals.cost_per_hour = crate::dollars(totals.cost_per_hour);
        totals
    }

    fn add(&mut self, node: &NodeStatus) {
        let leaving = node.departure.is_some() || node.phase > Phase::Running;
        let starting = !leaving && node.phase < Phase::Running;
        self.nodes += 1;
        self.starting += usize::from(starting);
        self.leaving += usize::from(leaving);
        self.pods += node.pods;
        self.cost_per_hour += node.price_per_hour;
        self.cpu.add(node.cpu);
        self.memory.add(node.memory);
        self.gpus.add(node.gpus);
        if node.health == Health::Faulty || !(starting || leaving) {
            self.health.count(node.health);
        }
        if let Some(health) = node.gpu_health {
            self.gpu_health.count(health);
        }
    }
}
