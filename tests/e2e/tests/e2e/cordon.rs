//! The cordon that a notice begins with, against a real API server.

use anyhow::Result;
use drover_drain::{CORDONED_BY, Drainer};
use drover_sandbox::{ControlPlane, wait_for};
use k8s_openapi::api::core::v1::Node;
use kube::config::Kubeconfig;
use kube::{Api, Config, ResourceExt};

const CLUSTER: &str = "
apiVersion: v1
kind: Node
metadata: {name: untouched, labels: {a: b}, annotations: {a: b}}
---
apiVersion: v1
kind: Node
metadata: {name: cordoned-by-hand, labels: {a: b}, annotations: {a: b}}
spec: {unschedulable: true}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: patcher}
rules: [{apiGroups: [''], resources: [nodes], verbs: [patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: patcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: patcher}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: patcher}]
";

/// The drainer may not read nodes, so it fails wherever its first request is not enough.
#[tokio::test]
async fn one_request_cordons_a_node_unless_somebody_else_has() -> Result<()> {
    let _slot = drover_e2e::slot().await?;
    let cluster = ControlPlane::start().await?;
    cluster.apply(CLUSTER).await?;
    let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.auth_info.impersonate = Some("patcher".to_owned());
    let drainer = Drainer::new(config)?;
    let nodes = Api::<Node>::all(cluster.client());

    let cordon = async || Ok(drainer.cordon_at_once("untouched", "test", true).await?);
    wait_for("the rights to take effect", cordon).await?;
    let node = nodes.get("untouched").await?;
    assert_eq!(node.annotations()[CORDONED_BY], "test");
    assert!(node.labels().contains_key("node.kubernetes.io/exclude-from-external-load-balancers"));
    assert_eq!(node.spec.and_then(|it| it.unschedulable), Some(true));

    let refused = drainer.cordon_at_once("cordoned-by-hand", "test", true).await;
    assert_eq!(refused.err().and_then(|it| it.status()), Some(403));
    assert!(!nodes.get("cordoned-by-hand").await?.annotations().contains_key(CORDONED_BY));
    Ok(())
}
