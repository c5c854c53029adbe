//! Identifiers that are checked once, where they enter.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Ids have 8 or 17 digits today; this leaves room for AWS to lengthen them again.
const MAX_DIGITS: usize = 40;

/// An EC2 instance id. It is safe to put in a URL, a certificate or a Kubernetes name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct InstanceId(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an EC2 instance id, which looks like i-0123456789abcdef0")]
pub struct InvalidInstanceId(String);

impl InstanceId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads a Node's `spec.providerID`, `aws:///ZONE/INSTANCE`.
    pub fn from_provider_id(provider_id: &str) -> Option<Self> {
        let path = provider_id.strip_prefix("aws://")?;
        path.rsplit('/').next()?.parse().ok()
    }
}

impl TryFrom<String> for InstanceId {
    type Error = InvalidInstanceId;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digits = text.strip_prefix("i-").unwrap_or_default();
        if (1..=MAX_DIGITS).contains(&digits.len())
            && digits.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            Ok(Self(text))
        } else {
            Err(InvalidInstanceId(text.chars().take(64).collect()))
        }
    }
}

impl FromStr for InstanceId {
    type Err = InvalidInstanceId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_could_escape_a_url_is_not_an_id() {
        for text in ["", "i-", "h-0abc", "i-0abc/..", "i-0abc\n", "i-ledger-db"] {
            assert!(text.parse::<InstanceId>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_provider_id_names_its_instance_only_on_aws() {
        let id = "i-0123abcd".parse().ok();
        assert_eq!(InstanceId::from_provider_id("aws:///eu-west-1a/i-0123abcd"), id);
        assert_eq!(InstanceId::from_provider_id("gce://p/z/i-0123abcd"), None);
    }
}
