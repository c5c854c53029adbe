//! Kubernetes' own part: ReplicaSets, StatefulSets, the scheduler, kubelets and PodDisruptionBudgets.

use drover_api::labels;
use serde_json::{Value, json};

use crate::api::{NODES, POD_BUDGETS, PODS, is_daemon, is_deleting, is_ready, items, name, text};
use crate::ec2::Flaw;
use crate::faults::Injected;
use crate::scenario::{GPU, Workload};
use crate::world::{Seconds, World, second, timestamp};

const GRACE: Seconds = 30;
/// How long a silent node's pods stay before Kubernetes deletes them.
const TOLERATION: Seconds = 300;

pub fn app(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app"])
}

fn conditions(ready: bool) -> Value {
    json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}])
}

impl World {
    pub fn run_controllers(&mut self) {
        for (app, workload) in self.scenario.workloads.clone() {
            self.replicate(app, &workload);
        }
        self.run_daemon_sets();
        for name in self.objects.names(PODS) {
            self.tend_pod(&name);
        }
        self.detach_volumes();
        for (app, workload) in self.scenario.workloads.clone() {
            self.account(app, &workload);
        }
    }

    fn live_pods<'a>(&'a self, of: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects.all(PODS).filter(move |pod| app(pod) == of && !is_deleting(pod))
    }

    /// How many of the workload's replicas are not ready.
    pub fn unavailable(&self, app: &str) -> usize {
        let ready = self.live_pods(app).filter(|pod| is_ready(pod)).count();
        self.scenario.workloads[app].replicas.saturating_sub(ready)
    }

    fn replicate(&mut self, app: &str, workload: &Workload) {
        let cost = |pod: &Value| -> i32 {
            text(&pod["metadata"]["annotations"][labels::DELETION_COST]).parse().unwrap_or(0)
        };
        let mut pods: Vec<_> =
            self.live_pods(app).map(|it| (!is_ready(it), -cost(it), name(it).to_owned())).collect();
        pods.sort();
        let mut pods: Vec<_> = pods.into_iter().map(|(_, _, name)| name).collect();
        let (surplus, missing): (Vec<_>, Vec<_>) = if workload.is_stateful {
            let mut wanted: Vec<_> =
                (0..workload.replicas).map(|it| format!("{app}-{it}")).collect();
            pods.retain(|it| !wanted.contains(it));
            wanted.retain(|it| self.objects.get(PODS, it).is_none());
            (pods, wanted)
        } else {
            let missing =
                (pods.len()..workload.replicas).map(|_| format!("{app}-{:08x}", self.rng.u32(..)));
            let missing = missing.collect();
            (pods.into_iter().skip(workload.replicas).collect(), missing)
        };
        surplus.iter().for_each(|pod| self.end_pod(pod, None));
        for name in missing {
            let kind = if workload.is_stateful { "StatefulSet" } else { "ReplicaSet" };
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": app, "controller": true});
            let mut requests = json!({"cpu": format!("{}m", workload.millicores)});
            if workload.needs_gpu {
                requests[GPU] = "1".into();
            }
            let mut pod = json!({
                "metadata": {
                    "namespace": "default",
                    "name": name,
                    "labels": {"app": app},
                    "ownerReferences": [owner],
                },
                "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
                "status": {"phase": "Pending"},
            });
            if workload.do_not_disrupt {
                pod["metadata"]["annotations"] = json!({labels::DO_NOT_DISRUPT: "true"});
            }
            if let Some(zone) = workload.zone {
                pod["spec"]["nodeSelector"] = json!({labels::ZONE: zone});
            }
            if workload.tolerates_all {
                pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
            }
            if workload.is_stateful {
                self.create_volume(&name);
                pod["spec"]["volumes"] =
                    json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
            }
            self.create(PODS, pod);
        }
    }

    fn account(&mut self, app: &str, workload: &Workload) {
        let allowed = i32::from(self.unavailable(app) == 0);
        let budget = self.objects.get(POD_BUDGETS, app);
        if !workload.has_budget
            || budget.is_some_and(|it| it["status"]["disruptionsAllowed"] == allowed)
        {
            return;
        }
        let status = json!({"disruptionsAllowed": allowed, "currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0});
        if !self.edit(POD_BUDGETS, app, |budget| budget["status"] = status.clone()) {
            let spec = json!({"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
            let metadata = json!({"namespace": "default", "name": app});
            self.create(POD_BUDGETS, json!({"metadata": metadata, "spec": spec, "status": status}));
        }
    }

    pub fn may_evict(&self, pod: &Value) -> bool {
        let is_guarded = self.scenario.workloads[app(pod)].has_budget;
        !is_guarded || is_deleting(pod) || !is_ready(pod) || self.unavailable(app(pod)) == 0
    }

    /// Starts the pod's grace period, or shortens it.
    pub fn end_pod(&mut self, name: &str, grace: Option<Seconds>) {
        let (now, grace) = (self.now(), grace.unwrap_or(GRACE));
        self.edit(PODS, name, |pod| {
            let metadata = &mut pod["metadata"];
            let granted = metadata["deletionGracePeriodSeconds"].as_i64();
            let began = second(&metadata["deletionTimestamp"]).zip(granted);
            let began = began.map_or(now, |(end, granted)| end - granted);
            let grace = grace.min(granted.unwrap_or(grace));
            metadata["deletionTimestamp"] = timestamp(began + grace).to_string().into();
            metadata["deletionGracePeriodSeconds"] = grace.into();
        });
    }

    fn tend_pod(&mut self, name: &str) {
        let Some(pod) = self.objects.get(PODS, name) else { return };
        let Some(node_name) = pod["spec"]["nodeName"].as_str() else {
            return if is_deleting(pod) { self.remove(PODS, name) } else { self.schedule(name) };
        };
        let (Some(node), Some(machine)) =
            (self.objects.get(NODES, node_name), self.ec2.machines.get(node_name))
        else {
            return self.remove(PODS, name);
        };
        if is_daemon(pod) {
            return;
        }
        let Workload { tolerates_all, is_stateful, stops_in, .. } =
            self.scenario.workloads[app(pod)];
        let (was_ready, ends) = (is_ready(pod), second(&pod["metadata"]["deletionTimestamp"]));
        if !is_ready(node) {
            let silent_since = second(&node["status"]["conditions"][0]["lastTransitionTime"]);
            if was_ready {
                self.edit(PODS, name, |pod| pod["status"]["conditions"] = conditions(false));
            }
            if ends.is_none()
                && !tolerates_all
                && self.is_due(silent_since.unwrap_or_default() + TOLERATION)
            {
                self.end_pod(name, None);
            }
        } else if !self.is_in_touch(machine) {
        } else if let Some(ends) = ends {
            let began = ends - pod["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0);
            if self.is_due(ends.min(began + stops_in)) {
                self.remove(PODS, name);
            }
        } else {
            let works = self.ec2.flaw_of(&machine.launched.image_id) != Some(Flaw::BreaksPods);
            let (is_running, node) = (pod["status"]["phase"] == "Running", node_name.to_owned());
            if (!is_running || was_ready != works) && (!is_stateful || self.attach(name, &node)) {
                let status = json!({"phase": "Running", "conditions": conditions(works)});
                self.edit(PODS, name, |pod| pod["status"] = status);
            }
        }
    }

    /// The nodes that the scheduler could give the pod, each with the millicores that it has free.
    pub fn nodes_for<'a>(
        &'a self,
        pod: &Value,
    ) -> impl Iterator<Item = (&'a Value, i64)> + use<'a> {
        let workload = &self.scenario.workloads[app(pod)];
        let tolerated: Vec<_> = items(&pod["spec"]["tolerations"])
            .iter()
            .map(|it| [it["key"].clone(), it["value"].clone()])
            .collect();
        let is_open = move |node: &Value| {
            is_ready(node)
                && node["spec"]["unschedulable"] != true
                && items(&node["spec"]["taints"]).iter().all(|it| {
                    it["effect"] == "PreferNoSchedule"
                        || tolerated
                            .iter()
                            .any(|[key, value]| *key == it["key"] && *value == it["value"])
                })
        };
        let has_free_gpu = |node: &Value| {
            let mut pods = self.objects.pods_on(name(node));
            node["status"]["allocatable"][GPU] == "1"
                && !pods.any(|it| self.scenario.workloads[app(it)].needs_gpu)
        };
        let suits = move |node: &&Value| {
            (workload.tolerates_all || is_open(node))
                && workload.zone.is_none_or(|zone| node["metadata"]["labels"][labels::ZONE] == zone)
                && (!workload.needs_gpu || has_free_gpu(node))
        };
        let free =
            self.objects.all(NODES).filter(suits).map(|it| (it, self.free_millicores(name(it))));
        free.filter(|(_, free)| *free >= workload.millicores)
    }

    pub fn free_millicores(&self, node: &str) -> i64 {
        let used: i64 =
            self.objects.pods_on(node).map(|it| self.scenario.workloads[app(it)].millicores).sum();
        self.ec2.machines[node].millicores - used - self.daemon_millicores(node)
    }

    /// The emptiest of the nodes with no soft taint.
    fn schedule(&mut self, pod_name: &str) {
        let Some(pod) = self.objects.get(PODS, pod_name) else { return };
        let tolerates_all = self.scenario.workloads[app(pod)].tolerates_all;
        let is_refused = self
            .faults
            .active
            .keys()
            .any(|it| matches!(it, Injected::Refuses(of) if *of == app(pod)));
        let rank = |(node, free): &(&Value, i64)| {
            let mut taints = items(&node["spec"]["taints"]).iter();
            (tolerates_all || !taints.any(|it| it["effect"] == "PreferNoSchedule"), *free)
        };
        let best = self.nodes_for(pod).max_by_key(rank).map(|(node, _)| name(node).to_owned());
        if let Some(node) = best.filter(|_| !is_refused) {
            self.note_binding(pod_name, &node);
            self.edit(PODS, pod_name, |pod| {
                pod["spec"]["nodeName"] = node.into();
                pod["status"] = json!({"phase": "Pending"});
            });
        } else if pod["status"]["conditions"].is_null() {
            let refusal = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node will do"}]);
            self.edit(PODS, pod_name, |pod| pod["status"]["conditions"] = refusal);
        }
    }
}
