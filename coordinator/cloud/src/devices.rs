//! Devices as the drivers of dynamic resource allocation describe them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::fingerprint;

pub const NVIDIA_DRIVER: &str = "gpu.nvidia.com";
pub const EFA_DRIVER: &str = "dra.net";

/// All that a selector can see of one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub driver: String,
    /// A name with no domain has the driver's, here and in `capacity`.
    pub attributes: BTreeMap<String, Attribute>,
    pub capacity: BTreeMap<String, String>,
    /// For a device that no driver has published yet: the attributes that only its node can tell.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<String>,
    /// Equal for equal devices, so that a selector's verdict can be remembered.
    pub digest: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    Text(String),
    Version(String),
}

impl Device {
    pub fn new(
        driver: &str,
        attributes: BTreeMap<String, Attribute>,
        capacity: BTreeMap<String, String>,
        unknown: &[&str],
    ) -> Self {
        let digest = fingerprint(&(driver, &attributes, &capacity, unknown));
        let unknown = unknown.iter().map(|it| (*it).to_owned()).collect();
        Self { driver: driver.to_owned(), attributes, capacity, unknown, digest }
    }
}

/// The name under which all of a driver's devices are counted like any other resource of a node.
pub fn devices_of(driver: &str) -> String {
    format!("{driver}/devices")
}
