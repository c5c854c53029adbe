//! The real kube-scheduler accepts what `drover plan` plans, for every kind of constraint.
//!
//! The plan's nodes are made as bare Node objects. To hold a pod to its planned node without
//! touching its rules, each node has a resource of its own that only its planned pods request. The
//! scheduler then binds the pod there if, and only if, every one of its filters passes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use drover_api::labels::{ARCH, CAPACITY_TYPE, HOSTNAME, ZONE};
use drover_api::nodeclaim::Offering;
use drover_ec2::Sizing;
use drover_planner::catalog::Catalog;
use drover_planner::scheduling::offering_labels;
use drover_sandbox::{ControlPlane, drover_binary, isolated_command, wait_for};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Api, PostParams};
use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const EBS: &str = "ebs.csi.aws.com";

fn is(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

fn container(name: &str, resources: Value) -> Value {
    json!({"name": name, "image": "example.invalid/app", "resources": {"requests": resources, "limits": resources}})
}

fn asks(resources: Value) -> Value {
    json!({"containers": [container("main", resources)]})
}

fn term(app: &str, key: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

fn with(mut base: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

fn spread(app: &str, key: &str, more: Value) -> Value {
    with(with(term(app, key), json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"})), more)
}

/// Each workload as `NAMESPACE/NAME`, its number of pods and their spec.
fn workloads() -> Vec<(String, u32, Value)> {
    let sidecar =
        with(container("proxy", json!({"cpu": "300m"})), json!({"restartPolicy": "Always"}));
    let port = with(
        container("main", json!({"cpu": "50m"})),
        json!({"ports": [{"containerPort": 80, "hostPort": 8080}]}),
    );
    let large = json!({"key": "karpenter.k8s.aws/instance-cpu", "operator": "Gt", "values": ["4"]});
    let terms = json!([{"matchExpressions": [is("beta.kubernetes.io/arch", &["arm64"]), large]}]);
    let wish =
        json!([{"weight": 1, "preference": {"matchExpressions": [is(ZONE, &["us-east-1c"])]}}]);
    let affinity = |kind: &str, term: Value| json!({"affinity": {kind: {REQUIRED: [term]}}});
    let spreads = |rules: &[Value]| json!({"topologySpreadConstraints": rules});
    let policies = json!({"nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor"});
    let team = json!({"tolerations": [{"key": "team", "value": "x"}], "nodeSelector": {"drover.dev/nodepool": "team"}});
    let cases = [
        (
            "default/init",
            3,
            json!({"initContainers": [sidecar, container("setup", json!({"cpu": "2"}))]}),
        ),
        ("default/overhead", 3, json!({"runtimeClassName": "heavy"})),
        ("default/pod-level", 2, json!({"resources": {"requests": {"cpu": "3", "memory": "2Gi"}}})),
        ("default/storage", 3, asks(json!({"ephemeral-storage": "9Gi"}))),
        (
            "default/slots",
            14,
            with(
                asks(json!({"cpu": "1m"})),
                json!({"nodeSelector": {"node.kubernetes.io/instance-type": "m6g.medium"}}),
            ),
        ),
        ("default/port", 3, json!({"containers": [port]})),
        ("default/gpu", 3, asks(json!({"nvidia.com/gpu": "1"}))),
        (
            "default/neuron",
            1,
            asks(json!({"aws.amazon.com/neuron": "1", "aws.amazon.com/neuroncore": "2"})),
        ),
        ("default/efa", 2, asks(json!({"vpc.amazonaws.com/efa": "1"}))),
        (
            "default/picky",
            2,
            json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}, PREFERRED: wish}}}),
        ),
        ("default/apart", 5, affinity("podAntiAffinity", term("apart", HOSTNAME))),
        ("default/zonal", 3, affinity("podAntiAffinity", term("zonal", ZONE))),
        (
            "other/shy",
            2,
            affinity(
                "podAntiAffinity",
                with(term("init", HOSTNAME), json!({"namespaces": ["default"]})),
            ),
        ),
        ("default/beside", 4, affinity("podAffinity", term("apart", HOSTNAME))),
        (
            "other/near",
            2,
            affinity("podAffinity", with(term("picky", ZONE), json!({"namespaceSelector": {}}))),
        ),
        ("default/huddle", 3, affinity("podAffinity", term("huddle", HOSTNAME))),
        (
            "default/even",
            7,
            spreads(&[
                spread("even", ZONE, json!({"minDomains": 3})),
                spread("even", HOSTNAME, json!({"maxSkew": 2})),
            ]),
        ),
        (
            "default/keyed",
            4,
            spreads(&[spread("keyed", ZONE, json!({"matchLabelKeys": ["version"]}))]),
        ),
        (
            "default/policies",
            4,
            with(
                spreads(&[spread("policies", ZONE, policies)]),
                json!({"nodeSelector": {ARCH: "amd64"}}),
            ),
        ),
        ("default/team", 3, team),
    ];
    let small = || asks(json!({"cpu": "500m", "memory": "512Mi"}));
    let mut all: Vec<_> = cases
        .into_iter()
        .map(|(name, count, spec)| (name.to_owned(), count, with(small(), spec)))
        .collect();
    // Together these two have more volumes than a small node can attach.
    for pod in 0..2 {
        let claim = |volume| json!({"name": format!("v{volume}"), "persistentVolumeClaim": {"claimName": format!("data-{}", pod * 16 + volume)}});
        all.push((
            format!("default/db{pod}"),
            1,
            with(small(), json!({"volumes": (0..16).map(claim).collect::<Vec<_>>()})),
        ));
    }
    all
}

