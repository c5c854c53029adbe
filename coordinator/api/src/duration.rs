//! Durations as Karpenter writes them, such as `1h30m`, with days added.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const UNITS: [(char, u32); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

/// Whole seconds, up to 136 years. A day is always 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration(u32);

/// A duration, or `Never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DurationOrNever {
    After(Duration),
    Never,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write whole numbers with d, h, m or s, such as 30s, 1h30m or 7d")]
pub struct InvalidDuration(String);

impl Duration {
    pub const fn from_secs(seconds: u32) -> Self {
        Self(seconds)
    }

    pub const fn as_secs(self) -> u32 {
        self.0
    }

    /// The moment that lies this long before `end`.
    pub fn before(self, end: Timestamp) -> Timestamp {
        end.checked_sub(SignedDuration::from_secs(self.0.into())).unwrap_or(Timestamp::MIN)
    }

    /// The moment that lies this long after `start`.
    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(SignedDuration::from_secs(self.0.into())).unwrap_or(Timestamp::MAX)
    }
}

fn parse_seconds(text: &str) -> Option<u32> {
    let mut parts = text.split_inclusive(|c: char| !c.is_ascii_digit()).peekable();
    parts.peek()?;
    parts.try_fold(0u32, |total, part| {
        let (count, unit) =
            UNITS.iter().find_map(|(name, unit)| Some((part.strip_suffix(*name)?, unit)))?;
        total.checked_add(count.parse::<u32>().ok()?.checked_mul(*unit)?)
    })
}

impl FromStr for Duration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_seconds(text).map(Self).ok_or_else(|| InvalidDuration(text.to_owned()))
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut left = self.0;
        for (name, unit) in UNITS {
            if left >= unit {
                write!(f, "{}{name}", left / unit)?;
                left %= unit;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Duration {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl TryFrom<String> for DurationOrNever {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_str() {
            "Never" => Ok(Self::Never),
            _ => text.parse().map(Self::After),
        }
    }
}

impl From<DurationOrNever> for String {
    fn from(duration: DurationOrNever) -> Self {
        match duration {
            DurationOrNever::After(duration) => duration.into(),
            DurationOrNever::Never => "Never".to_owned(),
        }
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32, "pattern": "^([0-9]+[dhms])+$"})
    }
}

impl JsonSchema for DurationOrNever {
    fn schema_name() -> Cow<'static, str> {
        "DurationOrNever".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32, "pattern": "^(([0-9]+[dhms])+|Never)$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up_and_print_in_their_shortest_form() {
        for (text, seconds, printed) in [
            ("0s", 0, "0s"),
            ("90m", 5400, "1h30m"),
            ("720h", 2_592_000, "30d"),
            ("1d1s", 86_401, "1d1s"),
        ] {
            let duration: Duration = text.parse().unwrap();
            assert_eq!((duration.as_secs(), duration.to_string().as_str()), (seconds, printed));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "5", "m", "1.5h", "-1s", "+1s", "1w", "1h ", "99999d", "1é"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }
}
