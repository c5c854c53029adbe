//! What a kubelet does for one Node, all with the node's own identity.

use std::time::Duration;

use anyhow::{Context, Result};
use drover_api::labels;
use drover_planner::catalog::InstanceType;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::add_ons::{CLOUD_TAINT, EBS_TAINT};
use super::size;
use super::user_data::{Boot, System};
use crate::aws::{Instance, REGION, instance_type, zone_id};

/// The controller manager waits 50 s for a renewal. A real kubelet renews every 10 s.
const LEASE_RENEWAL: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(super) struct Kubelet {
    pub(super) client: Client,
    pub(super) node: String,
    pub(super) kind: &'static InstanceType,
    pub(super) is_windows: bool,
}

/// The Node that an instance registers.
pub(super) fn describe(
    instance: &Instance,
    boot: &Boot,
    version: &str,
    memory_overhead: f64,
) -> Result<Value> {
    let kind = instance_type(&instance.instance_type).context("unknown instance type")?;
    let (capacity, allocatable) = size::of(kind, boot, instance.disk_gib, memory_overhead)?;
    let os = if boot.system == System::Windows { "windows" } else { "linux" };
    let mut node_labels = boot.labels.clone();
    let known = [
        (labels::HOSTNAME, instance.node_name.as_str()),
        (labels::ARCH, &kind.arch),
        (labels::OS, os),
        (labels::INSTANCE_TYPE, &kind.name),
        (labels::REGION, REGION),
        (labels::ZONE, &instance.zone),
        (labels::ZONE_ID, &zone_id(&instance.zone)),
    ];
    node_labels.extend(known.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let mut taints = boot.taints.clone();
    let ebs = (boot.system != System::Windows).then_some((EBS_TAINT, "NoExecute"));
    for (key, effect) in [(CLOUD_TAINT, "NoSchedule")].into_iter().chain(ebs) {
        if taints.iter().all(|taint| taint["key"] != key) {
            taints.push(json!({"key": key, "value": "true", "effect": effect}));
        }
    }
    let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
    Ok(json!({
        "metadata": {"name": instance.node_name, "labels": node_labels, "annotations": annotations},
        "spec": {"providerID": format!("aws:///{}/{}", instance.zone, instance.id), "taints": taints},
        "status": {
            "capacity": capacity,
            "allocatable": allocatable,
            "conditions": [ready("False", "KubeletNotReady")],
            "addresses": [
                {"type": "InternalIP", "address": instance.private_ip},
                {"type": "InternalDNS", "address": instance.node_name},
            ],
            "nodeInfo": {
                "architecture": kind.arch,
                "operatingSystem": os,
                "kubeletVersion": version,
                "bootID": format!("{}-{}", instance.id, instance.boots),
            },
        },
    }))
}

fn ready(status: &str, reason: &str) -> Value {
    let now = Timestamp::now();
    json!({"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now})
}

impl Kubelet {
    /// Creates the Node. After a reboot it reports anew, with no devices until their plugin is back.
    pub(super) async fn register(&self, node: &Value) -> Result<()> {
        let nodes = Api::<Node>::all(self.client.clone());
        match nodes.create(&Default::default(), &serde_json::from_value(node.clone())?).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {
                let mut status = node["status"].clone();
                for device in size::accelerators(self.kind).into_keys() {
                    (status["capacity"][device], status["allocatable"][device]) =
                        ("0".into(), "0".into());
                }
                self.report(&status).await
            }
            created => Ok(created.map(drop)?),
        }
    }

    pub(super) async fn report_ready(&self, resources: &size::Resources) -> Result<()> {
        let conditions = [ready("True", "KubeletReady")];
        self.report(
            &json!({"conditions": conditions, "capacity": resources, "allocatable": resources}),
        )
        .await
    }

    pub(super) async fn report_resources(&self, resources: &size::Resources) -> Result<()> {
        self.report(&json!({"capacity": resources, "allocatable": resources})).await
    }

    /// What a kubelet says during a graceful shutdown.
    pub(super) async fn report_shutdown(&self) -> Result<()> {
        self.report(&json!({"conditions": [ready("False", "KubeletNotReady")]})).await
    }

    async fn report(&self, status: &Value) -> Result<()> {
        let patch = Patch::Strategic(json!({"status": status}));
        Api::<Node>::all(self.client.clone())
            .patch_status(&self.node, &Default::default(), &patch)
            .await?;
        Ok(())
    }

    /// Renews the node's Lease for ever.
    pub(super) async fn heartbeat(&self, complain: impl Fn(&str)) {
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        loop {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": self.node},
                "spec": {"holderIdentity": self.node, "leaseDurationSeconds": 40, "renewTime": format!("{:.6}", Timestamp::now())},
            });
            if let Err(error) = leases
                .patch(&self.node, &PatchParams::apply("kubelet").force(), &Patch::Apply(lease))
                .await
            {
                complain(&format!("cannot renew the Lease: {error}"));
            }
            tokio::time::sleep(LEASE_RENEWAL).await;
        }
    }
}
