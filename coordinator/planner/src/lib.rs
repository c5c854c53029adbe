//! Every decision that drover makes, as functions of a [`Snapshot`] and the time.

pub mod catalog;
pub mod cluster;
pub mod outage;
pub mod provision;
pub mod snapshot;

pub use snapshot::Snapshot;
