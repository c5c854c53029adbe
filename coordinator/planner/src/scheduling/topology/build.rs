//! Turns the pods' terms into rules and counters, and counts the pods that are already placed.

use std::collections::{HashMap, HashSet};

use drover_api::{Operator, Requirement};

use super::kinds::{CountedPods, Index, IndexKey, Namespaces, PodSelector};
use super::{Counts, DomainCounter, GroupConstraints, HOST, Key, Rule, RuleKind, Scope, Topology};
use crate::bitset::BitSet;
use crate::catalog::canonical_key;
use crate::cluster::{Cluster, FastMap, Pod, PodDigest, PodRequirements, Selector, Spread};
use crate::scheduling::daemons::Daemon;
use crate::scheduling::existing_nodes::{ExistingNode, Stage};
use crate::scheduling::offerings::OfferingIndex;
use crate::scheduling::pod_groups::{EquivalentPods, own_selectors};
use crate::scheduling::pools::Pool;
use crate::scheduling::view::View;

/// A spread that says `ScheduleAnyway` has no weight of its own. It ranks as a middling preference.
const SOFT_SPREAD_WEIGHT: i32 = 50;
const HIGHEST_WEIGHT: i32 = 100;

/// A label with more values than a region has zones tells nodes apart, not places.
const FEW_DOMAINS: usize = 6;
/// Pods that would each like a node of their own get at least this many.
const FEW_NODES: u32 = 3;

/// What decides the nodes that a spread looks at.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NodeFilter<'a> {
    /// The node must have all of these labels.
    keys: Vec<&'a str>,
    selectors: Vec<&'a [Selector]>,
    /// If taints count, the needs that say which are tolerated.
    tolerating: Option<&'a PodRequirements>,
    /// Whether a node that is being emptied can strand pods, by staying a domain with none.
    sees_leaving: bool,
}

struct Builder<'s, 'a> {
    hosts: &'s [ExistingNode<'a>],
    offerings: &'s OfferingIndex<'a>,
    pools: &'s [Pool<'a>],
    namespaces: Namespaces<'a>,
    known: HashMap<(usize, CountedPods<'a>, Option<NodeFilter<'a>>), usize>,
    scopes: HashMap<NodeFilter<'a>, (BitSet, BitSet)>,
    /// By counter.
    kinds: Vec<CountedPods<'a>>,
    topology: Topology,
}

