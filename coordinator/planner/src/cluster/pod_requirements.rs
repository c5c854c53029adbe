//! Everything in a pod's spec that decides where it may run.
//!
//! The replicas of a workload have equal needs, so nothing here may name one pod.

use drover_api::{Operator, Requirement, Taint, TaintEffect, labels};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::{Deserialize, Serialize};

use super::node::taint_effect;
use super::{Resources, Selector, each, equals, requests};

/// Each costs a pass over every offering. Real pods have a handful.
const MOST_EXPRESSIONS: usize = 1000;

/// What a pod asks of a node and of its neighbours.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodRequirements {
    /// The effective request, with one of `pods`.
    pub requests: Resources,
    pub priority: i32,
    pub(crate) node_selector: Selector,
    /// Required node affinity: one of the terms must match.
    pub(crate) node_terms: Option<Vec<Selector>>,
    /// Preferred node affinity, with weights.
    pub(crate) node_preferences: Vec<(i32, Selector)>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) host_ports: Vec<HostPort>,
    pub(crate) affinity: Vec<PodTerm>,
    pub(crate) anti_affinity: Vec<PodTerm>,
    pub(crate) spreads: Vec<Spread>,
    /// The storage class of each volume that is made along with the pod; none for the default.
    pub new_volumes: Vec<Option<String>>,
    /// Something that the pod uses and drover does not model.
    pub(crate) unmodelled: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Toleration {
    /// Empty for every key.
    key: String,
    /// None for every value.
    value: Option<String>,
    /// None for every effect.
    effect: Option<TaintEffect>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct HostPort {
    pub port: i32,
    pub protocol: String,
    /// None for every address of the node.
    pub address: Option<String>,
}

/// A pod affinity or anti-affinity term.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodTerm {
    pub topology_key: String,
    /// None selects no pod.
    pub selector: Option<Selector>,
    /// With no namespace selector either, the pod's own namespace is meant.
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
    /// The weight of a preference; none for a requirement.
    pub weight: Option<i32>,
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spread {
    pub topology_key: String,
    /// None selects no pod.
    pub selector: Option<Selector>,
    pub max_skew: i32,
    pub min_domains: i32,
    pub required: bool,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl PodRequirements {
    /// The same without the rules that keep pods apart, if it has any.
    pub fn without_spread(&self) -> Option<Self> {
        let has_rules = !(self.spreads.is_empty() && self.anti_affinity.is_empty());
        has_rules.then(|| Self { spreads: Vec::new(), anti_affinity: Vec::new(), ..self.clone() })
    }

    pub(super) fn read(
        metadata: &ObjectMeta,
        spec: &core::PodSpec,
        status: Option<&core::PodStatus>,
    ) -> Self {
        let affinity = spec.affinity.as_ref();
        let node = affinity.and_then(|it| it.node_affinity.as_ref());
        let required =
            node.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        let preferred =
            node.map(|it| each(&it.preferred_during_scheduling_ignored_during_execution));
        let with = affinity.and_then(|it| it.pod_affinity.as_ref()).map(|it| {
            let required = &it.required_during_scheduling_ignored_during_execution;
            pod_terms(metadata, required, &it.preferred_during_scheduling_ignored_during_execution)
        });
        let without = affinity.and_then(|it| it.pod_anti_affinity.as_ref()).map(|it| {
            let required = &it.required_during_scheduling_ignored_during_execution;
            pod_terms(metadata, required, &it.preferred_during_scheduling_ignored_during_execution)
        });
        let templates = each(&spec.volumes)
            .iter()
            .filter_map(|it| it.ephemeral.as_ref()?.volume_claim_template.as_ref());
        let mut needs = Self {
            requests: requests::effective(spec, status),
            priority: spec.priority.unwrap_or(0),
            node_selector: Selector::of_labels(spec.node_selector.as_ref()),
            node_terms: required.map(Selector::read_terms),
            node_preferences: (preferred.into_iter().flatten())
                .filter_map(|it| Some((it.weight, Selector::read_term(&it.preference)?)))
                .collect(),
            tolerations: (each(&spec.tolerations).iter().filter(|it| !is_reservation(it)))
                .map(Toleration::read)
                .collect(),
            host_ports: host_ports(spec),
            affinity: with.unwrap_or_default(),
            anti_affinity: without.unwrap_or_default(),
            spreads: (each(&spec.topology_spread_constraints).iter())
                .map(|it| Spread::read(metadata, it))
                .collect(),
            new_volumes: templates.map(|it| it.spec.storage_class_name.clone()).collect(),
            unmodelled: unmodelled(spec),
        };
        if let Some(key) = needs.key_with_unknown_operator() {
            needs.unmodelled =
                Some(format!("the selector on {key}, which has an unknown operator or no values"));
        }
        let expressions: usize =
            needs.node_selectors().chain(needs.pod_selectors()).map(|it| it.0.len() + 1).sum();
        if expressions > MOST_EXPRESSIONS {
            let why =
                format!("selectors with over {MOST_EXPRESSIONS} labels and expressions in all");
            return Self {
                requests: needs.requests,
                priority: needs.priority,
                tolerations: needs.tolerations,
                unmodelled: Some(why),
                ..Self::default()
            };
        }
        needs
    }

    /// Whether the pod tolerates a taint.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|it| {
            (it.key.is_empty() || it.key == taint.key)
                && it.value.as_ref().is_none_or(|value| *value == taint.value)
                && it.effect.is_none_or(|effect| effect == taint.effect)
        })
    }

    /// Whether it lists any toleration but those of reservations.
    pub fn has_tolerations(&self) -> bool {
        !self.tolerations.is_empty()
    }

    /// The first taint that keeps the pod off a node.
    pub(crate) fn barred_by<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        taints.iter().find(|it| it.effect != TaintEffect::PreferNoSchedule && !self.tolerates(it))
    }

    /// The node label over whose values it asks, or would like, to be spread.
    pub(crate) fn spread_key(&self) -> Option<&str> {
        let preferred = self.anti_affinity.iter().filter(|it| it.weight.is_some());
        let keys = self
            .spreads
            .iter()
            .map(|it| &it.topology_key)
            .chain(preferred.map(|it| &it.topology_key));
        keys.map(String::as_str).min_by_key(|it| *it == labels::HOSTNAME)
    }

    /// Every selector that is matched against nodes.
    pub(crate) fn node_selectors(&self) -> impl Iterator<Item = &Selector> {
        let preferred = self.node_preferences.iter().map(|(_, selector)| selector);
        [&self.node_selector].into_iter().chain(self.node_terms.iter().flatten()).chain(preferred)
    }

    /// Every selector that is matched against pods.
    fn pod_selectors(&self) -> impl Iterator<Item = &Selector> {
        let terms = self.affinity.iter().chain(&self.anti_affinity).map(|it| &it.selector);
        terms.chain(self.spreads.iter().map(|it| &it.selector)).flatten()
    }

    pub(crate) fn selected_keys(&self) -> impl Iterator<Item = &str> {
        self.pod_selectors().flat_map(|it| &it.0).map(|it| it.key.as_str())
    }

    fn key_with_unknown_operator(&self) -> Option<&str> {
        let mut all = self.node_selectors().chain(self.pod_selectors()).flat_map(|it| &it.0);
        all.find(|it| it.operator == Operator::In && it.values.is_empty()).map(|it| it.key.as_str())
    }
}

