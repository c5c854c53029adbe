//! Keeps the cache up to date.

mod cloud;
mod commitments;
mod console;
mod kubernetes;
mod optional;
mod pods;

pub use cloud::watch_cloud;
pub use kubernetes::watch_cluster;
