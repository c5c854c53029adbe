//! Other programs that launch nodes for the same pods, or delete the same queue's messages.

use anyhow::Result;
use drover_cloud::doctor::Finding;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Container;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::connect::{call, call_unless_gone};

/// What the last part of their images' names holds.
const AUTOSCALERS: [&str; 3] =
    ["cluster-autoscaler", "kubernetes-cluster-controller", "spotinst-kubernetes-controller"];
/// Those by which Karpenter and aws-node-termination-handler are told their queue.
const QUEUE_VARIABLES: [&str; 2] = ["INTERRUPTION_QUEUE", "QUEUE_URL"];

pub(super) async fn find(client: &Client) -> Result<Vec<Finding>> {
    let deployments =
        call(Api::<Deployment>::all(client.clone()).list(&ListParams::default())).await?.items;
    let running = deployments.iter().filter(|it| it.spec.replicas != Some(0));
    let own_queue = deployments.iter().find_map(|it| queue_name(it, &["DROVER_QUEUE_URL"]));
    let mut findings = Vec::new();
    for deployment in running {
        let (namespace, name) = (deployment.namespace().unwrap_or_default(), deployment.name_any());
        let mut images =
            containers(deployment).filter_map(|it| it.image.as_ref()?.rsplit('/').next());
        if images.any(|image| AUTOSCALERS.iter().any(|it| image.starts_with(it))) {
            findings.push(Finding::warning(
                format!("Deployment {namespace}/{name} is an autoscaler, and both would launch for a pod that suits both"),
                format!("keep their pods apart with taints, or: kubectl -n {namespace} scale deployment {name} --replicas 0"),
            ));
        }
        if own_queue.is_some() && queue_name(deployment, &QUEUE_VARIABLES) == own_queue {
            findings.push(Finding::failed(
                format!(
                    "Deployment {namespace}/{name} reads drover's queue, and deletes its messages"
                ),
                "give drover a queue of its own",
            ));
        }
    }
    for pool in
        karpenter_pools(client).await?.iter().filter(|it| can_launch(&it.data["spec"]["limits"]))
    {
        let name = pool.name_any();
        findings.push(Finding::warning(
            format!("Karpenter's NodePool {name} can still launch, and both would launch for a pod that suits both"),
            format!(r#"kubectl patch nodepools.karpenter.sh {name} --type merge -p '{{"spec": {{"limits": {{"cpu": "0"}}}}}}'"#),
        ));
    }
    Ok(if findings.is_empty() {
        vec![Finding::passed("nothing else launches nodes or reads the queue")]
    } else {
        findings
    })
}

async fn karpenter_pools(client: &Client) -> Result<Vec<DynamicObject>> {
    for (version, kind) in
        [("v1", "NodePool"), ("v1beta1", "NodePool"), ("v1alpha5", "Provisioner")]
    {
        let api = Api::all_with(
            client.clone(),
            &ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", version, kind)),
        );
        if let Some(pools) = call_unless_gone(api.list(&ListParams::default())).await? {
            return Ok(pools.items);
        }
    }
    Ok(Vec::new())
}

fn can_launch(limits: &Value) -> bool {
    let limits = limits.get("resources").unwrap_or(limits);
    !["cpu", "memory", "nodes"].iter().any(|it| limits[it] == 0 || limits[it] == "0")
}

fn containers(deployment: &Deployment) -> impl Iterator<Item = &Container> {
    deployment.spec.template.spec.iter().flat_map(|it| &it.containers)
}

fn queue_name<'a>(deployment: &'a Deployment, variables: &[&str]) -> Option<&'a str> {
    let mut all = containers(deployment).flat_map(|it| it.env.iter().flatten());
    all.find(|it| variables.contains(&it.name.as_str()))?.value.as_ref()?.rsplit('/').next()
}
