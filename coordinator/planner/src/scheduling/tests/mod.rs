//! Provisioning as its callers see it: Kubernetes objects in, a plan out.

mod checker;
mod constraints;
mod cost;
mod eks;
mod exhaustive;
mod generate;
mod hard_cases;
mod live;
mod moves;
mod policy;
mod properties;
mod refusals;
mod world;
