//! The kinds of pod that counters count, and an index that finds the kinds of a given pod.

use std::collections::HashMap;

use drover_api::Operator;

use crate::cluster::{HostPort, Labels, Pod, PodTerm, Selector};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Kind<'a> {
    /// Pods that meet all of these.
    Meeting(Vec<Choice<'a>>),
    /// Pods that meet this and are not being deleted, which is what a spread counts.
    Staying(Choice<'a>),
    /// Pods that have this among their required anti-affinity terms on a key.
    Shunning(Choice<'a>, &'a str),
    /// Pods with a host port that clashes with this one.
    Using(&'a HostPort),
}

/// A selector and the namespaces that it looks in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Choice<'a> {
    selector: Option<&'a Selector>,
    namespaces: Vec<&'a str>,
    namespace_selector: Option<&'a Selector>,
}

/// The labels of each namespace.
pub(super) type Namespaces<'a> = HashMap<&'a str, &'a Labels>;

impl<'a> Choice<'a> {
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
    pub fn shunned_by(pod: &'a Pod) -> impl Iterator<Item = (Self, &'a str)> {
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

impl<'a> Kind<'a> {
    pub fn includes(&self, pod: &'a Pod, namespaces: &Namespaces) -> bool {
        match self {
            Self::Meeting(choices) => choices.iter().all(|it| it.includes(pod, namespaces)),
            Self::Staying(choice) => choice.includes(pod, namespaces),
            Self::Shunning(choice, key) => {
                Choice::shunned_by(pod).any(|it| it.0 == *choice && it.1 == *key)
            }
            Self::Using(port) => pod.needs.host_ports.iter().any(|it| it.clashes_with(port)),
        }
    }

    pub fn clue(&self) -> Clue<'a> {
        match self {
            Self::Meeting(choices) => Clue::label(choices.iter().find_map(Choice::sure_label)),
            Self::Staying(choice) => Clue::label(choice.sure_label()),
            Self::Shunning(choice, _) => Clue::Shuns(choice.sure_label()),
            Self::Using(port) => Clue::Port(port.port),
        }
    }
}

/// Something that all pods of a kind have, and that is quick to look up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Clue<'a> {
    Nothing,
    Label(&'a str, &'a str),
    Shuns(Option<(&'a str, &'a str)>),
    Port(i32),
}

impl<'a> Clue<'a> {
    pub fn label(label: Option<(&'a str, &'a str)>) -> Self {
        label.map_or(Self::Nothing, |(key, value)| Self::Label(key, value))
    }
}

/// Numbers filed by clue, so that matching pods to selectors is not every pod against every one.
#[derive(Default)]
pub(super) struct Index<'a>(HashMap<Clue<'a>, Vec<usize>>);

impl<'a> Index<'a> {
    pub fn file(&mut self, clue: Clue<'a>, number: usize) {
        self.0.entry(clue).or_default().push(number);
    }

    /// The numbers that may apply to a pod, in order.
    pub fn candidates(&self, pod: &'a Pod) -> Vec<usize> {
        let labels = pod.labels.iter().map(|(key, value)| Clue::Label(key, value));
        let shuns = Choice::shunned_by(pod).map(|(choice, _)| Clue::Shuns(choice.sure_label()));
        let ports = pod.needs.host_ports.iter().map(|it| Clue::Port(it.port));
        let clues = labels.chain(shuns).chain(ports).chain([Clue::Nothing]);
        let mut found: Vec<_> =
            clues.filter_map(|clue| self.0.get(&clue)).flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}
