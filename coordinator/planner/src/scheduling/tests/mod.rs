//! Provisioning as its callers see it: Kubernetes objects in, a plan out.

mod checker;
mod constraints;
mod cost;
mod eks;
mod generate;
mod live;
mod moves;
mod policy;
mod properties;
mod refusals;
mod world;
