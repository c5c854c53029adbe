//! What EKS adds to a plain control plane: its add-ons' objects, its webhook and a volume attacher.

mod attacher;
mod webhook;

use anyhow::Result;
use kube::api::{Api, DynamicObject};
use serde_json::{Value, json};

use crate::aws::instance_types;
use crate::cluster::pki;
use crate::nodes::{ADD_ON, AddOn, Delays, EBS_DRIVER};
use crate::{ControlPlane, wait_for};

/// Its tasks run on `runtime` until that stops.
pub(crate) async fn install(
    cluster: &ControlPlane,
    delays: Delays,
    runtime: &tokio::runtime::Handle,
) -> Result<()> {
    let accelerated = instance_types().iter().filter(|it| it.gpu.is_some() || it.neuron.is_some());
    let accelerated: Vec<_> = accelerated.map(|it| it.name.as_str()).collect();
    let driver = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": {"name": EBS_DRIVER},
        "spec": {"attachRequired": true},
    });
    let objects = [
        daemon_set("aws-node", AddOn::Network, "kubernetes.io/os", &["linux"]),
        daemon_set("ebs-csi-node", AddOn::Ebs, "kubernetes.io/os", &["linux"]),
        daemon_set(
            "device-plugin",
            AddOn::Devices,
            "node.kubernetes.io/instance-type",
            &accelerated,
        ),
        driver,
        webhook::policy_definition(),
    ];
    for object in objects {
        cluster.apply(&object.to_string()).await?;
    }
    let policies = Api::<DynamicObject>::all_with(cluster.client(), &webhook::policies());
    wait_for("SecurityGroupPolicies to be served", async || {
        Ok(policies.list(&Default::default()).await?)
    })
    .await?;
    let kubeconfig = cluster.authority.admin_kubeconfig("eks")?;
    let identity = cluster.authority.server_identity()?;
    let start = runtime.spawn(async move {
        let client = pki::connect(&kubeconfig).await?;
        tokio::spawn(attacher::run(client.clone(), delays));
        webhook::serve(client, identity).await
    });
    let url = start.await??;
    cluster.apply(&webhook::configuration(&url, &cluster.authority.pem()).to_string()).await
}

/// It asks for nothing but a pod slot, and runs on the nodes whose label `key` has one of `values`.
fn daemon_set(name: &str, add_on: AddOn, key: &str, values: &[&str]) -> Value {
    let labels = json!({ADD_ON: add_on.name()});
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]);
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {
                "priorityClassName": "system-node-critical",
                "tolerations": [{"operator": "Exists"}],
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
                "containers": [{"name": "main", "image": format!("example.invalid/{name}")}],
            }},
        },
    })
}
