//! All that the account holds. One lock guards it, so each call sees it whole.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::sync::Notify;

use super::ec2::{Buckets, Fleet, Image, Network, Reservation, Template};
use super::faults::Faults;
use super::iam::Profile;
use super::sqs::{Message, QUEUE};
use super::sts::Keys;
use super::{Call, ClusterFacts, Instance, NODE_ROLE};

pub(super) struct Account {
    pub(super) cluster: ClusterFacts,
    pub(super) user: Keys,
    pub(super) profiles: BTreeMap<String, Profile>,
    pub(super) parameters: BTreeMap<String, String>,
    pub(super) network: Network,
    pub(super) images: Vec<Image>,
    pub(super) reservations: Vec<Reservation>,
    pub(super) savings_plans: Vec<super::commitments::SavingsPlan>,
    pub(super) templates: Vec<Template>,
    /// By client token.
    pub(super) fleets: BTreeMap<String, Fleet>,
    /// Only ever appended to, so that a position serves as a paging token.
    pub(super) instances: Vec<Instance>,
    pub(super) queues: BTreeMap<String, Vec<Message>>,
    pub(super) queues_changed: Arc<Notify>,
    pub(super) buckets: Buckets,
    /// By name.
    pub(super) stacks: BTreeMap<String, super::cloudformation::Stack>,
    pub(super) faults: Faults,
    pub(super) calls: VecDeque<Call>,
}

impl Account {
    pub(super) fn new(cluster: ClusterFacts) -> Self {
        Self {
            cluster,
            user: Keys::for_user(),
            profiles: [(NODE_ROLE.to_owned(), Profile::for_nodes())].into(),
            parameters: BTreeMap::new(),
            network: Network::new(),
            images: Vec::new(),
            reservations: Vec::new(),
            savings_plans: Vec::new(),
            templates: Vec::new(),
            fleets: BTreeMap::new(),
            instances: Vec::new(),
            queues: [(QUEUE.to_owned(), Vec::new())].into(),
            queues_changed: Arc::default(),
            buckets: Buckets::default(),
            stacks: BTreeMap::new(),
            faults: Faults::default(),
            calls: VecDeque::new(),
        }
    }

    pub(super) fn role_of(&self, instance: &Instance) -> Option<&str> {
        self.profiles.get(instance.instance_profile.as_ref()?)?.role.as_deref()
    }
}
