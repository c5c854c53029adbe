//! Provisioning as its callers see it: Kubernetes objects in, a plan out.

mod checker;
mod commitments;
mod constraints;
mod cost;
mod devices;
mod eks;
mod exhaustive;
mod gangs;
mod generate;
mod hard_cases;
mod live;
mod moves;
mod overlays;
mod policy;
mod properties;
mod refusals;
mod world;