/// What the cluster has besides nodes and workloads.
fn setting() -> Vec<Value> {
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}}),
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"}, "handler": "vm", "overhead": {"podFixed": {"cpu": "900m"}}}),
    ];
    for name in (0..32).map(|it| format!("data-{it}")) {
        let common = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": ""});
        let terms =
            json!([{"matchExpressions": [is("topology.ebs.csi.aws.com/zone", &["us-east-1b"])]}]);
        let volume = json!({"capacity": {"storage": "1Gi"}, "csi": {"driver": EBS, "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
        let claim = json!({"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}});
        objects.push(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": with(common.clone(), volume)}));
        objects.push(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"}, "spec": with(common, claim)}));
    }
    objects
}

fn team_taints() -> Value {
    json!([{"key": "team", "value": "x", "effect": "NoSchedule"}])
}

fn yaml(objects: impl IntoIterator<Item = Value>) -> String {
    objects.into_iter().map(|it| format!("---\n{it}\n")).collect()
}

fn plan() -> Result<Vec<Value>> {
    let pool = |name: &str, more: Value| {
        let spec = json!({"nodeClassRef": {"name": "default"}, "requirements": [is(CAPACITY_TYPE, &["on-demand"])]});
        json!({"apiVersion": "drover.dev/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": {"template": {"spec": with(spec, more)}}})
    };
    let deployments = workloads().into_iter().filter_map(|(workload, count, spec)| {
        let (namespace, name) = workload.split_once('/')?;
        let template = json!({"metadata": {"labels": {"app": name, "version": "1"}}, "spec": spec});
        let spec = json!({"replicas": count, "selector": {"matchLabels": {"app": name}}, "template": template});
        Some(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace}, "spec": spec}))
    });
    let pools = [pool("default", json!({})), pool("team", json!({"taints": team_taints()}))];
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, yaml(pools.into_iter().chain(setting()).chain(deployments)))?;
    let output = isolated_command(&drover_binary("drover")?, &std::env::temp_dir())
        .args(["plan", "-o", "json", "-f"])
        .arg(file.path())
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let plan: Value = serde_json::from_slice(&output.stdout)?;
    ensure!(plan["unschedulable"] == json!([]), "{}", plan["unschedulable"]);
    plan["nodes"].as_array().cloned().context("the plan has no nodes")
}

fn seat(node: &str) -> String {
    format!("seat.example.com/{node}")
}

async fn create_node(
    cluster: &ControlPlane,
    catalog: &Catalog,
    name: &str,
    planned: &Value,
) -> Result<()> {
    let offering: Offering = serde_json::from_value(planned.clone())?;
    let instance_type = catalog.get(&offering.instance_type).context("an unknown type")?;
    let sizing = Sizing::new(&serde_json::from_value(
        json!({"subnetSelectorTerms": [], "amiFamily": "AL2023"}),
    )?);
    let size = with(
        json!(sizing.of(instance_type).allocatable.to_quantities()),
        json!({seat(name): "1000"}),
    );
    let labels = json!(offering_labels(catalog, None, &offering, Default::default()));
    let node = json!({
        "metadata": {"name": name, "labels": with(labels, json!({HOSTNAME: name, "drover.dev/nodepool": planned["pool"]}))},
        "spec": {"taints": if planned["pool"] == "team" { team_taints() } else { json!([]) }},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    });
    Api::<Node>::all(cluster.client())
        .create(&PostParams::default(), &serde_json::from_value(node)?)
        .await?;
    // The root volume takes one of the type's attachments.
    let driver = json!({"name": EBS, "nodeID": name, "allocatable": {"count": instance_type.ebs_volumes.unwrap_or(27) - 1}});
    cluster.apply(&yaml([json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}})])).await
}

