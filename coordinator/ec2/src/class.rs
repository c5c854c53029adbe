//! Resolves an `EC2NodeClass`: its images, subnets, interfaces and security groups end here.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use drover_api::condition::READY;
use drover_api::nodeclaim::{NodeClaimStatus, Origin};
use drover_api::nodeclass::{Ami, AmiFamily, EC2NodeClassSpec};
use drover_api::rollout::ProvenClass;
use drover_api::{CapacityType, EC2NodeClass, Requirement, labels};
use drover_cloud::Labels;
use drover_cloud::catalog::{InstanceType, canonical_key, describes_type};
use drover_cloud::class::{ClassKind, NodeClass, NodeSize, TypeTest};
use drover_cloud::digest::{digest, fingerprint, sorted};
use serde_json::json;

use crate::Sizing;
use crate::built_in::{ENCLAVES, NESTED_VIRTUALIZATION, SEV_SNP, with_processor};
use crate::extras::{Extras, surplus_credits};
use drover_api::nodeclass::Switch;
use drover_cloud::devices::Device;
use drover_cloud::resources::EFA;

/// These are compared by what they resolve to, so that widening a selector replaces nothing.
const SELECTORS: [&str; 6] = [
    "amiSelectorTerms",
    "amiMinimumAge",
    "amiFamily",
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "capacityReservationSelectorTerms",
];

#[derive(Debug)]
struct Ec2 {
    class: EC2NodeClass,
    sizing: Sizing,
    extras: Extras,
    origin: Origin,
}

pub fn resolve(class: EC2NodeClass) -> Arc<NodeClass> {
    let (spec, status, origin) = (&class.spec, class.status.as_ref(), origin(&class));
    let subnets = || status.into_iter().flat_map(|it| &it.subnets);
    let (name, family) = (class.metadata.name.clone().unwrap_or_default(), spec.family());
    let os = if family.is_windows() { "windows" } else { "linux" };
    let labels = [
        (labels::OS, (family != AmiFamily::Custom).then_some(os)),
        (labels::AGENT, spec.agent_from_image()),
        (
            labels::RUNS_AGENT_CONTAINER,
            spec.agent_from_image().filter(|it| *it == labels::AGENT_CONTAINER),
        ),
        (labels::WINDOWS_BUILD, family.windows_build()),
        (labels::PLACEMENT_GROUP_ID, status.and_then(|it| Some(&*it.placement_group.as_ref()?.id))),
    ];
    Arc::new(NodeClass {
        name,
        generation: class.metadata.generation,
        zones: status.map(|_| subnets().map(|it| (it.zone.clone(), it.zone_id.clone())).collect()),
        ready: status.and_then(|it| it.conditions.get(READY)).cloned(),
        locations: subnets().map(|it| it.id.clone()).collect(),
        reservations: status.map(|it| it.capacity_reservations.clone()).unwrap_or_default(),
        labels: labels
            .iter()
            .filter_map(|(key, it)| Some(((*key).into(), (*it)?.into())))
            .collect(),
        has_agent: spec.has_agent(),
        has_fixed_efas: spec.efa_interfaces(None) > 0,
        build: build_of(spec),
        origin: origin.clone(),
        warm_pool_obstacle: spec.warm_pool_obstacle(),
        kind: Box::new(Ec2 {
            sizing: Sizing::new(spec),
            extras: Extras::new(&class),
            origin,
            class,
        }),
    })
}

/// The object that a class was resolved from, if it is of this kind.
pub fn resource(class: &NodeClass) -> Option<&EC2NodeClass> {
    (&*class.kind as &dyn Any).downcast_ref::<Ec2>().map(|it| &it.class)
}

pub fn edit(class: &mut Arc<NodeClass>) -> Option<Edit<'_>> {
    Some(Edit(resource(class)?.clone(), class))
}

/// A class's object. The class is resolved again when this is dropped.
pub struct Edit<'a>(EC2NodeClass, &'a mut Arc<NodeClass>);

