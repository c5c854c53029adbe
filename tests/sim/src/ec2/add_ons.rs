//! What makes a Node usable after it has registered. Each part comes in its own time.

use serde_json::{Value, json};

use super::CATALOG;
use crate::api::{CSI_NODES, NODES, items};
use crate::faults::Injected;
use crate::scenario::{GPU, STARTUP_TAINT, one_of};
use crate::world::{Seconds, World};

pub const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// No pool declares it.
pub const FOREIGN_TAINT: &str = "example.com/quarantine";
pub const NETWORK: &str = "network";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddOn {
    CloudController,
    Network,
    StartupTaint,
    EbsDriver,
    Devices,
}

impl World {
    /// Each add-on, with when it is at work if all goes well.
    pub(super) fn draw_add_ons(&mut self) -> Vec<(AddOn, Seconds)> {
        let mut delay = || one_of(&mut self.rng, [0, 0, 0, 1, 1, 2, 8, 40]);
        let (cloud, network) = (delay(), delay());
        let later = [AddOn::StartupTaint, AddOn::EbsDriver, AddOn::Devices]
            .map(|it| (it, network + delay()));
        let all =
            [(AddOn::CloudController, cloud), (AddOn::Network, network)].into_iter().chain(later);
        all.map(|(add_on, delay)| (add_on, self.now() + delay)).collect()
    }

    pub(super) fn run_add_ons(&mut self, id: &str) {
        for (add_on, at) in self.ec2.machines[id].add_ons.clone() {
            let machine = &self.ec2.machines[id];
            let has_gpu =
                CATALOG.get(&machine.launched.instance_type).is_some_and(|it| it.gpu.is_some());
            let can_start = match add_on {
                AddOn::CloudController => true,
                AddOn::Network => self.has_daemon(id, NETWORK),
                AddOn::Devices if has_gpu && self.faults.has(&Injected::NoDevices) => false,
                _ => machine.has(AddOn::Network),
            };
            if !can_start || !self.is_due(at) {
                continue;
            }
            self.ec2
                .machines
                .entry(id.to_owned())
                .and_modify(|it| it.add_ons.retain(|it| it.0 != add_on));
            match add_on {
                AddOn::CloudController => self.lift_taint(id, CLOUD_TAINT),
                AddOn::Network => self.mark(id, "True"),
                AddOn::StartupTaint => self.lift_taint(id, STARTUP_TAINT),
                AddOn::EbsDriver if self.scenario.workloads.values().any(|it| it.is_stateful) => {
                    let driver = json!({"name": "ebs.csi.aws.com", "nodeID": id, "allocatable": {"count": 25}});
                    self.create(
                        CSI_NODES,
                        json!({"metadata": {"name": id}, "spec": {"drivers": [driver]}}),
                    );
                }
                AddOn::Devices if has_gpu => self.offer_gpus(id, 1),
                AddOn::EbsDriver | AddOn::Devices => {}
            }
        }
    }

    pub fn offer_gpus(&mut self, node: &str, healthy: u32) {
        self.edit(NODES, node, |node| {
            node["status"]["capacity"][GPU] = "1".into();
            node["status"]["allocatable"][GPU] = healthy.to_string().into();
        });
    }

    pub fn lift_taint(&mut self, node: &str, key: &str) {
        self.edit(NODES, node, |node| {
            let kept = items(&node["spec"]["taints"]).iter().filter(|it| it["key"] != key);
            node["spec"]["taints"] = kept.cloned().collect::<Value>();
        });
    }
}
