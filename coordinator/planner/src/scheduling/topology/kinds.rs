//! The kinds of pod that counters count, and an index that finds the kinds of a given pod.

use std::collections::HashMap;

use drover_api::Operator;

use crate::cluster::{FastMap, HostPort, Labels, Pod, PodTerm, Selector};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum CountedPods<'a> {
    /// Pods that meet all of these.
    Matching(Vec<PodSelector<'a>>),
    /// Pods that meet this and are not being deleted, which is what a spread counts.
    Spreading(PodSelector<'a>),
    /// Pods that have this among their required anti-affinity terms on a key.
    InverseAntiAffinity(PodSelector<'a>, &'a str),
    /// Pods with a host port that clashes with this one.
    Using(&'a HostPort),
    /// Pods that mount the claim of this namespace and name.
    Mounting(&'a str, &'a str),
    /// Pods that name the ResourceClaim of this namespace and name.
    Claiming(&'a str, &'a str),
    /// Pods of this namespace and gang.
    InGang(&'a str, &'a str),
}

/// A selector and the namespaces that it looks in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PodSelector<'a> {
    selector: Option<&'a Selector>,
    namespaces: Vec<&'a str>,
    namespace_selector: Option<&'a Selector>,
}

/// The labels of each namespace.
pub(super) type Namespaces<'a> = HashMap<&'a str, &'a Labels>;

impl<'a> PodSelector<'a> {
    pub fn of_term(owner: &'a Pod, term: &'a PodTerm) -> Self {
        let mut namespaces: Vec<_> = term.namespaces.iter().map(String::as_str).collect();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(&owner.namespace);
        }
        Self {
            selector: term.selector.as_ref(),
            namespaces,
            namespace_selector: term.namespace_selector.as_ref(),
        }
    }

    pub fn of_spread(owner: &'a Pod, selector: Option<&'a Selector>) -> Self {
        // For a spread alone, kube-scheduler takes an empty selector to count no pod.
        let selector = selector.filter(|it| !it.0.is_empty());
        Self { selector, namespaces: vec![&owner.namespace], namespace_selector: None }
    }

    /// Each of a pod's required anti-affinity terms, with its key.
    pub fn of_anti_affinity(pod: &'a Pod) -> impl Iterator<Item = (Self, &'a str)> {
        let required = pod.needs.anti_affinity.iter().filter(|term| term.weight.is_none());
        required.map(|term| (Self::of_term(pod, term), term.topology_key.as_str()))
    }

    pub fn includes(&self, pod: &Pod, namespaces: &Namespaces) -> bool {
        let label = |key: &str| match key {
            // The API server gives every namespace this label, so it holds for unknown ones too.
            "kubernetes.io/metadata.name" => Some(pod.namespace.as_str()),
            _ => namespaces.get(pod.namespace.as_str())?.get(key).map(String::as_str),
        };
        let by_labels = |selector: &Selector| selector.0.iter().all(|it| it.admits(label(&it.key)));
        (self.namespaces.contains(&pod.namespace.as_str())
            || self.namespace_selector.is_some_and(by_labels))
            && self.selector.is_some_and(|it| it.matches(&pod.labels))
    }

    /// A label that every pod of this choice has.
    pub fn sure_label(&self) -> Option<(&'a str, &'a str)> {
        let single = self
            .selector?
            .0
            .iter()
            .find(|it| it.operator == Operator::In && it.values.len() == 1)?;
        Some((&single.key, &single.values[0]))
    }
}

impl<'a> CountedPods<'a> {
    pub fn includes(&self, pod: &'a Pod, namespaces: &Namespaces) -> bool {
        match self {
            Self::Matching(pod_selectors) => {
                pod_selectors.iter().all(|it| it.includes(pod, namespaces))
            }
            Self::Spreading(pod_selector) => pod_selector.includes(pod, namespaces),
            Self::InverseAntiAffinity(pod_selector, key) => {
                PodSelector::of_anti_affinity(pod).any(|it| it.0 == *pod_selector && it.1 == *key)
            }
            Self::Mounting(namespace, claim) => {
                pod.namespace == *namespace && pod.volume_claims.iter().any(|it| it == claim)
            }
            Self::Claiming(namespace, claim) => {
                pod.namespace == *namespace
                    && pod.device_claims.iter().any(|it| it.shareable() == Some(claim))
            }
            Self::InGang(namespace, gang) => {
                pod.namespace == *namespace && pod.gang.as_deref() == Some(gang)
            }
            Self::Using(port) => pod.needs.host_ports.iter().any(|it| it.clashes_with(port)),
        }
    }

    pub fn index_key(&self) -> IndexKey<'a> {
        match self {
            Self::Matching(pod_selectors) => {
                IndexKey::label(pod_selectors.iter().find_map(PodSelector::sure_label))
            }
            Self::Spreading(pod_selector) => IndexKey::label(pod_selector.sure_label()),
            Self::InverseAntiAffinity(pod_selector, _) => {
                IndexKey::AntiAffinity(pod_selector.sure_label())
            }
            Self::Mounting(_, name) | Self::Claiming(_, name) | Self::InGang(_, name) => {
                IndexKey::Name(name)
            }
            Self::Using(port) => IndexKey::Port(port.port),
        }
    }
}

/// Something that all pods of a kind have, and that is quick to look up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum IndexKey<'a> {
    Nothing,
    Label(&'a str, &'a str),
    AntiAffinity(Option<(&'a str, &'a str)>),
    Port(i32),
    /// Of a claim or a gang.
    Name(&'a str),
}

impl<'a> IndexKey<'a> {
    pub fn label(label: Option<(&'a str, &'a str)>) -> Self {
        label.map_or(Self::Nothing, |(key, value)| Self::Label(key, value))
    }
}

/// Numbers filed by key, so that matching pods to selectors is not every pod against every one.
#[derive(Default)]
pub(super) struct Index<'a>(FastMap<IndexKey<'a>, Vec<usize>>);

impl<'a> Index<'a> {
    pub fn file(&mut self, index_key: IndexKey<'a>, number: usize) {
        self.0.entry(index_key).or_default().push(number);
    }

    /// The numbers that may apply to a pod, in order.
    pub fn candidates(&self, pod: &'a Pod) -> Vec<usize> {
        let labels = pod.labels.iter().map(|(key, value)| IndexKey::Label(key, value));
        let anti_affinities = PodSelector::of_anti_affinity(pod)
            .map(|(pod_selector, _)| IndexKey::AntiAffinity(pod_selector.sure_label()));
        let ports = pod.needs.host_ports.iter().map(|it| IndexKey::Port(it.port));
        let names =
            pod.device_claims.iter().filter_map(|it| it.shareable()).chain(pod.gang.as_deref());
        let claims = pod.volume_claims.iter().map(String::as_str).chain(names).map(IndexKey::Name);
        let index_keys =
            labels.chain(anti_affinities).chain(ports).chain(claims).chain([IndexKey::Nothing]);
        let mut found: Vec<_> =
            index_keys.filter_map(|index_key| self.0.get(&index_key)).flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}