impl Deref for Edit<'_> {
    type Target = EC2NodeClass;

    fn deref(&self) -> &EC2NodeClass {
        &self.0
    }
}

impl DerefMut for Edit<'_> {
    fn deref_mut(&mut self) -> &mut EC2NodeClass {
        &mut self.0
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        *self.1 = resolve(self.0.clone());
    }
}

fn origin(class: &EC2NodeClass) -> Origin {
    let mut settings = json!(class.spec);
    if let Some(fields) = settings.as_object_mut() {
        fields.retain(|name, _| !SELECTORS.contains(&name.as_str()));
    }
    let settings = digest(&(&class.metadata.name, class.spec.family(), settings));
    let status = class.status.iter();
    let groups = sorted(status.clone().flat_map(|it| &it.security_groups).map(|it| it.id.clone()));
    let images = sorted(status.flat_map(|it| &it.amis).map(|it| &it.id));
    Origin {
        class_revision: digest(&(&settings, images, &groups)),
        settings,
        security_groups: groups,
        selects_security_groups: !class.spec.security_group_selector_terms.is_empty(),
        ..Origin::default()
    }
}

/// Names the settings of a class that can change the size of its nodes.
fn build_of(class: &EC2NodeClassSpec) -> String {
    let disks = (class.kubelet_volume_bytes(), class.instance_store_policy);
    let boot = (class.family(), &class.user_data, &class.launch_template, &class.node);
    let settings = (&class.kubelet, disks, boot, &class.network_interfaces);
    let mut text = serde_json::to_string(&settings).unwrap_or_default();
    // These count only where they are set, so that the builds of other classes keep their names.
    let per_vcpu = class.kubelet_volume().and_then(|it| it.ebs?.volume_size_per_vcpu);
    let threads = class.cpu_options.as_ref().and_then(|it| it.threads_per_core);
    let others = (per_vcpu, threads, class.prefix_delegation, class.reserved_enis);
    text.extend((others != Default::default()).then(|| json!(others).to_string()));
    format!("{:016x}", fingerprint(&text))
}

/// A node that was given its groups by default is current for as long as it has the default one.
fn has_security_groups(have: &Origin, want: &Origin) -> bool {
    if have.selects_security_groups || want.selects_security_groups {
        return have.security_groups == want.security_groups;
    }
    want.security_groups.iter().all(|group| have.security_groups.contains(group))
}

impl Ec2 {
    fn images(&self) -> &[Ami] {
        self.class.status.as_ref().map_or(&[], |it| &it.amis)
    }
}

impl ClassKind for Ec2 {
    fn capacity(&self, it: &InstanceType, resource: &str) -> i64 {
        self.sizing.capacity(it, resource)
    }

    fn allocatable(&self, it: &InstanceType, resource: &str) -> i64 {
        self.sizing.allocatable(it, resource)
    }

    fn size(&self, it: &InstanceType) -> NodeSize {
        self.sizing.of(it)
    }

    fn least_storage(&self, it: &InstanceType) -> Option<i64> {
        self.sizing.least_storage(it)
    }

    fn devices(&self, it: &InstanceType) -> Vec<(Device, u32)> {
        crate::devices::predicted(it, self.sizing.capacity(it, EFA).try_into().unwrap_or(0))
    }

    fn extra_cost(&self, it: &InstanceType, labels: &Labels) -> f64 {
        self.extras.of(it, self.sizing.added_gib(it, labels))
    }

    fn usage_cost(&self, it: &InstanceType, millicores: i64) -> f64 {
        surplus_credits(it, millicores)
    }

