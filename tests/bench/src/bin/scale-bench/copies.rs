//! The cluster under test: copies of one real claim, its Node and one of its pods, and what
//! kube-scheduler and the Job controller do to them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_api::{NodeClaim, labels};
use drover_sandbox::{Instance, Sandbox};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::front::Front;
use crate::objects::{Kind, Objects};

/// A node has room for one more.
pub const PODS_PER_NODE: usize = 30;
pub const POD_CPU: &str = "250m";
/// Of those, on each node.
const JOBS_PER_NODE: usize = 2;
const WORKLOADS: usize = 500;
/// The pending Jobs that fill a new node.
pub const JOBS_PER_NEW_NODE: usize = 10;

pub struct Copies {
    original: Instance,
    claim_name: String,
    claim: String,
    node: String,
    pod: Value,
}

fn now() -> Value {
    json!(format!("{:.0}", Timestamp::now()))
}

fn claim_name(id: &str) -> String {
    format!("default-{id}")
}

impl Copies {
    pub async fn of(sandbox: &Sandbox, original: Instance, pod: &Pod) -> Result<Self> {
        let claim =
            sandbox.cluster.list::<NodeClaim>().await?.pop().context("there is no claim")?;
        let node = json!(sandbox.cluster.node(&original.node_name).await?).to_string();
        Ok(Self {
            original,
            claim_name: claim.name().to_owned(),
            claim: json!(claim).to_string(),
            node,
            pod: json!(pod),
        })
    }

    fn copy(&self, text: &str, id: &str) -> Result<Value> {
        let text = text.replace(&self.original.id, id).replace(&self.original.node_name, id);
        Ok(serde_json::from_str(&text.replace(&self.claim_name, &claim_name(id)))?)
    }

    /// The first hundredth of the nodes are draining: half are deleted, and half consolidated.
    pub fn running(&self, ids: &[String]) -> Result<Objects> {
        let mut objects = Objects::default();
        for (index, id) in ids.iter().enumerate() {
            let mut claim = self.copy(&self.claim, id)?;
            if index < ids.len() / 200 {
                claim["metadata"]["deletionTimestamp"] = now();
            } else if index < ids.len() / 100 {
                let departure = drover_planner::reason::DepartureReason::Underutilized
                    .replacing_first("", Timestamp::now());
                claim["status"]["departure"] = json!(departure);
                claim["status"]["departure"]["priceCeiling"] = json!(0.1);
            }
            objects.preload(Kind::Claim, claim);
            objects.preload(Kind::Node, self.copy(&self.node, id)?);
            for slot in 0..PODS_PER_NODE {
                let (name, workload) =
                    (format!("{id}-{slot}"), (index * PODS_PER_NODE + slot) * 7 % WORKLOADS);
                let mut pod = if slot < JOBS_PER_NODE {
                    self.job(&name, POD_CPU)
                } else {
                    self.replica(&name, workload)
                };
                pod["spec"]["nodeName"] = json!(id);
                objects.preload(Kind::Pod, pod);
            }
        }
        objects.preload(Kind::Pod, self.unschedulable_job("too-large", "1000"));
        Ok(objects)
    }

    fn owned(&self, name: &str, kind: &str, owner: &str) -> Value {
        let mut pod = self.pod.clone();
        let owners = json!([{"apiVersion": "v1", "kind": kind, "name": owner, "uid": owner, "controller": true}]);
        let metadata =
            json!({"name": name, "uid": name, "ownerReferences": owners, "labels": {"app": owner}});
        json_patch::merge(&mut pod["metadata"], &metadata);
        pod
    }