/// Whether drover added it to this one pod, which leaves the pod like its siblings.
pub(super) fn is_reservation(toleration: &core::Toleration) -> bool {
    toleration.key.as_deref() == Some(labels::RESERVED_TAINT) && toleration.value.is_some()
}

impl Toleration {
    fn read(toleration: &core::Toleration) -> Self {
        let any_value = toleration.operator.as_deref() == Some("Exists");
        Self {
            key: toleration.key.clone().unwrap_or_default(),
            value: (!any_value).then(|| toleration.value.clone().unwrap_or_default()),
            effect: toleration.effect.as_deref().and_then(taint_effect),
        }
    }
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

fn host_ports(spec: &core::PodSpec) -> Vec<HostPort> {
    let sidecars = each(&spec.init_containers).iter().filter(|it| requests::is_sidecar(it));
    let ports = spec.containers.iter().chain(sidecars).flat_map(|it| each(&it.ports));
    let mut ports: Vec<_> = ports
        .filter_map(|it| {
            let on_host_network = (spec.host_network == Some(true)).then_some(it.container_port);
            Some(HostPort {
                port: it.host_port.filter(|port| *port > 0).or(on_host_network)?,
                protocol: it.protocol.clone().unwrap_or_else(|| "TCP".to_owned()),
                address: it.host_ip.clone().filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
            })
        })
        .collect();
    ports.sort();
    ports.dedup();
    ports
}

fn pod_terms(
    pod: &ObjectMeta,
    required: &Option<Vec<core::PodAffinityTerm>>,
    preferred: &Option<Vec<core::WeightedPodAffinityTerm>>,
) -> Vec<PodTerm> {
    let preferred = each(preferred).iter().map(|it| (&it.pod_affinity_term, Some(it.weight)));
    let terms = each(required).iter().map(|term| (term, None)).chain(preferred);
    let read = |(term, weight): (&core::PodAffinityTerm, _)| PodTerm {
        topology_key: term.topology_key.clone(),
        selector: selector(
            pod,
            &term.label_selector,
            &term.match_label_keys,
            &term.mismatch_label_keys,
        ),
        namespaces: each(&term.namespaces).into(),
        namespace_selector: term.namespace_selector.as_ref().map(Selector::read),
        weight,
    };
    terms.map(read).collect()
}

impl Spread {
    fn read(pod: &ObjectMeta, constraint: &core::TopologySpreadConstraint) -> Self {
        Self {
            topology_key: constraint.topology_key.clone(),
            selector: selector(
                pod,
                &constraint.label_selector,
                &constraint.match_label_keys,
                &None,
            ),
            max_skew: constraint.max_skew.max(1),
            min_domains: constraint.min_domains.unwrap_or(1),
            required: constraint.when_unsatisfiable != "ScheduleAnyway",
            honours_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}

/// A label selector, narrowed to pods that share (or differ in) the pod's value of some keys.
fn selector(
    pod: &ObjectMeta,
    selector: &Option<LabelSelector>,
    same: &Option<Vec<String>>,
    different: &Option<Vec<String>>,
) -> Option<Selector> {
    let mut selector = Selector::read(selector.as_ref()?);
    for (keys, operator) in [(same, Operator::In), (different, Operator::NotIn)] {
        for key in each(keys) {
            if let Some(value) = pod.labels.as_ref().and_then(|labels| labels.get(key)) {
                selector.require(Requirement { operator, ..equals(key, value) });
            }
        }
    }
    Some(selector)
}

fn unmodelled(spec: &core::PodSpec) -> Option<String> {
    let mut operators = each(&spec.tolerations).iter().filter_map(|it| it.operator.as_deref());
    if let Some(operator) = operators.find(|it| !matches!(*it, "" | "Equal" | "Exists")) {
        return Some(format!("the toleration operator {operator}"));
    }
    let inline_disk = each(&spec.volumes).iter().find(|it| it.aws_elastic_block_store.is_some());
    inline_disk
        .map(|it| format!("the inline EBS volume {}, whose zone is unknown (use a claim)", it.name))
}