async fn create_pod(
    cluster: &ControlPlane,
    workload: &str,
    mut spec: Value,
    node: &str,
) -> Result<()> {
    let (namespace, app) = workload.split_once('/').context("a workload has no namespace")?;
    for list in ["requests", "limits"] {
        spec["containers"][0]["resources"][list][seat(node)] = json!("1");
    }
    // These nodes have no kubelet, so Kubernetes soon takes them for lost.
    let mut tolerations = spec["tolerations"].as_array().cloned().unwrap_or_default();
    tolerations.extend(
        ["not-ready", "unreachable"]
            .map(|it| json!({"key": format!("node.kubernetes.io/{it}"), "operator": "Exists"})),
    );
    let metadata =
        json!({"generateName": format!("{app}-"), "labels": {"app": app, "version": "1"}});
    let pod: Pod = serde_json::from_value(
        json!({"metadata": metadata, "spec": with(spec, json!({"tolerations": tolerations}))}),
    )?;
    let pods = Api::<Pod>::namespaced(cluster.client(), namespace);
    // A new namespace refuses pods until it has its service account.
    wait_for(&format!("a pod of {workload}"), async || {
        Ok(pods.create(&PostParams::default(), &pod).await.map(drop)?)
    })
    .await
}

/// The scheduler's word on each pod that has no node.
async fn unbound(cluster: &ControlPlane) -> Result<Vec<String>> {
    let pods = cluster.pods("app").await?.into_iter().map(|it| json!(it));
    let unbound = pods.filter(|it| it["spec"]["nodeName"].is_null());
    Ok(unbound
        .map(|it| {
            format!("{}: {}", it["metadata"]["name"], it["status"]["conditions"][0]["message"])
        })
        .collect())
}

#[tokio::test]
async fn kube_scheduler_binds_every_pod_where_it_was_planned_and_refuses_one_that_was_not()
-> Result<()> {
    let _slot = drover_e2e::slot().await?;
    let (nodes, catalog) = (plan()?, drover_ec2::built_in_catalog());
    let specs: BTreeMap<_, _> =
        workloads().into_iter().map(|(name, _, spec)| (name, spec)).collect();
    let cluster = ControlPlane::start().await?;
    cluster.apply(&yaml(setting())).await?;
    let nodes: Vec<_> =
        nodes.iter().enumerate().map(|(index, it)| (format!("node-{index}"), it)).collect();
    for (name, planned) in &nodes {
        create_node(&cluster, &catalog, name, planned).await?;
    }
    for (name, planned) in &nodes {
        for (workload, count) in planned["pods"].as_object().into_iter().flatten() {
            for _ in 0..count.as_u64().unwrap_or(0) {
                create_pod(&cluster, workload, specs[workload].clone(), name).await?;
            }
        }
    }
    let wanted: u32 = workloads().iter().map(|(_, count, _)| count).sum();
    ensure!(
        cluster.pods("app").await?.len() == wanted as usize,
        "the plan does not hold {wanted} pods"
    );
    wait_for("every pod to be bound", async || {
        let waiting = unbound(&cluster).await?;
        ensure!(waiting.is_empty(), "{waiting:#?}");
        Ok(())
    })
    .await?;

    let (taken, _) = nodes
        .iter()
        .find(|(_, it)| it["pods"]["default/apart"] == 1)
        .context("no node has the pod")?;
    let second = with(specs["default/apart"].clone(), asks(json!({})));
    create_pod(&cluster, "default/apart", second, taken).await?;
    wait_for("a pod that breaks a rule to be refused", async || {
        let waiting = unbound(&cluster).await?;
        ensure!(waiting.len() == 1 && waiting[0].contains("0/"), "{waiting:?}");
        Ok(())
    })
    .await
}
