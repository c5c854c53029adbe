//! Every mistake in a class that can be seen without asking AWS.
//!
//! The schema's CEL rules refuse the commonest of these at admission. This list is the whole of
//! them: `drover validate` prints it, and a class with any fault is not Ready and launches nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use super::{
    AmiAlias, AmiFamily, EC2NodeClass, EC2NodeClassSpec, InterfaceType, Kubelet, Switch,
    VolumeType, host_faults,
};
use crate::Quantity;

/// Kubernetes' limit on a label's value.
const MAX_NAME: usize = 63;
/// EC2 allows 50 tags on a resource. The rest are kept for drover's own.
const MAX_TAGS: usize = 42;
/// EC2's limits on the characters in a tag's key and value.
const MAX_TAG_LENGTHS: (usize, usize) = (127, 256);
/// The largest EBS volume, 64 TiB.
const MAX_VOLUME_GIB: u64 = 65_536;
/// Tags that AWS or drover owns, or by which Karpenter would take an instance for its own and terminate it.
const RESERVED_TAG_PREFIXES: [&str; 8] = [
    "aws:",
    "drover.dev/",
    "kubernetes.io/cluster",
    "karpenter.k8s.aws/",
    "karpenter.sh/managed-by",
    "karpenter.sh/node",
    "karpenter.sh/provisioner-name",
    "eks:eks-cluster-name",
];
const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
const EVICTION_SIGNALS: [&str; 6] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
];

/// A mistake in a class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassFault {
    /// The path of the field, such as `spec.node.files[0].path`.
    pub field: String,
    /// What is wrong, and how to put it right.
    pub message: String,
}

impl fmt::Display for ClassFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

#[derive(Default)]
pub(super) struct Faults(Vec<ClassFault>);

impl Faults {
    /// Records a fault in `spec.FIELD` when `wrong` holds.
    pub(super) fn when(
        &mut self,
        wrong: bool,
        field: impl fmt::Display,
        message: impl fmt::Display,
    ) {
        if wrong {
            self.0
                .push(ClassFault { field: format!("spec.{field}"), message: message.to_string() });
        }
    }
}

impl EC2NodeClass {
    /// The mistakes in this class, its name included.
    pub fn faults(&self) -> Vec<ClassFault> {
        let is_long = self.metadata.name.as_ref().is_some_and(|name| name.len() > MAX_NAME);
        let of_name = is_long.then(|| ClassFault {
            field: "metadata.name".to_owned(),
            message: format!("the name becomes a node label, so keep it to {MAX_NAME} characters"),
        });
        of_name.into_iter().chain(self.spec.faults()).collect()
    }
}

impl EC2NodeClassSpec {
    /// The mistakes in this class; none if it is valid.
    pub fn faults(&self) -> Vec<ClassFault> {
        let mut faults = Faults::default();
        for check in [
            selectors,
            images,
            identity,
            own_template,
            tags,
            volumes,
            interfaces,
            host_faults::check,
        ] {
            check(self, &mut faults);
        }
        if let Some(settings) = &self.kubelet {
            kubelet(settings, self.family(), &mut faults);
            eviction(settings, self.family(), &mut faults);
        }
        faults.0
    }
}

/// An empty term must never be read as "everything".
fn selectors(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    faults.when(
        spec.subnet_selector_terms.is_empty(),
        "subnetSelectorTerms",
        "add a term with tags, a name or an id",
    );
    let mut term = |field: String, named: &[&Option<String>], tags: &BTreeMap<String, String>| {
        let empty = tags.is_empty() && named.iter().all(|it| it.is_none());
        faults.when(empty, &field, "the term is empty; say what to select");
        let blank = tags.contains_key("") || named.iter().any(|it| it.as_deref() == Some(""));
        faults.when(
            blank,
            &field,
            "an id, name or tag key is an empty string; fill it in or remove it",
        );
    };
    for (i, it) in spec.subnet_selector_terms.iter().enumerate() {
        term(format!("subnetSelectorTerms[{i}]"), &[&it.id, &it.name], &it.tags);
    }
    for (i, it) in spec.security_group_selector_terms.iter().enumerate() {
        term(format!("securityGroupSelectorTerms[{i}]"), &[&it.id, &it.name], &it.tags);
    }
    for (i, it) in spec.ami_selector_terms.iter().enumerate() {
        term(
            format!("amiSelectorTerms[{i}]"),
            &[&it.alias, &it.id, &it.ssm_parameter, &it.name],
            &it.tags,
        );
    }
    for (i, it) in spec.capacity_reservation_selector_terms.iter().enumerate() {
        if it.instance_match_criteria.is_none() {
            term(format!("capacityReservationSelectorTerms[{i}]"), &[&it.id], &it.tags);
        }
    }
    if let Some(it) = &spec.placement_group_selector {
        faults.when(
            it.id.is_some() == it.name.is_some(),
            "placementGroupSelector",
            "set either name or id",
        );
    }
}

