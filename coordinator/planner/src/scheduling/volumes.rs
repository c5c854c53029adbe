//! What a pod's volumes ask of its node.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use crate::cluster::{
    Cluster, EBS_DRIVER, PersistentVolume, PersistentVolumeClaim, Pod, Selector, StorageClass,
};
use crate::output::UnschedulableReason;

pub(super) struct Volumes<'a> {
    claims: HashMap<(&'a str, &'a str), &'a PersistentVolumeClaim>,
    volumes: HashMap<&'a str, &'a PersistentVolume>,
    classes: Vec<&'a StorageClass>,
}

/// The volumes of one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Mounts<'a> {
    /// For each volume that not every node can reach, the selectors of which one must match.
    pub reach: Vec<&'a [Selector]>,
    /// The driver of each volume that is attached.
    pub drivers: Vec<&'a str>,
    /// The claims that it shares with other pods, which are best on the same node.
    pub shared: Vec<&'a str>,
    /// Why a volume cannot be mounted anywhere.
    pub fault: Option<String>,
}

/// Whether any of these pods mounts an EBS volume.
pub(crate) fn needs_ebs(cluster: &Cluster, pods: &[Arc<Pod>]) -> bool {
    let has_volume =
        |pod: &&Arc<Pod>| !(pod.volume_claims.is_empty() && pod.needs.new_volumes.is_empty());
    let pods: Vec<&Pod> = pods.iter().filter(has_volume).map(Arc::as_ref).collect();
    !pods.is_empty() && Volumes::new(cluster).attached(&pods).contains(&EBS_DRIVER)
}

impl Mounts<'_> {
    pub fn reason(&self) -> Option<UnschedulableReason> {
        self.fault.clone().map(UnschedulableReason::Volume)
    }
}

impl<'a> Volumes<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let claims = cluster.volume_claims.iter();
        let mut classes: Vec<_> = cluster.storage_classes.iter().map(AsRef::as_ref).collect();
        // Of several defaults, Kubernetes takes the newest.
        classes.sort_by_key(|it: &&StorageClass| (Reverse(it.created), &it.name));
        Self {
            claims: claims
                .map(|it| ((it.namespace.as_str(), it.name.as_str()), it.as_ref()))
                .collect(),
            volumes: cluster.volumes.iter().map(|it| (it.name.as_str(), it.as_ref())).collect(),
            classes,
        }
    }

    /// A pod that does not `exist` comes from manifests, which seldom hold its storage too. What
    /// is missing there is taken to be an EBS volume, made wherever the pod goes.
    pub fn mounts(&self, pod: &'a Pod, exists: bool) -> Mounts<'a> {
        let mut mounts = Mounts::default();
        let claim_named =
            |name: &'a String| self.claims.get(&(pod.namespace.as_str(), name.as_str()));
        let mut names: Vec<_> = pod.volume_claims.iter().collect();
        for (index, class) in pod.needs.new_volumes.iter().enumerate() {
            match pod.ephemeral_claims.get(index).filter(|it| claim_named(it).is_some()) {
                Some(name) => names.push(name),
                None => self.mount_new(&mut mounts, self.class(class.as_deref())),
            }
        }
        for name in names {
            let claim = claim_named(name);
            // The successor of a pod that runs may get a new one.
            if pod.node.is_none() && claim.is_some_and(|it| it.deleting) {
                mounts.fault = Some(format!("the PersistentVolumeClaim {name} is being deleted"));
            }
            let bound_to = claim.and_then(|it| it.volume.as_deref());
            if let Some(volume) = bound_to.and_then(|it| self.volumes.get(it)) {
                mounts.reach.extend(volume.node_terms.as_deref());
                mounts.drivers.extend(volume.driver.as_deref());
                continue;
            }
            let class = claim.and_then(|it| self.class(it.storage_class.as_deref()));
            let fault = match (claim, bound_to, class) {
                _ if !exists => None,
                (None, ..) => Some("does not exist; create it".to_owned()),
                (_, Some(volume), _) => {
                    Some(format!("is bound to the volume {volume}, which does not exist"))
                }
                (.., None) => Some("has no StorageClass that could make its volume".to_owned()),
                (.., Some(class)) if !class.waits_for_pod => Some(format!(
                    "has no volume yet, and StorageClass {} does not wait for a node",
                    class.name
                )),
                _ => None,
            };
            match fault {
                Some(fault) => {
                    mounts.fault = Some(format!("the PersistentVolumeClaim {name} {fault}"))
                }
                None => self.mount_new(&mut mounts, class),
            }
        }
        mounts
    }

    fn mount_new(&self, mounts: &mut Mounts<'a>, class: Option<&'a StorageClass>) {
        let Some(class) = class else { return mounts.drivers.push(EBS_DRIVER) };
        if class.driver == "kubernetes.io/no-provisioner" {
            let name = &class.name;
            mounts.fault = Some(format!(
                "StorageClass {name} makes no volumes, so a new node would have none"
            ));
        }
        mounts.reach.extend(class.node_terms.as_deref());
        mounts.drivers.push(&class.driver);
    }

    fn class(&self, name: Option<&str>) -> Option<&'a StorageClass> {
        self.classes.iter().copied().find(|it| name.map_or(it.is_default, |name| it.name == name))
    }

    /// The driver of each volume that these pods have attached. A shared volume counts once.
    pub fn attached(&self, pods: &[&'a Pod]) -> Vec<&'a str> {
        let claims = pods.iter().flat_map(|pod| {
            pod.volume_claims.iter().map(|name| (pod.namespace.as_str(), name.as_str()))
        });
        let mut claims: Vec<_> = claims.collect();
        claims.sort_unstable();
        claims.dedup();
        let own = pods.iter().flat_map(|pod| &pod.needs.new_volumes);
        let own = own.filter_map(|name| Some(self.class(name.as_deref())?.driver.as_str()));
        claims.into_iter().filter_map(|it| self.driver(it)).chain(own).collect()
    }

    /// Of the claim with this namespace and name.
    pub fn driver(&self, claim: (&'a str, &'a str)) -> Option<&'a str> {
        let claim = self.claims.get(&claim)?;
        match claim.volume.as_deref().and_then(|it| self.volumes.get(it)) {
            Some(volume) => volume.driver.as_deref(),
            None => Some(&self.class(claim.storage_class.as_deref())?.driver),
        }
    }
}
