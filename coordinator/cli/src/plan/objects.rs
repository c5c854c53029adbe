//! Sorts documents by kind into the planner's view of a cluster.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use drover_api::NodeClaim;
use drover_api::autoscaling::{CapacityBuffer, ProvisioningRequest};
use drover_api::labels::{KARPENTER_NODE_POOL, NODE_POOL};
use drover_import::{Document, Remark};
use drover_planner::cluster::{Cluster, DeviceClass, Node, PodGroup};
use drover_planner::snapshot::OptionalKind;
use drover_planner::state::virtual_pods::{buffered, is_active, is_served, pod_sets};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::resource::v1 as resource;
use k8s_openapi::api::storage::v1 as storage;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::DynamicObject;
use serde::de::DeserializeOwned;

use super::admission::Admission;
use super::skipped::Skipped;
use super::workloads::Workloads;
use crate::terminal::remark;

/// Decodes the documents of one kind at a time, and collects their faults.
#[derive(Default)]
pub(super) struct Reader<'d> {
    /// By API group and kind.
    documents: BTreeMap<(&'d str, &'d str), Vec<&'d Document>>,
    /// The groups and kinds that have been asked for.
    read: Vec<(&'d str, &'d str)>,
    pub faults: Vec<Remark>,
    pub skipped: Vec<Skipped>,
}