fn images(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    let terms = &spec.ami_selector_terms;
    if spec.launch_template.is_none() {
        faults.when(
            terms.is_empty(),
            "amiSelectorTerms",
            "add a term, such as alias: al2023@latest, or name a launchTemplate",
        );
        let unknown = spec.ami_family.is_none() && terms.iter().any(|it| it.alias.is_none());
        faults.when(
            unknown,
            "amiFamily",
            "set it: without an alias, drover cannot tell what user data the image needs",
        );
    }
    for (i, term) in terms.iter().enumerate() {
        let searches = term.name.is_some() || term.owner.is_some() || !term.tags.is_empty();
        let ways =
            [term.alias.is_some(), term.id.is_some(), term.ssm_parameter.is_some(), searches];
        let mixed = ways.iter().filter(|used| **used).count() > 1;
        faults.when(
            mixed,
            format!("amiSelectorTerms[{i}]"),
            "alias, id and ssmParameter each need a term of their own",
        );
        let Some(text) = &term.alias else { continue };
        let field = format!("amiSelectorTerms[{i}].alias");
        faults.when(terms.len() > 1, &field, "an alias must be the only term");
        let Some(alias) = AmiAlias::parse(text) else {
            let names = AmiAlias::NAMES.map(|(name, _)| name).join(", ");
            faults.when(
                true,
                field,
                format!(
                    "{text:?} is not FAMILY@latest or FAMILY@VERSION; the families are {names}"
                ),
            );
            continue;
        };
        faults.when(
            alias.family.is_windows() && alias.version.is_some(),
            &field,
            "Windows images cannot be pinned; use @latest or an id",
        );
        let clash = spec
            .ami_family
            .is_some_and(|family| family != alias.family && family != AmiFamily::Custom);
        faults.when(
            clash,
            "amiFamily",
            format!("the alias is of family {}; remove amiFamily or make them agree", alias.family),
        );
    }
}

fn identity(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    faults.when(
        spec.role.is_some() && spec.instance_profile.is_some(),
        "role",
        "set role or instanceProfile, not both",
    );
    for (field, name) in [("role", &spec.role), ("instanceProfile", &spec.instance_profile)] {
        let wrong = name.as_ref().is_some_and(|name| name.is_empty() || name.starts_with("arn:"));
        faults.when(wrong, field, "give the name, which is what follows the last / of the ARN");
    }
    let closed =
        spec.metadata_options.as_ref().and_then(|it| it.http_endpoint) == Some(Switch::Disabled);
    let message = "the agent needs the metadata service; enable it, or set agent.enabled to false";
    faults.when(closed && spec.has_agent(), "metadataOptions.httpEndpoint", message);
}

/// What only a generated template can carry would be ignored beside the user's own.
fn own_template(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    let Some(name) = &spec.launch_template else {
        return;
    };
    faults.when(name.is_empty(), "launchTemplate", "give the template's name");
    let agent = spec.agent.as_ref();
    for (set, field) in [
        (!spec.security_group_selector_terms.is_empty(), "securityGroupSelectorTerms"),
        (spec.role.is_some(), "role"),
        (spec.instance_profile.is_some(), "instanceProfile"),
        (spec.user_data.is_some(), "userData"),
        (!spec.block_device_mappings.is_empty(), "blockDeviceMappings"),
        (spec.metadata_options.is_some(), "metadataOptions"),
        (spec.detailed_monitoring.is_some(), "detailedMonitoring"),
        (spec.associate_public_ip_address.is_some(), "associatePublicIPAddress"),
        (spec.ip_prefix_count.is_some(), "ipPrefixCount"),
        (!spec.capacity_reservation_selector_terms.is_empty(), "capacityReservationSelectorTerms"),
        (spec.placement_group_selector.is_some(), "placementGroupSelector"),
        (!spec.network_interfaces.is_empty(), "networkInterfaces"),
        (spec.connection_tracking.is_some(), "connectionTracking"),
        (spec.cpu_options.is_some(), "cpuOptions"),
        (spec.enclave_options.is_some(), "enclaveOptions"),
        (spec.node.as_ref().is_some_and(|node| !node.is_empty()), "node"),
        (agent.is_some_and(|it| it.packages.is_some()), "agent.packages"),
        (agent.is_some_and(|it| !it.settings.is_empty()), "agent.settings"),
    ] {
        faults.when(
            set,
            field,
            "it has no effect beside launchTemplate; set it in that template instead",
        );
    }
}

