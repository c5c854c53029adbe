//! Says which pod goes where, once the plan has said how many of each group do.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::PodSet;
use super::model::Model;
use crate::cluster::Pod;

pub(super) struct Roster<'m, 'a> {
    model: &'m Model<'a>,
    /// By group and host: the pods that are nominated to it and have a seat there.
    nominated: HashMap<(usize, usize), Vec<Arc<Pod>>>,
    /// By group: the other pods that have not been handed out.
    waiting: Vec<VecDeque<&'a Arc<Pod>>>,
}

impl<'m, 'a> Roster<'m, 'a> {
    pub fn new(model: &'m Model<'a>, seated: &[Vec<(usize, u32)>]) -> Self {
        let mut by_node: HashMap<(usize, &str), Vec<&Arc<Pod>>> = HashMap::new();
        for (index, group) in model.groups.iter().enumerate() {
            for (pod, node) in
                group.pods.iter().filter_map(|pod| Some((*pod, pod.nominated_node.as_deref()?)))
            {
                by_node.entry((index, node)).or_default().push(pod);
            }
        }
        let mut nominated = HashMap::new();
        for (host, seats) in seated.iter().enumerate() {
            for &(group, count) in seats {
                if let Some(pods) = by_node.get(&(group, model.hosts[host].name())) {
                    nominated.insert(
                        (group, host),
                        pods.iter()
                            .take(count as usize)
                            .map(|it| Arc::clone(it))
                            .collect::<Vec<_>>(),
                    );
                }
            }
        }
        let taken: HashSet<_> = nominated.values().flatten().map(Arc::as_ptr).collect();
        let waiting = model.groups.iter().map(|group| {
            group.pods.iter().copied().filter(|pod| !taken.contains(&Arc::as_ptr(pod))).collect()
        });
        Self { model, waiting: waiting.collect(), nominated }
    }

    /// Hands out pods of some groups, for a host or for a node that is none yet.
    pub fn take(&mut self, counts: &[(usize, u32)], host: Option<usize>) -> Vec<PodSet> {
        let set = |&(group, count): &(usize, u32)| {
            let mut pods =
                host.and_then(|host| self.nominated.remove(&(group, host))).unwrap_or_default();
            let waiting = &mut self.waiting[group];
            let more = (count as usize - pods.len()).min(waiting.len());
            pods.extend(waiting.drain(..more).cloned());
            PodSet { workload: self.model.groups[group].workload.clone(), count, pods }
        };
        counts.iter().map(set).collect()
    }
}
