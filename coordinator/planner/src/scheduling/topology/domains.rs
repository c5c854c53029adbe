//! The values of a topology key, numbered.

use std::collections::BTreeSet;

use crate::scheduling::existing_nodes::ExistingNode;
use crate::scheduling::offerings::OfferingIndex;

pub(in crate::scheduling) struct Key {
    pub name: String,
    /// By domain. Empty for the hostname.
    pub values: Vec<String>,
    /// By host: its domain, if it has the label.
    pub of_host: Vec<Option<usize>>,
    /// By offer. Empty for the hostname.
    pub of_offer: Vec<Option<usize>>,
}

impl Key {
    pub(super) fn hostname(hosts: &[ExistingNode]) -> Self {
        let (name, of_host) =
            (drover_api::labels::HOSTNAME.to_owned(), (0..hosts.len()).map(Some).collect());
        Self { name, values: Vec::new(), of_host, of_offer: Vec::new() }
    }

    pub(super) fn new(name: &str, hosts: &[ExistingNode], offerings: &OfferingIndex) -> Self {
        let on_hosts: Vec<_> = hosts.iter().map(|host| host.label(name)).collect();
        let (sources, source_of) = offerings.labels(name);
        let on_offers = (0..offerings.offers.len()).map(source_of);
        let mut is_offered = vec![false; sources.len()];
        on_offers.clone().for_each(|source| is_offered[source] = true);
        let offered = sources.iter().zip(is_offered).map(|(it, is)| it.as_deref().filter(|_| is));
        let values: BTreeSet<&str> = on_hosts.iter().copied().chain(offered).flatten().collect();
        let values: Vec<&str> = values.into_iter().collect();
        let domain = |value: Option<&str>| values.binary_search(&value?).ok();
        let domains: Vec<_> = sources.iter().map(Option::as_deref).map(domain).collect();
        Self {
            name: name.to_owned(),
            of_host: on_hosts.iter().copied().map(domain).collect(),
            of_offer: on_offers.map(|source| domains[source]).collect(),
            values: values.iter().map(|it| (*it).to_owned()).collect(),
        }
    }
}
