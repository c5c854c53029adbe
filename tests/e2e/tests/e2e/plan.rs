//! `drover plan` on manifests as users have them. None of this needs a cluster.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use drover_e2e::{deployment, pool};
use drover_sandbox::{drover_binary, isolated_command};
use serde_json::{Value, json};

/// The plan of some files and a text, or else what was said on stderr.
fn plan(files: &[&Path], text: &str) -> Result<Value> {
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("app.yaml"), text)?;
    let mut command = isolated_command(&drover_binary("drover")?, home.path());
    command.current_dir(home.path()).args(["plan", "-o", "json", "-f", "app.yaml"]);
    let output = command.args(files.iter().flat_map(|it| [Path::new("-f"), it])).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// How many pods of each workload get new nodes.
fn pods(plan: &Value) -> Value {
    let mut counts: BTreeMap<&String, u64> = BTreeMap::new();
    let nodes = plan["nodes"].as_array().into_iter().flatten();
    for (workload, count) in nodes.filter_map(|it| it["pods"].as_object()).flatten() {
        *counts.entry(workload).or_default() += count.as_u64().unwrap_or(0);
    }
    json!(counts)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let files: Vec<_> = folder.read_dir()?.map(|it| Ok(it?.path())).collect::<Result<_>>()?;
    ensure!(!files.is_empty(), "{} is empty", folder.display());
    Ok(files)
}

#[test]
fn the_json_gives_the_nodes_what_fits_nowhere_and_the_cost() -> Result<()> {
    let text = [pool("main", false), deployment("web", 1, "1"), deployment("huge", 2, "8")];
    let reason = "pool main: the pod requests 8 of cpu, and no allowed instance type has more than 1.93 to spare";
    let expected = json!({
        "nodes": [{
            "pool": "main", "instanceType": "c5.large", "zone": "us-east-1a", "capacityType": "on-demand",
            "pricePerHour": 0.085, "pods": {"default/web": 1},
        }],
        "unschedulable": [{"workload": "default/huge", "count": 2, "reason": reason}],
        "costPerHour": 0.085,
        "billPerHour": 0.08719178,
    });
    assert_eq!(plan(&[], &text.join("---"))?, expected);
    Ok(())
}

#[test]
fn each_kind_of_workload_counts_its_pods_and_each_pod_counts_once() -> Result<()> {
    let text = "
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: skipped}}
- {apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: &pod {containers: [{name: a, resources: {limits: {cpu: 0.5}}}]}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: logs}, spec: {template: {spec: *pod}}}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: data}, spec: {replicas: 3, template: {spec: *pod}}}
- {apiVersion: batch/v1, kind: Job, metadata: {generateName: once-}, spec: {parallelism: 5, completions: 2, template: {spec: *pod}}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {jobTemplate: {spec: {template: {spec: *pod}}}}}
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 4, template: {spec: *pod}}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: web-abc, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: a, controller: true}]}
  spec: {replicas: 4, template: {spec: *pod}}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-abc-1
    labels: {pod-template-hash: abc}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: b, controller: true}]
  spec: *pod
";
    let expected = json!({"data/db": 3, "default/bare": 1, "default/nightly": 1, "default/once": 2, "default/web": 4});
    assert_eq!(pods(&plan(&[], text)?), expected);
    Ok(())
}

#[test]
fn given_nodes_are_used_first_and_limit_ranges_fill_in_requests() -> Result<()> {
    let text = "
{apiVersion: v1, kind: Node, metadata: {name: old}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 10}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, defaultRequest: {cpu: 2}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 5, template: {spec: {containers: [{name: a}]}}}}
";
    assert_eq!(pods(&plan(&[], text)?), json!({"default/web": 3}));
    Ok(())
}

#[test]
fn a_mistake_is_named_with_its_file_line_and_field() {
    let said = |text: String| plan(&[], &text).unwrap_err().to_string();
    let quantity = said(deployment("web", 1, "2 cores"));
    assert!(quantity.contains("app.yaml:11") && quantity.contains("requests.cpu"), "{quantity}");
    let too_many = said(deployment("web", 2_000_000_000, "1"));
    assert!(too_many.contains("app.yaml:6") && too_many.contains("1000000"), "{too_many}");
}

