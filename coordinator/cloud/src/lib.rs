//! The boundary between drover and a cloud: offerings, instances, a resolved node class, and the
//! [`provider`] that launches and terminates. No type here comes from a cloud's SDK.

pub mod catalog;
pub mod class;
pub mod devices;
pub mod digest;
pub mod doctor;
pub mod outage;
pub mod provider;
pub mod resources;

/// The labels of an object.
pub type Labels = std::collections::BTreeMap<String, String>;