fn tags(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    faults.when(
        spec.tags.len() > MAX_TAGS,
        "tags",
        format!("EC2 leaves room for {MAX_TAGS} beside drover's own; remove some"),
    );
    let (max_key, max_value) = MAX_TAG_LENGTHS;
    for (key, value) in &spec.tags {
        let field = format!("tags.{key}");
        let reserved =
            RESERVED_TAG_PREFIXES.iter().any(|prefix| key.to_lowercase().starts_with(prefix));
        faults.when(
            reserved,
            &field,
            "AWS, drover or Karpenter recognises its own instances by this key; remove it",
        );
        let fits =
            (1..=max_key).contains(&key.chars().count()) && value.chars().count() <= max_value;
        faults.when(
            !fits,
            &field,
            format!("EC2 takes keys of 1 to {max_key} characters and values of up to {max_value}"),
        );
    }
}

fn volumes(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    let mappings = &spec.block_device_mappings;
    let roots = mappings.iter().filter(|it| it.root_volume == Some(true)).count();
    faults.when(roots > 1, "blockDeviceMappings", "only one may be the rootVolume");
    let mut devices = BTreeSet::new();
    for (i, mapping) in mappings.iter().enumerate() {
        let at = |field: &str| format!("blockDeviceMappings[{i}].{field}");
        let unique = !mapping.device_name.is_empty() && devices.insert(&mapping.device_name);
        faults.when(
            !unique,
            at("deviceName"),
            "give each volume a device of its own, such as /dev/xvdb",
        );
        let Some(ebs) = &mapping.ebs else { continue };
        faults.when(
            ebs.volume_size.is_none() && ebs.snapshot_id.is_none(),
            at("ebs"),
            "set volumeSize, snapshotID or both",
        );
        // A bare 100 is 100 bytes, and would otherwise be rounded up to a useless 1 GiB.
        let tiny = ebs.volume_size.as_ref().is_some_and(|size| size.units() < 1_000_000_000);
        let huge = ebs.size_gib().is_some_and(|gib| gib > MAX_VOLUME_GIB);
        faults.when(
            tiny || huge,
            at("ebs.volumeSize"),
            "give 1Gi to 64Ti, with the unit, as in 100Gi",
        );
        let is_sized = ebs.volume_size_per_vcpu.is_some() || ebs.max_volume_size.is_some();
        let is_kubelets =
            spec.kubelet_volume().as_ref() == Some(mapping) && spec.instance_store_policy.is_none();
        faults.when(
            is_sized && !(is_kubelets && ebs.volume_size.is_some()),
            at("ebs"),
            "volumeSizePerVCPU and maxVolumeSize need a volumeSize, on the volume that holds the kubelet's data, and no instanceStorePolicy",
        );
        let most = ebs.max_volume_size.as_ref().map(|it| it.units().div_ceil(1 << 30));
        faults.when(
            most.is_some_and(|gib| Some(gib) < ebs.size_gib() || gib > MAX_VOLUME_GIB),
            at("ebs.maxVolumeSize"),
            "give a size from volumeSize to 64Ti",
        );
        faults.when(
            ebs.volume_size_per_vcpu
                .as_ref()
                .is_some_and(|it| !(1 << 20..=1 << 40).contains(&it.units())),
            at("ebs.volumeSizePerVCPU"),
            "give 1Mi to 1Ti, with the unit, as in 5Gi",
        );
        let unfed = ebs.volume_initialization_rate.is_some() && ebs.snapshot_id.is_none();
        faults.when(unfed, at("ebs.volumeInitializationRate"), "it needs a snapshotID");
        let fixed =
            ebs.throughput.is_some() && ebs.volume_type.is_some_and(|it| it != VolumeType::Gp3);
        faults.when(fixed, at("ebs.throughput"), "only gp3 volumes take it");
    }
}

fn interfaces(spec: &EC2NodeClassSpec, faults: &mut Faults) {
    let interfaces = &spec.network_interfaces;
    let slots: BTreeMap<_, _> = interfaces
        .iter()
        .map(|it| ((it.network_card_index, it.device_index), it.interface_type))
        .collect();
    faults.when(
        slots.len() < interfaces.len(),
        "networkInterfaces",
        "two have the same networkCardIndex and deviceIndex",
    );
    let headless = !interfaces.is_empty() && slots.get(&(0, 0)) != Some(&InterfaceType::Interface);
    faults.when(
        headless,
        "networkInterfaces",
        "add one of interfaceType interface at networkCardIndex 0, deviceIndex 0",
    );
    let public = spec.associate_public_ip_address == Some(true) && interfaces.len() > 1;
    faults.when(
        public,
        "associatePublicIPAddress",
        "EC2 gives no public address to an instance with several interfaces; remove it",
    );
}