    /// A third of the workloads prefer to be spread over zones.
    fn replica(&self, name: &str, workload: usize) -> Value {
        let app = format!("web{workload}");
        let mut pod = self.owned(name, "ReplicaSet", &app);
        if workload.is_multiple_of(3) {
            pod["spec"]["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": labels::ZONE, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": {"app": app}}}]);
        }
        pod
    }

    fn job(&self, name: &str, cpu: &str) -> Value {
        let mut pod = self.owned(name, "Job", name);
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(cpu);
        pod
    }

    fn pending_job(&self, name: &str, cpu: &str) -> Value {
        let mut pod = self.job(name, cpu);
        let change = json!({"metadata": {"creationTimestamp": now()}, "spec": {"nodeName": null}});
        json_patch::merge(&mut pod, &change);
        pod["status"] = json!({"phase": "Pending"});
        pod
    }

    pub fn unschedulable_job(&self, name: &str, cpu: &str) -> Value {
        let mut pod = self.pending_job(name, cpu);
        pod["status"]["conditions"] =
            json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
        pod
    }

    /// Makes one change a second for each hundred nodes. A Job ends, and the next is created, bound
    /// to the same node, and becomes Ready.
    pub async fn churn(&self, front: &Front, ids: &[String]) {
        let mut ticks = tokio::time::interval(Duration::from_secs_f64(100.0 / ids.len() as f64));
        for (run, id) in ids[ids.len() / 100..].iter().cycle().enumerate() {
            let name = format!("{id}-0-{run}");
            ticks.tick().await;
            let ending = front
                .objects()
                .all(Kind::Pod)
                .range(format!("{id}-0")..)
                .next()
                .map(|it| it.0.clone());
            front.objects().delete(Kind::Pod, &ending.unwrap_or_default());
            ticks.tick().await;
            front.objects().put(Kind::Pod, self.pending_job(&name, POD_CPU));
            ticks.tick().await;
            front.objects().edit(Kind::Pod, &name, |pod| pod["spec"]["nodeName"] = json!(id));
            ticks.tick().await;
            front
                .objects()
                .edit(Kind::Pod, &name, |pod| pod["status"] = self.pod["status"].clone());
        }
    }

    /// Claims whose instances are booting, and the Jobs that wait for them.
    pub fn add_booting(&self, objects: &mut Objects, ids: &[String]) -> Result<()> {
        for id in ids {
            let mut claim = self.copy(&self.claim, id)?;
            let launched = json!([{"type": "Launched", "status": "True", "reason": "Launched", "message": "", "lastTransitionTime": now()}]);
            let status = json!({"phase": "Booting", "nodeName": null, "conditions": launched});
            json_patch::merge(&mut claim, &json!({"spec": {"agent": false}, "status": status}));
            objects.put(Kind::Claim, claim);
        }
        for job in 0..ids.len() * JOBS_PER_NEW_NODE {
            objects.put(Kind::Pod, self.unschedulable_job(&format!("waiting-{job}"), "750m"));
        }
        Ok(())
    }

    /// Their Nodes register, and are Ready at once.
    pub fn join(&self, objects: &mut Objects, ids: &[String]) -> Result<()> {
        for id in ids {
            let mut node = self.copy(&self.node, id)?;
            let taints = json!([{"key": labels::STARTING_TAINT, "effect": "NoSchedule"}]);
            json_patch::merge(
                &mut node,
                &json!({"metadata": {"labels": {labels::NODE_CLAIM: null}}, "spec": {"taints": taints}}),
            );
            objects.put(Kind::Node, node);
        }
        Ok(())
    }
}

/// Binds to each node that has lost its starting taint the Jobs that tolerate its reservation.
pub struct Scheduler {
    pub closed: BTreeSet<String>,
}

impl Scheduler {
    pub fn bind(&mut self, objects: &mut Objects) {
        let is_open = |id: &String| {
            objects.all(Kind::Node).get(id).is_some_and(|it| !it.contains(labels::STARTING_TAINT))
        };
        let opened: BTreeSet<_> = self.closed.extract_if(.., is_open).collect();
        let waiting = objects.all(Kind::Pod).range("waiting-".to_owned().."waiting.".to_owned());
        let admitted = waiting.filter(|_| !opened.is_empty()).filter_map(|(name, text)| {
            let id = text.rsplit_once("\"default-i-")?.1.split('"').next()?;
            Some((name.clone(), opened.get(&format!("i-{id}"))?))
        });
        for (name, id) in admitted.collect::<Vec<_>>() {
            let change = json!({"spec": {"nodeName": id}, "status": {"conditions": null}});
            objects.edit(Kind::Pod, &name, |pod| json_patch::merge(pod, &change));
        }
    }
}

/// How many of these instances' claims are in service.
pub fn initialized(objects: &Objects, ids: &[String]) -> usize {
    let claims = ids.iter().filter_map(|id| objects.all(Kind::Claim).get(&claim_name(id)));
    claims.filter(|it| it.contains("\"Initialized\"")).count()
}
