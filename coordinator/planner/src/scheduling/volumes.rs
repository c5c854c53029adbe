//! What a pod's volumes ask of its node.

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
        classes.sort_by_key(|it: &&StorageClass| &it.name);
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
        for class in &pod.needs.new_volumes {
            self.mount_new(&mut mounts, self.class(class.as_deref()));
        }
        for name in &pod.volume_claims {
            let claim = self.claims.get(&(pod.namespace.as_str(), name.as_str()));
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
        let of_class = |name: &Option<String>| Some(self.class(name.as_deref())?.driver.as_str());
        let of_claim = |name| {
            let claim = self.claims.get(&name)?;
            match claim.volume.as_deref().and_then(|it| self.volumes.get(it)) {
                Some(volume) => volume.driver.as_deref(),
                None => of_class(&claim.storage_class),
            }
        };
        let own = pods.iter().flat_map(|pod| &pod.needs.new_volumes).filter_map(of_class);
        claims.into_iter().filter_map(of_claim).chain(own).collect()
    }
}