fn kubelet(kubelet: &Kubelet, family: AmiFamily, faults: &mut Faults) {
    if let Err((field, why)) = kubelet.for_type(super::TypeFacts::SAMPLE) {
        faults.when(true, format!("kubelet.{field}"), why);
    }
    for name in kubelet.passed_through.keys() {
        let field = format!("kubelet.{name}");
        let is_known = super::kubelet_fields::is_known(name);
        faults.when(!is_known, &field, "a class takes no such setting; check its spelling");
        faults.when(
            is_known && !matches!(family, AmiFamily::AL2023 | AmiFamily::Custom),
            &field,
            format!("{family} nodes cannot take this setting; remove it, or set it in userData"),
        );
    }
    for address in &kubelet.cluster_dns {
        faults.when(
            address.parse::<IpAddr>().is_err(),
            "kubelet.clusterDNS",
            format!("{address:?} is not an IP address"),
        );
    }
    for (field, reserved) in
        [("systemReserved", &kubelet.system_reserved), ("kubeReserved", &kubelet.kube_reserved)]
    {
        for resource in reserved.keys() {
            let field = format!("kubelet.{field}.{resource}");
            faults.when(
                !RESERVABLE.contains(&resource.as_str()),
                &field,
                format!("use one of {}", RESERVABLE.join(", ")),
            );
            let is_refused = family == AmiFamily::Bottlerocket && resource == "pid";
            faults.when(is_refused, &field, "Bottlerocket cannot reserve process ids; remove it");
        }
    }
    let thresholds =
        kubelet.image_gc_high_threshold_percent.zip(kubelet.image_gc_low_threshold_percent);
    let inverted = thresholds.is_some_and(|(high, low)| high <= low);
    faults.when(
        inverted,
        "kubelet.imageGCHighThresholdPercent",
        "it must be above imageGCLowThresholdPercent",
    );
    let per_core =
        family == AmiFamily::Bottlerocket && kubelet.pods_per_core.is_some_and(|pods| pods > 0);
    faults.when(per_core, "kubelet.podsPerCore", "Bottlerocket has no such setting; use maxPods");
}

fn eviction(kubelet: &Kubelet, family: AmiFamily, faults: &mut Faults) {
    for (field, thresholds) in
        [("evictionHard", &kubelet.eviction_hard), ("evictionSoft", &kubelet.eviction_soft)]
    {
        for (signal, value) in thresholds {
            let field = format!("kubelet.{field}.{signal}");
            let known = EVICTION_SIGNALS.contains(&signal.as_str());
            faults.when(!known, &field, format!("use one of {}", EVICTION_SIGNALS.join(", ")));
            let is_refused = family == AmiFamily::Bottlerocket && value == "100%";
            faults.when(is_refused, &field, "Bottlerocket takes only percentages below 100%");
            let readable = match value.strip_suffix('%') {
                Some(percent) => percent.parse::<f64>().is_ok_and(|it| (0.0..=100.0).contains(&it)),
                None => value.parse::<Quantity>().is_ok(),
            };
            faults.when(
                !readable,
                &field,
                format!(
                    "{value:?} is neither a quantity such as 500Mi nor a percentage such as 5%"
                ),
            );
        }
    }
    let periods = &kubelet.eviction_soft_grace_period;
    let unpaired = !periods.keys().eq(kubelet.eviction_soft.keys());
    faults.when(
        unpaired,
        "kubelet.evictionSoftGracePeriod",
        "it must have the same signals as evictionSoft",
    );
    for (signal, period) in periods {
        let field = format!("kubelet.evictionSoftGracePeriod.{signal}");
        faults.when(
            !is_go_duration(period),
            field,
            format!("{period:?} is not a duration such as 1m30s"),
        );
    }
}

/// The kubelet reads the text itself, so drover's wider syntax, with days, will not do.
fn is_go_duration(text: &str) -> bool {
    let text = text.replace("ms", "s");
    let mut numbers = text.split_terminator(['h', 'm', 's']);
    text.ends_with(['h', 'm', 's'])
        && numbers.all(|it| !it.is_empty() && it.chars().all(|c| c.is_ascii_digit() || c == '.'))
}
