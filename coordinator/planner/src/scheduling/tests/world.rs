//! A cluster made of real Kubernetes objects, in which plans can be carried out step by step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use drover_api::nodeclaim::{INITIALIZED, NodeClaimSpec, NodeClaimStatus};
use drover_api::{Condition, EC2NodeClass, NodeClaim, NodePool, labels};
use drover_ec2::Sizing;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1 as storage;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Snapshot;
use crate::catalog::Catalog;
use crate::cluster::{Cluster, Interner};
use crate::outage::{Outage, Scope};
use crate::output::{Launch, Provisioning};
use crate::scheduling::{offering_labels, schedule};
use crate::snapshot::{ObservedSizes, OptionalKind};

pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// A tenth of the built-in catalog, which keeps unoptimised tests quick.
static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let families = ["c5", "c5n", "c6a", "m5", "m5dn", "m6a", "m6g", "r6a", "g4dn", "inf2"];
    let mut catalog = drover_ec2::built_in_catalog();
    catalog.instance_types.retain(|it| families.contains(&it.family()));
    Arc::new(catalog)
});

#[derive(Clone)]
pub struct World {
    pub catalog: Arc<Catalog>,
    pub pools: Vec<NodePool>,
    pub class: EC2NodeClass,
    pub claims: Vec<NodeClaim>,
    pub nodes: Vec<core::Node>,
    pub pods: Vec<core::Pod>,
    pub daemon_sets: Vec<apps::DaemonSet>,
    /// Objects of any other kind.
    pub others: Vec<Value>,
    pub outages: Vec<Outage>,
    pub observed: ObservedSizes,
    /// When nodes open.
    pub now: Timestamp,
    serial: usize,
}

pub fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// Lays `patch` over `base`, map by map.
pub fn merged(mut base: Value, patch: Value) -> Value {
    match (base.as_object_mut(), patch) {
        (Some(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                let old = fields.remove(&key).unwrap_or_default();
                fields.insert(key, merged(old, change));
            }
            base
        }
        (_, patch) => patch,
    }
}

