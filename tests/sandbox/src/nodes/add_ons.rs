//! What makes a Node usable after it has registered. Each part comes in its own time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::Instant;

use super::kubelet::Kubelet;
use super::{Nodes, size};
use crate::aws::TICK;

/// On a pod: the add-on that it is. The add-on works only on a node where such a pod runs.
pub const ADD_ON: &str = "sandbox.drover.dev/add-on";
pub(crate) const EBS_DRIVER: &str = "ebs.csi.aws.com";
pub(crate) const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";
pub(crate) const WINDOWS_ADDRESS: &str = "vpc.amazonaws.com/PrivateIPv4Address";
pub(super) const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub(super) const EBS_TAINT: &str = "ebs.csi.aws.com/agent-not-ready";
const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum AddOn {
    /// Lifts the cloud provider's taint
    CloudController,
    /// Makes the Node Ready, and offers its interfaces and addresses
    Network,
    /// Writes the CSINode, and lifts the driver's taint
    Ebs,
    /// Offers the GPUs and Neuron devices
    Devices,
    /// Attaches and detaches volumes
    Volumes,
}

impl AddOn {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
    }
}

/// How long each add-on takes. A change also applies to those that are under way.
#[derive(Clone)]
pub(crate) struct Delays {
    usual: Duration,
    /// `None` is never.
    changed: Arc<Mutex<HashMap<AddOn, Option<Duration>>>>,
}

impl Delays {
    pub(crate) fn new(usual: Duration) -> Self {
        Self { usual, changed: Arc::default() }
    }

    pub(crate) fn of(&self, add_on: AddOn) -> Option<Duration> {
        let changed = self.changed.lock().unwrap_or_else(PoisonError::into_inner);
        changed.get(&add_on).copied().unwrap_or(Some(self.usual))
    }

    pub(crate) fn set(&self, add_on: AddOn, delay: Option<Duration>) {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner).insert(add_on, delay);
    }

    pub(crate) fn reset(&self) {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl Nodes {
    /// Ends when every add-on that the node has use for is at work.
    pub(super) async fn run_add_ons(&self, kubelet: &Kubelet) {
        let Kubelet { kind, is_windows, .. } = *kubelet;
        let cloud = self.run_add_on(AddOn::CloudController, kubelet, false, || async {
            self.lift_taint(&kubelet.node, CLOUD_TAINT).await
        });
        let with_network = async {
            // Windows has its network plugin in the image.
            self.run_add_on(AddOn::Network, kubelet, !is_windows, || async {
                kubelet.report_ready(&size::network_resources(kind, is_windows)).await
            })
            .await;
            let ebs = self.run_add_on(AddOn::Ebs, kubelet, true, || async {
                kubelet.register_ebs_driver().await?;
                self.lift_taint(&kubelet.node, EBS_TAINT).await
            });
            let devices = self.run_add_on(AddOn::Devices, kubelet, true, || async {
                match kubelet.publish_gpus(self.admin().await?).await? {
                    true => Ok(()),
                    false => kubelet.report_resources(&size::accelerators(kind)).await,
                }
            });
            let has_devices = !size::accelerators(kind).is_empty();
            tokio::join!(when(!is_windows, ebs), when(has_devices, devices));
        };
        tokio::join!(cloud, with_network);
    }

    async fn run_add_on<F: Future<Output = Result<()>>>(
        &self,
        add_on: AddOn,
        kubelet: &Kubelet,
        needs_pod: bool,
        work: impl Fn() -> F,
    ) {
        let pod = (kubelet.node.clone(), add_on.name());
        while needs_pod && !self.lock().add_on_pods.contains(&pod) {
            tokio::time::sleep(TICK).await;
        }
        // So that the order differs from node to node.
        let (since, factor) = (Instant::now(), 0.5 + fastrand::f64());
        while self.delays.of(add_on).is_none_or(|delay| since.elapsed() < delay.mul_f64(factor)) {
            tokio::time::sleep(TICK).await;
        }
        while work().await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
    }

    /// A kubelet may not change taints, so this is done as an add-on's own account would.
    async fn lift_taint(&self, name: &str, key: &str) -> Result<()> {
        let nodes = Api::<Node>::all(self.admin().await?);
        let node = nodes.get(name).await?;
        let mut taints = node.spec.and_then(|it| it.taints).unwrap_or_default();
        taints.retain(|taint| taint.key != key);
        let metadata = json!({"resourceVersion": node.metadata.resource_version});
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"taints": taints}}));
        nodes.patch(name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

async fn when(is_wanted: bool, work: impl Future<Output = ()>) {
    if is_wanted {
        work.await;
    }
}

impl Kubelet {
    /// The driver leaves out the root volume and the interfaces that are attached, as one is here.
    async fn register_ebs_driver(&self) -> Result<()> {
        let node = Api::<Node>::all(self.client.clone()).get(&self.node).await?;
        let count = self.kind.ebs_volumes.unwrap_or(27) - 2;
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": node.metadata.uid});
        let csi_node = serde_json::from_value(json!({
            "metadata": {"name": self.node, "ownerReferences": [owner]},
            "spec": {"drivers": [{"name": EBS_DRIVER, "nodeID": self.node, "allocatable": {"count": count}}]},
        }))?;
        match Api::<CSINode>::all(self.client.clone()).create(&Default::default(), &csi_node).await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            created => Ok(created.map(drop)?),
        }
    }
}