impl<'d> Reader<'d> {
    /// Every object of a kind. As with `kubectl apply`, the last of one name replaces the others.
    pub fn all<T>(
        &mut self,
        group: &'d str,
        kind: &'d str,
        metadata: impl Fn(&T) -> &ObjectMeta,
    ) -> Vec<(&'d Document, T)>
    where
        T: DeserializeOwned,
    {
        self.read.push((group, kind));
        let mut names = HashSet::new();
        let mut objects = Vec::new();
        for &document in self.documents.get(&(group, kind)).into_iter().flatten().rev() {
            match document.decode::<T>() {
                Err(fault) => self.faults.push(fault),
                Ok(object) => {
                    let meta = metadata(&object);
                    if meta.name.is_none() && meta.generate_name.is_none() {
                        self.faults
                            .push(document.fault("metadata", "has no name; add metadata.name"));
                    } else if meta.name.is_none()
                        || names.insert((namespace(meta).to_owned(), meta.name.clone()))
                    {
                        objects.push((document, object));
                    } else {
                        remark(document.fault(
                            "metadata.name",
                            format!("a later {kind} has the same name, and replaces this one"),
                        ));
                    }
                }
            }
        }
        objects.reverse();
        objects
    }

    pub fn builtin<T>(&mut self) -> Vec<(&'d Document, T)>
    where
        T: DeserializeOwned + k8s_openapi::Metadata<Ty = ObjectMeta>,
    {
        self.all(T::GROUP, T::KIND, T::metadata)
    }

    /// The namespace, kind and name of every object that owns another in the input.
    pub fn owners(&self) -> HashSet<(String, String, String)> {
        let owners = self.documents.values().flatten().flat_map(|it| it.owners());
        owners
            .map(|[namespace, kind, name]| (namespace.to_owned(), kind.to_owned(), name.to_owned()))
            .collect()
    }

    fn views<T, V>(&mut self) -> Vec<Arc<V>>
    where
        T: DeserializeOwned + k8s_openapi::Metadata<Ty = ObjectMeta>,
        V: for<'t> From<&'t T>,
    {
        self.builtin::<T>().iter().map(|(_, object)| Arc::new(V::from(object))).collect()
    }
}

pub(super) fn namespace(metadata: &ObjectMeta) -> &str {
    metadata.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or("default")
}

pub(super) fn read(documents: &[Document]) -> Result<(Cluster, Vec<Arc<NodeClaim>>, Vec<Skipped>)> {
    let mut reader = Reader::default();
    for document in documents {
        let group = document.api_version().rsplit_once('/').map_or("", |(group, _)| group);
        if group == "resource.k8s.io" && document.api_version() != "resource.k8s.io/v1" {
            reader
                .skipped
                .push(Skipped::new(document, "drover reads this kind only as resource.k8s.io/v1"));
        } else {
            reader.documents.entry((group, document.kind())).or_default().push(document);
        }
    }
    let mut cluster = Cluster {
        nodes: reader.builtin::<core::Node>().iter().map(|(_, it)| Arc::new(node(it))).collect(),
        namespaces: reader.views::<core::Namespace, _>(),
        volume_claims: reader.views::<core::PersistentVolumeClaim, _>(),
        volumes: reader.views::<core::PersistentVolume, _>(),
        storage_classes: reader.views::<storage::StorageClass, _>(),
        csi_nodes: reader.views::<storage::CSINode, _>(),
        device_classes: reader.views::<resource::DeviceClass, _>(),
        resource_claims: reader.views::<resource::ResourceClaim, _>(),
        resource_claim_templates: reader.views::<resource::ResourceClaimTemplate, _>(),
        resource_slices: reader.views::<resource::ResourceSlice, _>(),
        pod_templates: reader.views::<core::PodTemplate, _>(),
        ..Cluster::default()
    };
    let claims = reader.all("drover.dev", "NodeClaim", |it: &NodeClaim| &it.metadata);
    let admission = Admission::read(&mut reader);
    Workloads::new(&mut reader, &admission, &mut cluster).read();
    add_usual_device_classes(&mut cluster);
    read_gangs_and_buffers(&mut reader, &mut cluster);
    if !reader.faults.is_empty() {
        bail!(reader.faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    }
    let Reader { documents, read, mut skipped, .. } = reader;
    for ((group, _), unread) in documents.iter().filter(|it| !read.contains(it.0)) {
        skipped.extend(unread.iter().filter_map(|it| Skipped::unread(it, group, &read)));
    }
    Ok((cluster, claims.into_iter().map(|(_, claim)| Arc::new(claim)).collect(), skipped))
}

/// Their drivers install them, so users' manifests leave them out.
fn add_usual_device_classes(cluster: &mut Cluster) {
    for (name, selector) in drover_ec2::DEVICE_CLASSES {
        if cluster.device_classes.iter().all(|it| it.name != name) {
            cluster.device_classes.push(Arc::new(DeviceClass {
                name: name.to_owned(),
                selectors: vec![selector.to_owned()],
                extended_resource: None,
            }));
        }
    }
}

fn read_gangs_and_buffers(reader: &mut Reader, cluster: &mut Cluster) {
    let [requests, buffers] = [OptionalKind::PROVISIONING_REQUEST, OptionalKind::CAPACITY_BUFFER];
    for (group, _) in PodGroup::APIS {
        let all = reader.all(group, "PodGroup", |it: &DynamicObject| &it.metadata);
        cluster
            .pod_groups
            .extend(all.iter().map(|(_, it)| Arc::new(PodGroup::read(&it.metadata, &it.data))));
    }
    for (document, it) in
        reader.all(requests.group, requests.kind, |it: &ProvisioningRequest| &it.metadata)
    {
        match pod_sets(&it, cluster) {
            _ if !is_served(&it) => {
                reader.skipped.push(Skipped::new(document, "drover does not serve its class"))
            }
            Err(why) => reader.skipped.push(Skipped::new(document, why)),
            Ok(_) => cluster.provisioning_requests.push(Arc::new(it)),
        }
    }
    for (document, it) in
        reader.all(buffers.group, buffers.kind, |it: &CapacityBuffer| &it.metadata)
    {
        match buffered(&it, cluster) {
            _ if !is_active(&it) => {
                reader.skipped.push(Skipped::new(document, "drover does not serve its strategy"))
            }
            Err(why) => reader.skipped.push(Skipped::new(document, why)),
            Ok(_) => cluster.capacity_buffers.push(Arc::new(it)),
        }
    }
}

fn node(object: &core::Node) -> Node {
    let mut node = Node::from(object);
    // A Node that is written by hand has no conditions, and often only one of its two sizes.
    node.ready |= !node.conditions.contains_key("Ready");
    if node.allocatable.iter().next().is_none() {
        node.allocatable = node.capacity.clone();
    }
    // The pool that Karpenter launched it for is the pool that is being planned.
    if let Some(pool) = node.labels.get(KARPENTER_NODE_POOL).cloned() {
        node.labels.entry(NODE_POOL.to_owned()).or_insert(pool);
    }
    node
}
