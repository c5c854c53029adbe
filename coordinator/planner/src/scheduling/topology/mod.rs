//! The rules between pods: affinity, anti-affinity, spread and host ports.
//!
//! Each rule is a test on a *counter*, which holds how many pods of some kind each domain of one
//! node label has. The tests are kube-scheduler's. Pods on leaving nodes count nowhere.

mod build;
mod domains;
mod kinds;

use crate::bitset::Bits;
pub(super) use build::build;
pub(super) use domains::Key;

/// The index of the hostname among the keys. Its domains are the hosts, by index.
pub(super) const HOST: usize = 0;

pub(super) struct Topology {
    pub keys: Vec<Key>,
    pub counters: Vec<Counter>,
    /// By group.
    pub roles: Vec<Role>,
    /// What the hosts' residents add up to.
    pub counts: Counts,
}

pub(super) struct Counter {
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
    pub hosts: Bits,
    pub offers: Bits,
}

/// One group's part in the topology.
#[derive(Default)]
pub(super) struct Role {
    pub rules: Vec<Rule>,
    /// The counters that count its pods.
    pub counted_by: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rule {
    pub counter: usize,
    pub test: Test,
    /// The weight of a preference; none for a requirement.
    pub weight: Option<i32>,
    /// Whether the counter counts the pods that have the rule.
    pub counts_itself: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Test {
    /// The domain has none.
    Apart,
    /// The domain has some, or this is the first pod of its kind anywhere.
    Near,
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
    /// With `may_grow`, an empty domain is assumed besides the known ones, as there is for a spread
    /// over hosts whenever a node is launched.
    pub fn allows(&self, rule: &Rule, domain: Option<usize>, may_grow: bool) -> bool {
        let Some(domain) = domain else { return rule.test == Test::Apart };
        let here = self.get(rule.counter, domain);
        match rule.test {
            Test::Apart => here == 0,
            Test::Near => here > 0 || self.is_first(rule),
            Test::Spread { max_skew, min_domains } => {
                let domains = &self.domains[rule.counter];
                let least = match may_grow || domains.len() < min_domains as usize {
                    true => 0,
                    false => {
                        domains.iter().map(|it| self.get(rule.counter, *it)).min().unwrap_or(0)
                    }
                };
                here + u32::from(rule.counts_itself) <= least.saturating_add(max_skew)
            }
        }
    }
}

impl Rule {
    /// The highest count on a new node that holds a pod with this rule over hosts.
    pub fn most_on_new_node(&self) -> Option<u32> {
        match self.test {
            Test::Apart => Some(self.counts_itself.into()),
            Test::Spread { max_skew, .. } => Some(max_skew),
            Test::Near => None,
        }
    }
}

impl Topology {
    pub fn key_of(&self, rule: &Rule) -> usize {
        self.counters[rule.counter].key
    }

    /// The keys besides the hostname whose values matter for a group.
    pub fn wide_keys(&self, group: usize) -> Vec<usize> {
        let role = &self.roles[group];
        let counters =
            role.rules.iter().map(|it| it.counter).chain(role.counted_by.iter().copied());
        let mut keys: Vec<_> =
            counters.map(|it| self.counters[it].key).filter(|key| *key != HOST).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Whether leaving out some pods of a group could break a rule that others were placed by.
    pub fn leans_on(&self, group: usize) -> bool {
        self.roles[group].counted_by.iter().any(|&index| {
            let counter = &self.counters[index];
            let rules = counter.subjects.iter().flat_map(|subject| &self.roles[*subject].rules);
            rules.filter(|rule| rule.counter == index && rule.weight.is_none()).any(|rule| {
                match rule.test {
                    Test::Apart => false,
                    Test::Near => true,
                    Test::Spread { .. } => counter.key != HOST,
                }
            })
        })
    }
}
