//! Says which pod goes where, once the plan has said how many of each group do.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::model::Model;
use crate::cluster::Pod;
use crate::output::PodSet;

pub(super) struct PodAssigner<'m, 'a> {
    model: &'m Model<'a>,
    /// By group and host: the pods that have been admitted to it and have a slot there.
    admitted: HashMap<(usize, usize), Vec<Arc<Pod>>>,
    /// By group: the other pods that have not been handed out.
    waiting: Vec<VecDeque<&'a Arc<Pod>>>,
}

impl<'m, 'a> PodAssigner<'m, 'a> {
    pub fn new(model: &'m Model<'a>, assigned: &[Vec<(usize, u32)>]) -> Self {
        let mut by_claim: HashMap<(usize, &str), Vec<&Arc<Pod>>> = HashMap::new();
        for (index, group) in model.groups.iter().enumerate() {
            for (pod, claim) in
                group.pods.iter().filter_map(|pod| Some((*pod, pod.reservations.last()?.as_str())))
            {
                by_claim.entry((index, claim)).or_default().push(pod);
            }
        }
        let mut admitted = HashMap::new();
        for (host, slots) in assigned.iter().enumerate() {
            for &(group, count) in slots {
                if let Some(pods) =
                    model.hosts[host].claim.and_then(|it| by_claim.get(&(group, it.name())))
                {
                    admitted.insert(
                        (group, host),
                        pods.iter()
                            .take(count as usize)
                            .map(|it| Arc::clone(it))
                            .collect::<Vec<_>>(),
                    );
                }
            }
        }
        let taken: HashSet<_> = admitted.values().flatten().map(Arc::as_ptr).collect();
        let waiting = model.groups.iter().map(|group| {
            group.pods.iter().copied().filter(|pod| !taken.contains(&Arc::as_ptr(pod))).collect()
        });
        Self { model, waiting: waiting.collect(), admitted }
    }

    /// Hands out pods of some groups, for a host or for a node that is none yet. A buffer has none.
    pub fn take(&mut self, counts: &[(usize, u32)], host: Option<usize>) -> Vec<PodSet> {
        let set = |&(group, count): &(usize, u32)| {
            let mut pods =
                host.and_then(|host| self.admitted.remove(&(group, host))).unwrap_or_default();
            let waiting = &mut self.waiting[group];
            let more = (count as usize - pods.len()).min(waiting.len());
            pods.extend(waiting.drain(..more).cloned());
            let group = &self.model.groups[group];
            PodSet {
                workload: group.workload.clone(),
                count,
                pods,
                gang: group.waiting_gang.map(str::to_owned),
            }
        };
        counts.iter().filter(|it| !self.model.groups[it.0].is_buffer()).map(set).collect()
    }
}