pub(in crate::scheduling) fn build<'a>(
    view: &View<'a>,
    groups: &[EquivalentPods<'a>],
    hosts: &[ExistingNode<'a>],
    daemons: &[Daemon<'a>],
    offerings: &OfferingIndex<'a>,
    pools: &[Pool<'a>],
) -> Topology {
    let cluster = &view.snapshot.cluster;
    let constraints = groups.iter().map(|_| GroupConstraints::default()).collect();
    let mut builder = Builder {
        hosts,
        offerings,
        pools,
        namespaces: cluster.namespaces.iter().map(|it| (it.name.as_str(), &it.labels)).collect(),
        known: HashMap::new(),
        scopes: HashMap::new(),
        kinds: Vec::new(),
        topology: Topology {
            keys: vec![Key::hostname(hosts)],
            counters: Vec::new(),
            constraints,
            counts: Counts::default(),
            prefers_many_nodes: false,
        },
    };
    for (index, group) in groups.iter().enumerate() {
        builder.own_rules(index, group, view.allows_many_nodes);
        builder.rules_of_company(
            index,
            group,
            view.cluster.gang_of(group.pod).and_then(|it| it.topology_key.as_deref()),
        );
    }
    if !groups.is_empty() {
        builder.rules_of_others(groups, daemons);
        builder.count(groups, daemons);
        builder.count_those_held_back(groups, cluster);
    }
    builder.topology
}

impl<'a> Builder<'_, 'a> {
    fn own_rules(&mut self, group: usize, pods: &EquivalentPods<'a>, allows_many_nodes: bool) {
        let (pod, needs) = (pods.pod, pods.needs());
        // The test that stands for one that keeps pods apart, if any does.
        let apart = |this: &mut Self, key: usize, test: RuleKind, is_soft: bool| {
            let is_fine =
                is_soft && (key == HOST || this.topology.keys[key].values.len() > FEW_DOMAINS);
            this.topology.prefers_many_nodes |= is_fine;
            let few = RuleKind::Spread { max_skew: pods.count.div_ceil(FEW_NODES), min_domains: 1 };
            if allows_many_nodes || !is_fine { Some(test) } else { (key == HOST).then_some(few) }
        };
        for claim in &pods.mounts.shared {
            let counter = self.counter(HOST, CountedPods::Mounting(&pod.namespace, claim), None);
            self.rule(group, pod, counter, RuleKind::Affinity, Some(HIGHEST_WEIGHT));
        }
        for port in &needs.host_ports {
            let counter = self.counter(HOST, CountedPods::Using(port), None);
            self.rule(group, pod, counter, RuleKind::AntiAffinity, None);
        }
        for term in &needs.anti_affinity {
            let key = self.key(&term.topology_key);
            let kind = CountedPods::Matching(vec![PodSelector::of_term(pod, term)]);
            let is_soft = term.weight.is_some() && kind.includes(pod, &self.namespaces);
            let Some(test) = apart(self, key, RuleKind::AntiAffinity, is_soft) else { continue };
            let counter = self.counter(key, kind, None);
            self.rule(group, pod, counter, test, term.weight);
        }
        for term in &needs.affinity {
            // For kube-scheduler, only a pod that meets all required terms satisfies any of them.
            let together = needs
                .affinity
                .iter()
                .filter(|it| term.weight.or(it.weight).is_none() || *it == term);
            let key = self.key(&term.topology_key);
            let counter = self.counter(
                key,
                CountedPods::Matching(together.map(|it| PodSelector::of_term(pod, it)).collect()),
                None,
            );
            self.rule(group, pod, counter, RuleKind::Affinity, term.weight);
        }
        for spread in &needs.spreads {
            let key = self.key(&spread.topology_key);
            let kind =
                CountedPods::Spreading(PodSelector::of_spread(pod, spread.selector.as_ref()));
            let test = RuleKind::Spread {
                max_skew: spread.max_skew.unsigned_abs(),
                min_domains: spread.min_domains.unsigned_abs(),
            };
            let Some(test) = apart(self, key, test, !spread.required) else { continue };
            let counter = self.counter(key, kind, Some(node_filter(needs, spread)));
            self.rule(group, pod, counter, test, (!spread.required).then_some(SOFT_SPREAD_WEIGHT));
        }
    }

    /// Pods that share a device share its node, and a gang may ask for one domain.
    fn rules_of_company(
        &mut self,
        group: usize,
        pods: &EquivalentPods<'a>,
        gang_key: Option<&str>,
    ) {
        let pod = pods.pod;
        for &(claim, brings_devices) in &pods.shared_devices {
            let counter = self.counter(HOST, CountedPods::Claiming(&pod.namespace, claim), None);
            self.rule(group, pod, counter, RuleKind::Affinity, None);
            // Only the pod that brings the devices may be the first.
            self.topology.constraints[group]
                .rules
                .last_mut()
                .into_iter()
                .for_each(|it| it.counts_itself = brings_devices);
        }
        let Some((name, gang)) = gang_key.zip(pod.gang.as_deref()) else { return };
        // A cluster placement group lies in one zone, and so does each layer of the network, which
        // is known only once an instance runs.
        let key = self.key(name);
        let is_offered =
            key == HOST || self.topology.keys[key].of_offer.iter().any(Option::is_some);
        let in_one_zone = !is_offered || name == drover_api::labels::PLACEMENT_GROUP_ID;
        let is_binding = is_offered || name == drover_api::labels::PLACEMENT_GROUP_ID;
        let zone = in_one_zone.then(|| self.key(drover_api::labels::ZONE));
        for key in is_binding.then_some(key).into_iter().chain(zone) {
            let counter = self.counter(key, CountedPods::InGang(&pod.namespace, gang), None);
            self.rule(group, pod, counter, RuleKind::Affinity, None);
        }
    }

    /// Anti-affinity binds both sides: a pod must also keep away from those that have anti-affinity
    /// against it.
    fn rules_of_others(&mut self, groups: &[EquivalentPods<'a>], daemons: &[Daemon<'a>]) {
        let staying = self.hosts.iter().filter(|host| host.stage != Stage::MarkedForDeletion);
        let pods =
            staying.flat_map(|host| host.with_expected(&host.bound.totals().with_anti_affinity));
        let pods =
            groups.iter().map(|it| it.pod).chain(daemons.iter().map(|it| it.pod)).chain(pods);
        let mut seen = HashSet::new();
        let terms: Vec<_> = pods
            .flat_map(PodSelector::of_anti_affinity)
            .filter(|term| seen.insert(term.clone()))
            .collect();
        let mut index = Index::default();
        for (number, (pod_selector, _)) in terms.iter().enumerate() {
            index.file(IndexKey::label(pod_selector.sure_label()), number);
        }
        for (group, pod) in groups.iter().map(|it| it.pod).enumerate() {
            for (pod_selector, name) in
                index.candidates(pod).into_iter().map(|number| &terms[number])
            {
                if pod_selector.includes(pod, &self.namespaces) {
                    let key = self.key(name);
                    let counter = self.counter(
                        key,
                        CountedPods::InverseAntiAffinity(pod_selector.clone(), name),
                        None,
                    );
                    self.rule(group, pod, counter, RuleKind::AntiAffinity, None);
                }
            }
        }
    }

    fn count(&mut self, groups: &[EquivalentPods<'a>], daemons: &[Daemon<'a>]) {
        let Self { kinds, namespaces, topology, hosts, .. } = self;
        let mut index = Index::default();
        kinds.iter().enumerate().for_each(|(counter, kind)| index.file(kind.index_key(), counter));
        let counting = |pod: &'a Pod| {
            let mut counters = index.candidates(pod);
            counters.retain(|counter| kinds[*counter].includes(pod, namespaces));
            counters
        };
        for (group, it) in groups.iter().enumerate() {
            topology.constraints[group].counted_by = counting(it.pod);
            topology.constraints[group]
                .counted_by
                .iter()
                .for_each(|it| topology.counters[*it].members.push(group));
        }
        for (daemon, it) in daemons.iter().enumerate() {
            counting(it.pod).into_iter().for_each(|it| topology.counters[it].daemons.push(daemon));
        }
        let mut of_replicas = FastMap::default();
        for (host, it) in hosts
            .iter()
            .enumerate()
            .filter(|(_, it)| it.stage != Stage::MarkedForDeletion && !kinds.is_empty())
        {
            for (PodDigest { likeness, is_deleting, .. }, pod) in it.digests().zip(it.pods()) {
                for &counter in of_replicas.entry(likeness).or_insert_with(|| counting(pod)).iter()
                {
                    let DomainCounter { key, scope, .. } = &topology.counters[counter];
                    let counts =
                        scope.as_ref().is_none_or(|scope| scope.hosts.has(host) && !is_deleting);
                    if let Some(domain) = topology.keys[*key].of_host[host].filter(|_| counts) {
                        topology.counts.add(counter, domain, 1);
                    }
                }
            }
        }
    }

    /// Pods that must be near their like cannot start afresh elsewhere if a budget lets them go
    /// only in turns: the first successor has to join those that are still on the leaving nodes.
    fn count_those_held_back(&mut self, groups: &[EquivalentPods<'a>], cluster: &Cluster) {
        let Topology { constraints, counters, keys, counts, .. } = &mut self.topology;
        for (group, constraints) in groups.iter().zip(constraints.iter()) {
            let binds = |it: &&Rule| {
                matches!(it.test, RuleKind::Affinity) && it.counts_itself && it.weight.is_none()
            };
            for rule in constraints.rules.iter().filter(binds) {
                let is_alike = |pod: &Pod| {
                    pod.deleting.is_none()
                        && self.kinds[rule.counter].includes(pod, &self.namespaces)
                };
                let waiting =
                    self.hosts.iter().enumerate().filter(|(_, it)| it.waits_for_replacement());
                let held = waiting.flat_map(|(host, it)| {
                    it.pods().filter(|pod| is_alike(pod)).map(move |_| host)
                });
                let held: Vec<_> = held.collect();
                if held.len() > 1 && cluster.pod_budgets.iter().any(|it| it.covers(group.pod)) {
                    let domains = &keys[counters[rule.counter].key].of_host;
                    held.iter()
                        .filter_map(|host| domains[*host])
                        .for_each(|it| counts.add(rule.counter, it, 1));
                }
            }
        }
    }

    fn rule(
        &mut self,
        group: usize,
        pod: &'a Pod,
        counter: usize,
        test: RuleKind,
        weight: Option<i32>,
    ) {
        let counts_itself = self.kinds[counter].includes(pod, &self.namespaces);
        self.topology.constraints[group].rules.push(Rule { counter, test, weight, counts_itself });
        let subjects = &mut self.topology.counters[counter].subjects;
        if subjects.last() != Some(&group) {
            subjects.push(group);
        }
    }

    fn key(&mut self, name: &str) -> usize {
        let (keys, name) = (&mut self.topology.keys, canonical_key(name));
        keys.iter().position(|key| key.name == name).unwrap_or_else(|| {
            keys.push(Key::new(name, self.hosts, self.offerings));
            keys.len() - 1
        })
    }

    fn counter(
        &mut self,
        key: usize,
        kind: CountedPods<'a>,
        node_filter: Option<NodeFilter<'a>>,
    ) -> usize {
        let identity = (key, kind, node_filter);
        if let Some(known) = self.known.get(&identity) {
            return *known;
        }
        let scope = identity.2.as_ref().map(|node_filter| self.scope(node_filter));
        let Key { of_host, values, .. } = &self.topology.keys[key];
        let domains = scope.iter().flat_map(|it| it.hosts.iter()).filter_map(|host| of_host[host]);
        let domains = BitSet::of(of_host.len().max(values.len()), domains).iter().collect();
        let Topology { counters, counts, .. } = &mut self.topology;
        counters.push(DomainCounter {
            key,
            scope,
            members: Vec::new(),
            subjects: Vec::new(),
            daemons: Vec::new(),
        });
        counts.pods.push(Vec::new());
        counts.totals.push(0);
        counts.floors.push(0);
        counts.domains.push(domains);
        self.kinds.push(identity.1.clone());
        self.known.insert(identity, counters.len() - 1);
        counters.len() - 1
    }

    fn scope(&mut self, node_filter: &NodeFilter<'a>) -> Scope {
        let (hosts, offerings, pools) = (self.hosts, self.offerings, self.pools);
        let (hosts, offers) = self.scopes.entry(node_filter.clone()).or_insert_with(|| {
            let tolerates = |taints| {
                node_filter.tolerating.is_none_or(|needs| needs.barred_by(taints).is_none())
            };
            let counts = |host: &usize| {
                let host = &hosts[*host];
                (host.stage != Stage::MarkedForDeletion
                    || (node_filter.sees_leaving && host.waits_for_replacement()))
                    && tolerates(&host.taints)
                    && node_filter.keys.iter().all(|key| host.label(key).is_some())
                    && node_filter.selectors.iter().all(|it| host.matches_one(it))
            };
            let offers = offerings.of_pools(pools, |pool| {
                node_filter
                    .tolerating
                    .is_none_or(|it| it.barred_by(&pool.spec.template.spec.taints).is_none())
            });
            let labelled = |offers: BitSet, key: &&str| {
                offers.and(&offerings.meeting(&Requirement::new(key, Operator::Exists, &[])))
            };
            let offers = node_filter.keys.iter().fold(offers, labelled);
            let offers = node_filter
                .selectors
                .iter()
                .fold(offers, |offers, it| offerings.matching(&offers, it));
            (BitSet::of(hosts.len(), (0..hosts.len()).filter(counts)), offers)
        });
        Scope { hosts: hosts.clone(), offers: offers.clone() }
    }
}

fn node_filter<'a>(needs: &'a PodRequirements, spread: &'a Spread) -> NodeFilter<'a> {
    let alike = needs.spreads.iter().filter(|it| it.required == spread.required);
    NodeFilter {
        keys: alike.map(|it| it.topology_key.as_str()).collect(),
        selectors: own_selectors(needs).filter(|_| spread.honours_affinity).collect(),
        tolerating: spread.honours_taints.then_some(needs),
        sees_leaving: spread.required && !spread.honours_taints,
    }
}