    fn type_tests(&self) -> Vec<TypeTest<'_>> {
        let (spec, images) = (&self.class.spec, self.images());
        let family = spec.family();
        let boots = move |it: &InstanceType| {
            let meets = |need: &Requirement| {
                !describes_type(&need.key) || need.admits(it.label(&need.key).as_deref())
            };
            (images.is_empty() || images.iter().any(|image| image.requirements.iter().all(meets)))
                && (it.arch == "amd64" || !family.is_windows())
                // AL2023 needs a later processor than the first Graviton.
                && (it.family() != "a1" || family != AmiFamily::AL2023)
        };
        let cards = spec.network_interfaces.iter().map(|it| i64::from(it.network_card_index) + 1);
        let (cards, efas) = (cards.max(), spec.efa_interfaces(None));
        let connects = move |it: &InstanceType| {
            cards.is_none_or(|cards| cards <= it.network_cards.or(it.efas).unwrap_or(1).into())
                && efas <= it.efas.unwrap_or(0) as usize
                && (spec.connection_tracking.is_none() || it.hypervisor != "xen")
        };
        let group = self.class.status.as_ref().and_then(|it| it.placement_group.as_ref());
        let is_cluster = group.is_some_and(|it| it.strategy == "cluster");
        let can_be_placed =
            move |it: &InstanceType| !is_cluster || it.cluster_placement != Some(false);
        let cpu = spec.cpu_options.clone().unwrap_or_default();
        let features = [
            (NESTED_VIRTUALIZATION, cpu.nested_virtualization == Some(Switch::Enabled)),
            (SEV_SNP, cpu.amd_sev_snp == Some(Switch::Enabled)),
            (ENCLAVES, spec.enclave_options.as_ref().is_some_and(|it| it.enabled)),
        ];
        let has_processor = move |it: &InstanceType| {
            let mut wanted = features.iter().filter(|it| it.1);
            wanted.all(|(name, _)| with_processor(it).features.iter().any(|own| own == name))
                && !(it.is_metal() && self.sizing.cores_without_threads(it).is_some())
        };
        vec![
            ("the cpuOptions and enclaveOptions", Box::new(has_processor)),
            ("the images", Box::new(boots)),
            ("the agent packages", Box::new(|it| spec.has_agent_for(&it.arch))),
            ("the network interfaces", Box::new(connects)),
            ("the placement group", Box::new(can_be_placed)),
        ]
    }

    fn quota_group<'a>(&self, instance_type: &'a str, capacity_type: CapacityType) -> &'a str {
        crate::quota_group(instance_type, capacity_type)
    }

    fn drift(
        &self,
        built_from: &Origin,
        node: &NodeClaimStatus,
        labels: &Labels,
    ) -> Option<String> {
        let meets =
            |it: &Requirement| it.admits(labels.get(canonical_key(&it.key)).map(String::as_str));
        let image =
            self.images().iter().find(|it| it.requirements.iter().all(meets)).map(|it| &it.id);
        if let Some((want, have)) = image.zip(node.image_id.as_ref()).filter(|it| it.0 != it.1) {
            Some(format!("it runs image {have}, and its class now has {want}"))
        } else if built_from.settings != self.origin.settings {
            Some("the settings of its class have changed".to_owned())
        } else {
            let has_changed = !has_security_groups(built_from, &self.origin);
            has_changed.then(|| "its class now selects other security groups".to_owned())
        }
    }

    fn copy(&self) -> ProvenClass {
        let mut status = self.class.status.clone().unwrap_or_default();
        status.capacity_reservations.clear();
        let (revision, spec) = (self.origin.class_revision.clone(), self.class.spec.clone());
        ProvenClass {
            revision,
            name: self.class.metadata.name.clone().unwrap_or_default(),
            spec,
            status,
        }
    }

    fn restore(&self, copy: &ProvenClass, with_reservations: bool) -> Arc<NodeClass> {
        let EC2NodeClass { spec, status: current, .. } = &self.class;
        let is_same = spec.capacity_reservation_selector_terms
            == copy.spec.capacity_reservation_selector_terms;
        let current = current.as_ref().filter(|_| with_reservations && is_same);
        let mut status = copy.status.clone();
        status.capacity_reservations =
            current.map(|it| it.capacity_reservations.clone()).unwrap_or_default();
        resolve(EC2NodeClass {
            status: Some(status),
            ..EC2NodeClass::new(&copy.name, copy.spec.clone())
        })
    }
}
