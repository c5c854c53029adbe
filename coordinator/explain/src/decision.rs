//! The coordinator's own account of what it did, which it also writes as Events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Something that the coordinator did, or found in its way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub at: Timestamp,
    pub warning: bool,
    /// One word in CamelCase.
    pub reason: String,
    /// The kind of the object that it is about.
    pub kind: String,
    /// That object's name, after its namespace if it has one.
    pub name: String,
    pub message: String,
}

impl Decision {
    /// The reason under which a notice from AWS is recorded.
    pub const NOTICE: &str = "Notice";

    pub fn is_interruption(&self) -> bool {
        self.reason == Self::NOTICE
    }
}
