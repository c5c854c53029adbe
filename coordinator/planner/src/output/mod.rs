//! What the planner decides, as data: a plan, its actions, and the reasons for each wait.

mod action;
mod action_key;
mod blocker;
mod command;
mod provisioning;
mod unschedulable;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::nodeclaim::NodeClaimSpec;
use jiff::Timestamp;

use crate::snapshot::{Expectations, Refusal};

pub use action::{
    Action, DrainOverrides, ExpectEmpty, Progress, Refill, StatusKind, StatusPatch, Vacancy,
    WarmAction,
};
pub use action_key::ActionKey;
pub use blocker::Blocker;
pub(crate) use command::Command;
pub use provisioning::{
    GangProgress, Launch, Placement, PodSet, Provisioning, Purpose, Shortfall, Unschedulable,
};
pub use unschedulable::{PoolMismatch, UnschedulableReason};
pub use waiting::{WaitReason, WaitingOn};

/// Everything that is to be done now. For a settled cluster there are no claims and no actions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub provisioning: Provisioning,
    /// The claims to create. Those that are alike share a launch token.
    pub claims: Vec<NodeClaimSpec>,
    /// An [`Action::Launch`] for each of those tokens, to start once the claims are stored.
    pub launches: Vec<Action>,
    pub actions: Vec<Action>,
    /// When to plan again, if nothing changes before then.
    pub next_wakeup: Timestamp,
    /// Whether to start a search for savings on this snapshot.
    pub wants_search: bool,
    /// When the batch of pending pods began, if it stays open.
    pub batch_since: Option<Timestamp>,
    /// No new nodes were chosen, because the batch was open already.
    pub is_partial: bool,
    /// Nothing is under way or due.
    pub is_settled: bool,
    /// For the next snapshot, like `expectations`.
    pub refusals: BTreeMap<String, Refusal>,
    pub expectations: Arc<Expectations>,
}