pub fn is(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

pub fn on_demand() -> Value {
    is(labels::CAPACITY_TYPE, &["on-demand"])
}

/// The part of a pod's spec that makes these requests.
pub fn asks(requests: Value) -> Value {
    json!({"containers": [{"name": "main", "resources": {"requests": requests}}]})
}

pub fn cpu(amount: &str) -> Value {
    asks(json!({"cpu": amount, "memory": "1Gi"}))
}

pub fn term(app: &str, key: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

/// `kind` is `podAffinity` or `podAntiAffinity`.
pub fn required(kind: &str, term: Value) -> Value {
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

pub fn spread(app: &str, key: &str, extra: Value) -> Value {
    let base = merged(term(app, key), json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
    json!({"topologySpreadConstraints": [merged(base, extra)]})
}

impl World {
    pub fn new() -> Self {
        let class =
            json!({"subnetSelectorTerms": [], "amiSelectorTerms": [{"alias": "al2023@latest"}]});
        Self {
            catalog: Arc::clone(&CATALOG),
            pools: Vec::new(),
            class: EC2NodeClass::new("default", object(class)),
            claims: Vec::new(),
            nodes: Vec::new(),
            pods: Vec::new(),
            daemon_sets: Vec::new(),
            others: Vec::new(),
            outages: Vec::new(),
            observed: ObservedSizes::default(),
            now: NOW,
            serial: 0,
        }
    }

    /// With one pool, `default`, of on-demand amd64 nodes.
    pub fn plain() -> Self {
        let mut world = Self::new();
        world.pool("default", &[on_demand(), is(labels::ARCH, &["amd64"])], json!({}));
        world
    }

    pub fn pool(&mut self, name: &str, requirements: &[Value], rest: Value) -> &mut Self {
        let base = json!({"template": {"spec": {"nodeClassRef": {"name": "default"}, "requirements": requirements}}});
        self.pools.push(NodePool::new(name, object(merged(base, rest))));
        self
    }

    /// Adds unschedulable pods of a ReplicaSet, labelled `app=NAME`.
    pub fn pods(&mut self, app: &str, count: usize, spec: Value) -> &mut Self {
        self.pods_with(app, count, json!({"spec": spec}))
    }

    pub fn pods_with(&mut self, app: &str, count: usize, rest: Value) -> &mut Self {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
        let base = json!({
            "metadata": {"namespace": "default", "labels": {"app": app}, "ownerReferences": [owner]},
            "spec": cpu("1"),
            "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
        });
        let template: core::Pod = object(merged(base, rest));
        for _ in 0..count {
            let mut pod = template.clone();
            pod.metadata.name = Some(self.name(app));
            self.pods.push(pod);
        }
        self
    }

    pub fn daemon(&mut self, name: &str, spec: Value) -> &mut Self {
        let spec = merged(json!({"tolerations": [{"operator": "Exists"}]}), spec);
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
        let metadata = json!({"name": name, "namespace": "default"});
        self.daemon_sets.push(object(
            json!({"metadata": metadata, "spec": {"selector": {}, "template": template}}),
        ));
        self
    }

    /// Adds a claim, bound to an EBS volume in a zone.
    pub fn volume(&mut self, name: &str, zone: &str) -> &mut Self {
        let terms = json!([{"matchExpressions": [is("topology.ebs.csi.aws.com/zone", &[zone])]}]);
        let csi = json!({"driver": "ebs.csi.aws.com", "volumeHandle": name});
        self.others.extend([
            json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"}, "spec": {"volumeName": name}}),
            json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": {"csi": csi, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}),
        ]);
        self
    }

    pub fn outage(&mut self, scope: Scope) -> &mut Self {
        self.outages.push(Outage {
            scope,
            until: NOW + SignedDuration::from_mins(3),
            cause: "Refused".to_owned(),
        });
        self
    }

    fn name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{:05}", self.serial)
    }

    fn views<T: DeserializeOwned + k8s_openapi::Resource, View: for<'t> From<&'t T>>(
        &self,
    ) -> Vec<Arc<View>> {
        let of_kind = self.others.iter().filter(|it| it["kind"] == T::KIND);
        of_kind.map(|it| Arc::new(View::from(&object::<T>(it.clone())))).collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut interner = Interner::default();
        let cluster = Cluster {
            pods: self.pods.iter().map(|it| Arc::new(interner.pod(it))).collect(),
            nodes: self.nodes.iter().map(|it| Arc::new(it.into())).collect(),
            daemon_sets: self.daemon_sets.iter().map(|it| Arc::new(it.into())).collect(),
            namespaces: self.views::<core::Namespace, _>(),
            volume_claims: self.views::<core::PersistentVolumeClaim, _>(),
            volumes: self.views::<core::PersistentVolume, _>(),
            storage_classes: self.views::<storage::StorageClass, _>(),
            csi_nodes: self.views::<storage::CSINode, _>(),
            ..Cluster::default()
        };
        let mut snapshot = Snapshot {
            catalog: Arc::clone(&self.catalog),
            pools: self.pools.iter().cloned().map(Arc::new).collect(),
            classes: vec![drover_ec2::resolve(self.class.clone())],
            claims: self.claims.iter().cloned().map(Arc::new).collect(),
            cluster,
            outages: self.outages.clone(),
            observed_sizes: self.observed.clone(),
            ..Snapshot::default()
        };
        for it in &self.others {
            let kind = OptionalKind::ALL.iter().find(|kind| it["kind"] == kind.kind);
            kind.into_iter().for_each(|kind| snapshot.add((kind.read)(it.clone()).unwrap()));
        }
        snapshot
    }

    pub fn add(&mut self, kind: &str, name: &str, spec: Value) -> &mut Self {
        self.others.push(
            json!({"kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec}),
        );
        self
    }

    pub fn plan(&self) -> Provisioning {
        schedule(&self.snapshot(), NOW)
    }

    /// A plan that the independent checker has passed.
    pub fn checked_plan(&self) -> Provisioning {
        let plan = self.plan();
        super::checker::check(self, &plan, |_| 0).unwrap();
        plan
    }

    /// Records a claim for each launch, and returns their names.
    pub fn record(&mut self, plan: &Provisioning) -> Vec<String> {
        let mut record = |launch: &Launch| {
            let pool = self
                .pools
                .iter()
                .find(|it| it.metadata.name.as_ref() == Some(&launch.pool))
                .unwrap();
            let spec = NodeClaimSpec {
                node_pool: launch.pool.clone(),
                node_class: launch.class.clone(),
                capacity_type: launch.capacity_type,
                offerings: launch.offerings.to_vec(),
                labels: launch.labels.clone(),
                taints: pool.spec.template.spec.taints.clone(),
                startup_taints: pool.spec.template.spec.startup_taints.clone(),
                planned_pods: launch.planned_pods.clone(),
                ..NodeClaimSpec::default()
            };
            let name = self.name("node");
            self.claims.push(NodeClaim::new(&name, spec));
            name
        };
        plan.launches.iter().map(&mut record).collect()
    }

    /// Gives each new claim an open Node of its name, of the offering that `choose` picks of so many.
    pub fn boot(&mut self, mut choose: impl FnMut(usize) -> usize) {
        for claim in self.claims.iter_mut().filter(|claim| claim.status.is_none()) {
            let (name, spec) = (claim.name().to_owned(), &claim.spec);
            let offering = &spec.offerings[choose(spec.offerings.len())];
            let size = Sizing::new(&self.class.spec)
                .of(self.catalog.get(&offering.instance_type).unwrap());
            let mut labels = offering_labels(
                &self.catalog,
                Some(&drover_ec2::resolve(self.class.clone())),
                offering,
                spec.capacity_type,
            );
            labels.extend(spec.labels.clone());
            labels.insert(labels::HOSTNAME.to_owned(), name.clone());
            let (capacity, allocatable) =
                (size.capacity.to_quantities(), size.allocatable.to_quantities());
            self.nodes.push(object(json!({
                "metadata": {"name": name, "labels": labels},
                "spec": {"providerID": format!("aws:///{}/i-{name}", offering.zone), "taints": spec.taints},
                "status": {"capacity": capacity, "allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
            })));
            let mut status = NodeClaimStatus {
                instance_id: Some(format!("i-{name}")),
                instance_type: Some(offering.instance_type.clone()),
                zone: Some(offering.zone.clone()),
                node_name: Some(name),
                capacity,
                allocatable,
                ..NodeClaimStatus::default()
            };
            status.conditions.set(Condition::met(INITIALIZED, self.now));
            claim.status = Some(status);
        }
    }

    /// The node that a plan gives each pod, by the pod's name. `launched` names the launches.
    pub fn seats(plan: &Provisioning, launched: &[String]) -> BTreeMap<String, String> {
        let placed = plan
            .placements
            .iter()
            .map(|it| (it.node.as_ref().or(it.claim.as_ref()).unwrap(), &it.pods));
        let all = placed.chain(launched.iter().zip(plan.launches.iter().map(|it| &it.pods)));
        let pods = all.flat_map(|(node, sets)| {
            sets.iter().flat_map(|set| &set.pods).map(move |pod| (pod, node))
        });
        pods.map(|(pod, node)| (pod.name.clone(), node.clone())).collect()
    }

    pub fn bind(&mut self, seats: &BTreeMap<String, String>) {
        for pod in &mut self.pods {
            if let Some(node) = seats.get(pod.metadata.name.as_ref().unwrap()) {
                pod.spec.as_mut().unwrap().node_name = Some(node.clone());
                pod.status = Some(object(json!({"phase": "Running"})));
            }
        }
    }

    /// Plans, and carries the plan out to the letter.
    pub fn settle(&mut self) -> Provisioning {
        let plan = self.checked_plan();
        let launched = self.record(&plan);
        self.boot(|_| 0);
        self.bind(&Self::seats(&plan, &launched));
        plan
    }

    pub fn vcpus(&self, plan: &Provisioning, counted: impl Fn(&Launch) -> bool) -> f64 {
        let types =
            plan.launches.iter().filter(|it| counted(it)).map(|it| &it.offerings[0].instance_type);
        types.map(|name| f64::from(self.catalog.get(name).unwrap().vcpus)).sum()
    }
}

/// The chosen instance types, sorted.
pub fn types(plan: &Provisioning) -> Vec<&str> {
    let mut types: Vec<_> =
        plan.launches.iter().map(|it| it.offerings[0].instance_type.as_str()).collect();
    types.sort_unstable();
    types
}

pub fn count(launch: &Launch, app: &str) -> u32 {
    launch
        .pods
        .iter()
        .filter(|set| set.workload.ends_with(&format!("/{app}")))
        .map(|set| set.count)
        .sum()
}

/// How many of a workload's pods the launches have in each zone.
pub fn by_zone(plan: &Provisioning, app: &str) -> [u32; 3] {
    ZONES.map(|zone| {
        plan.launches
            .iter()
            .filter(|it| it.offerings[0].zone == zone)
            .map(|it| count(it, app))
            .sum()
    })
}

pub fn pools(plan: &Provisioning) -> Vec<&str> {
    plan.launches.iter().map(|it| it.pool.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The one set of pods that has no room: how many, and why.
pub fn refusal(plan: &Provisioning) -> (u32, String) {
    assert_eq!(plan.unschedulable.len(), 1, "{:?}", plan.unschedulable);
    (plan.unschedulable[0].pods.count, plan.unschedulable[0].reason.to_string())
}
