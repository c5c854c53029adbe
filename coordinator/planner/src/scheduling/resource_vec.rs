//! The resources that bear on one plan, numbered so that amounts are plain vectors.

use std::collections::BTreeSet;

use crate::cluster::Resources;

/// An amount of each of the [`ResourceIndex`].
pub(super) type ResourceVec = Vec<i64>;

pub(super) const CPU: usize = 0;
pub(super) const MEMORY: usize = 1;
/// The place of `pods`, which every request has one of.
pub(super) const PODS: usize = 2;

/// The room for something that a node does not limit.
pub(super) const UNLIMITED: i64 = 1 << 40;

pub(super) struct ResourceIndex(Vec<String>);

impl ResourceIndex {
    pub fn new<'a>(requests: impl Iterator<Item = &'a Resources>) -> Self {
        let always = [Resources::CPU, Resources::MEMORY, Resources::PODS];
        let names = requests.flat_map(Resources::iter).map(|(name, _)| name);
        let others: BTreeSet<_> = names.filter(|name| !always.contains(name)).collect();
        Self(always.into_iter().chain(others).map(str::to_owned).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|it| it == name)
    }

    pub fn vector(&self, resources: &Resources) -> ResourceVec {
        self.names().map(|name| resources.get(name)).collect()
    }
}

/// As for kube-scheduler, a resource that is not requested may be overdrawn.
pub(super) fn fits(request: &[i64], room: &[i64]) -> bool {
    request.iter().zip(room).all(|(request, room)| request <= room || *request == 0)
}

/// How many of a request fit in some room.
pub(super) fn times(request: &[i64], room: &[i64]) -> u32 {
    let each = request.iter().zip(room).filter(|(request, _)| **request > 0);
    each.map(|(request, room)| room / request).min().unwrap_or(0).clamp(0, u32::MAX.into()) as u32
}

pub(super) fn add(sum: &mut [i64], request: &[i64], times: i64) {
    for (sum, request) in sum.iter_mut().zip(request) {
        *sum = sum.saturating_add(request.saturating_mul(times));
    }
}
