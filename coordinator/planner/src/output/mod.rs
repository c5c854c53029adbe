//! What the planner decides, as data: a plan, its actions, and the reasons for each wait.

mod action;
mod blocker;
mod command;
mod provisioning;
mod unschedulable;
mod waiting;

use drover_api::nodeclaim::NodeClaimSpec;

pub use action::{Action, DrainOverrides, ExpectEmpty, Progress, Refill, Vacancy, WarmAction};
pub use blocker::Blocker;
pub(crate) use command::Command;
pub use provisioning::{
    Launch, Placement, PodSet, Provisioning, Purpose, Shortfall, Unschedulable,
};
pub use unschedulable::{PoolMismatch, UnschedulableReason};
pub use waiting::{WaitReason, WaitingOn};

/// Everything that is to be done now. For a settled cluster there are no claims and no actions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub provisioning: Provisioning,
    /// The claim to store for each launch, still without its token.
    pub claims: Vec<NodeClaimSpec>,
    pub actions: Vec<Action>,
}