#[test]
fn each_example_pool_holds_the_example_workload() -> Result<()> {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    for file in files_in(&examples.join("pools"))? {
        let plan = plan(&[&file, &examples.join("workloads/store.yaml")], "")?;
        assert!(plan["unschedulable"] == json!([]) && pods(&plan) != json!({}), "{file:?}: {plan}");
    }
    Ok(())
}

#[test]
#[ignore = "needs DROVER_REFERENCE_DIR: make test-reference"]
fn the_reference_workloads_plan() -> Result<()> {
    let reference = std::env::var("DROVER_REFERENCE_DIR")?;
    for file in files_in(&Path::new(&reference).canonicalize()?.join("corpus/workloads"))? {
        plan(&[&file], "")?;
    }
    Ok(())
}

#[test]
fn operators_and_autoscalers_count_their_pods() -> Result<()> {
    let text = "
apiVersion: v1
kind: List
items:
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: &pod {spec: {containers: [{name: a}]}}}}
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {minReplicas: 5, scaleTargetRef: {kind: Deployment, name: web}}}
- {apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: shop}, spec: {replicas: 2, workloadRef: {kind: Deployment, name: web}}}
- {apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: dumped}, spec: {replicas: 3, template: *pod}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: dumped-1, ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Rollout, name: dumped, uid: a}]}
  spec: {replicas: 3, template: *pod}
- apiVersion: ray.io/v1
  kind: RayJob
  metadata: {name: ray}
  spec: {rayClusterSpec: {headGroupSpec: {template: *pod}, workerGroupSpecs: [{groupName: cpu, minReplicas: 2, numOfHosts: 2, template: *pod}]}}
- {apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: llm}, spec: {replicas: 2, leaderWorkerTemplate: {size: 4, workerTemplate: *pod}}}
- {apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: set}, spec: {replicatedJobs: [{name: a, replicas: 2, template: {spec: {parallelism: 3, template: *pod}}}]}}
";
    let expected = json!({
        "default/web": 5, "default/shop": 2, "default/dumped-1": 3, "default/ray-head": 1, "default/ray-cpu": 4,
        "default/llm-leader": 2, "default/llm-worker": 6, "default/set-a": 6,
    });
    assert_eq!(pods(&plan(&[], text)?), expected);
    Ok(())
}

#[test]
fn a_spark_executor_requests_its_heap_and_its_overhead() -> Result<()> {
    let spark = "
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: etl}
spec: {type: Python, executor: {instances: 3, cores: 1, memory: 20g}}";
    let plan = plan(&[], &[&pool("main", false), spark].join("---"))?;
    assert_eq!(pods(&plan), json!({"default/etl-driver": 1}));
    let left = &plan["unschedulable"][0];
    assert!(left["count"] == 3 && left["reason"].to_string().contains("28Gi of memory"), "{left}");
    Ok(())
}

#[test]
fn what_may_make_pods_and_gets_no_room_is_named() -> Result<()> {
    let text = "
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: harmless}}
- {apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: harmless}}
- {apiVersion: app/v1, kind: Deployment, metadata: {name: a}}
- {apiVersion: apps/v1, kind: Deploymnet, metadata: {name: b}}
- {apiVersion: example.com/v1, kind: Database, metadata: {name: c}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: d}, spec: {template: {spec: {nodeSelector: {a: b}, containers: [{name: a}]}}}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: runs}, spec: {template: {spec: {containers: [{name: a}]}}}}
";
    let plan = plan(&[], text)?;
    let named: Vec<_> =
        plan["skipped"].as_array().into_iter().flatten().map(|it| &it["object"]).collect();
    assert_eq!(named, ["Deployment/a", "Deploymnet/b", "Database/c", "DaemonSet/default/d"]);
    Ok(())
}

#[test]
fn appended_lists_and_json_objects_in_a_row_are_read_whole() -> Result<()> {
    let pod = |name| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [{"name": "a"}]}});
    let list = |name| format!("apiVersion: v1\nitems:\n- {}\nkind: List\n", pod(name));
    let (a, b) = (pod("a"), pod("b"));
    for text in [list("a") + &list("b"), format!("{a}{b}"), format!("{a:#}\r\n\r\n{b:#}\r\n")] {
        assert_eq!(pods(&plan(&[], &text)?), json!({"default/a": 1, "default/b": 1}), "{text}");
    }
    Ok(())
}
