//! The rules between pods: affinity, anti-affinity, spread and host ports.
//!
//! Each rule is a test on a *counter*, which holds how many pods of some kind each domain of one
//! node label has. The tests are kube-scheduler's. Pods on leaving nodes count nowhere.

mod build;
mod domains;
mod kinds;

use crate::bitset::BitSet;
pub(super) use build::build;
pub(super) use domains::Key;

/// The index of the hostname among the keys. Its domains are the hosts, by index.
pub(super) const HOST: usize = 0;

pub(super) struct Topology {
    pub keys: Vec<Key>,
    pub counters: Vec<DomainCounter>,
    /// By group.
    pub constraints: Vec<GroupConstraints>,
    /// What the hosts' pods add up to.
    pub counts: Counts,
    /// Whether some preference wants a node, or a type, for each pod.
    pub prefers_many_nodes: bool,
}

pub(super) struct DomainCounter {
    pub key: usize,
    /// For a spread, the nodes that it looks at. None for all.
    pub scope: Option<Scope>,
    /// The groups whose pods it counts.
    pub members: Vec<usize>,
    /// The groups that have a rule on it.
    pub subjects: Vec<usize>,
    /// The daemons whose pods it counts.
    pub daemons: Vec<usize>,
}

pub(super) struct Scope {
    pub hosts: BitSet,
    pub offers: BitSet,
}

/// One group's part in the topology.
#[derive(Default)]
pub(super) struct GroupConstraints {
    pub rules: Vec<Rule>,
    /// The counters that count its pods.
    pub counted_by: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rule {
    pub counter: usize,
    pub test: RuleKind,
    /// The weight of a preference; none for a requirement.
    pub weight: Option<i32>,
    /// Whether the counter counts the pods that have the rule.
    pub counts_itself: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RuleKind {
    /// The domain has none.
    AntiAffinity,
    /// The domain has some, or this is the first pod of its kind anywhere.
    Affinity,
    /// The domain is not too far ahead of the emptiest.
    Spread { max_skew: u32, min_domains: u32 },
}

/// For each counter, its pods by domain.
#[derive(Clone, Default)]
pub(super) struct Counts {
    pods: Vec<Vec<u32>>,
    totals: Vec<u32>,
    /// For each counter, the domains that have or can get a node for the pods that it rules.
    pub domains: Vec<Vec<usize>>,
    /// For each counter, the pods that every new node is counted on to get.
    pub floors: Vec<u32>,
}

impl Counts {
    pub fn get(&self, counter: usize, domain: usize) -> u32 {
        self.pods[counter].get(domain).copied().unwrap_or(0)
    }

    pub fn add(&mut self, counter: usize, domain: usize, pods: u32) {
        let counts = &mut self.pods[counter];
        if counts.len() <= domain {
            counts.resize(domain + 1, 0);
        }
        counts[domain] += pods;
        self.add_unplaced(counter, pods);
    }

    /// Counts pods that will be on nodes that have no number yet.
    pub fn add_unplaced(&mut self, counter: usize, pods: u32) {
        self.totals[counter] += pods;
    }

    /// Makes a domain one that a counter's rules must reckon with. Returns whether it is new.
    pub fn include(&mut self, counter: usize, domain: usize) -> bool {
        let domains = &mut self.domains[counter];
        domains.binary_search(&domain).map_err(|at| domains.insert(at, domain)).is_err()
    }

    /// Whether a pod with this rule would be the first of its kind, which may go anywhere.
    pub fn is_first(&self, rule: &Rule) -> bool {
        rule.counts_itself && self.totals[rule.counter] == 0
    }

    /// Whether a rule lets one more pod into a domain, or onto a node that lacks the label.
    ///
    /// With `may_grow`, a domain at the floor is assumed besides the known ones, as there is for a
    /// spread over hosts whenever a node is launched.
    pub fn allows(&self, rule: &Rule, domain: Option<usize>, may_grow: bool) -> bool {
        let Some(domain) = domain else { return rule.test == RuleKind::AntiAffinity };
        let here = self.get(rule.counter, domain);
        match rule.test {
            RuleKind::AntiAffinity => here == 0,
            RuleKind::Affinity => here > 0 || self.is_first(rule),
            RuleKind::Spread { max_skew, min_domains } => {
                let domains = &self.domains[rule.counter];
                let has_empty = domains.len() < min_domains.max(1) as usize;
                let least = (here + u32::from(rule.counts_itself)).saturating_sub(max_skew);
                least == 0
                    || (!has_empty
                        && (!may_grow || least <= self.floors[rule.counter])
                        && domains.iter().all(|it| self.get(rule.counter, *it) >= least))
            }
        }
    }
}

impl Rule {
    /// The highest count on a new node that holds a pod with this rule over hosts.
    pub fn most_on_new_node(&self, counts: &Counts) -> Option<u32> {
        match self.test {
            RuleKind::AntiAffinity => Some(self.counts_itself.into()),
            RuleKind::Spread { max_skew, .. } => {
                Some(max_skew.saturating_add(counts.floors[self.counter]))
            }
            RuleKind::Affinity => None,
        }
    }
}

impl Topology {
    pub fn key_of(&self, rule: &Rule) -> usize {
        self.counters[rule.counter].key
    }

    /// The keys besides the hostname whose values matter for a group.
    pub fn domain_keys(&self, group: usize) -> Vec<usize> {
        let constraints = &self.constraints[group];
        let counters = constraints
            .rules
            .iter()
            .map(|it| it.counter)
            .chain(constraints.counted_by.iter().copied());
        let mut keys: Vec<_> =
            counters.map(|it| self.counters[it].key).filter(|key| *key != HOST).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// By group: whether a chain of rules ties it to one of these groups.
    pub fn linked_to(&self, groups: impl Iterator<Item = usize>) -> Vec<bool> {
        let (mut linked, mut seen) =
            (vec![false; self.constraints.len()], vec![false; self.counters.len()]);
        let mut queue: Vec<_> = groups.collect();
        while let Some(group) = queue.pop() {
            linked[group] = true;
            let GroupConstraints { rules, counted_by } = &self.constraints[group];
            for index in rules.iter().map(|it| it.counter).chain(counted_by.iter().copied()) {
                if !std::mem::replace(&mut seen[index], true) {
                    let counter = &self.counters[index];
                    queue.extend(
                        counter.members.iter().chain(&counter.subjects).filter(|it| !linked[**it]),
                    );
                }
            }
        }
        linked
    }

    /// Whether leaving out some pods of a group could break a rule that others were placed by.
    pub fn is_depended_on(&self, group: usize) -> bool {
        self.constraints[group].counted_by.iter().any(|&index| {
            let counter = &self.counters[index];
            let rules =
                counter.subjects.iter().flat_map(|subject| &self.constraints[*subject].rules);
            rules.filter(|rule| rule.counter == index && rule.weight.is_none()).any(|rule| {
                match rule.test {
                    RuleKind::AntiAffinity => false,
                    RuleKind::Affinity => true,
                    RuleKind::Spread { .. } => counter.key != HOST,
                }
            })
        })
    }
}
