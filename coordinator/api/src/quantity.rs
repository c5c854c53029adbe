//! Kubernetes quantities such as `500m`, `1.5Gi` and `1e3`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Amounts by resource name, such as `cpu` or `nvidia.com/gpu`.
pub type ResourceList = BTreeMap<String, Quantity>;

/// An amount that is not negative, kept to a thousandth and rounded up as Kubernetes does.
///
/// It prints as it was written, and compares by value.
#[derive(Clone, Debug)]
pub struct Quantity {
    millis: u128,
    text: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a quantity; write a number of zero or more, alone or followed by \
     m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi or Ei, such as 500m or 2Gi"
)]
pub struct InvalidQuantity(String);

impl Quantity {
    pub fn from_millis(millis: u64) -> Self {
        let text = match millis % 1000 {
            0 => (millis / 1000).to_string(),
            _ => format!("{millis}m"),
        };
        Self { millis: millis.into(), text }
    }

    /// A plain count.
    pub fn from_units(units: u64) -> Self {
        Self { millis: u128::from(units) * 1000, text: units.to_string() }
    }

    /// A size, printed with the largest binary suffix that divides it.
    pub fn from_bytes(bytes: u64) -> Self {
        let suffixes = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
        let whole =
            suffixes.iter().find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift);
        match whole {
            Some((shift, suffix)) => {
                Self { text: format!("{}{suffix}", bytes >> shift), ..Self::from_units(bytes) }
            }
            None => Self::from_units(bytes),
        }
    }

    /// Thousandths, as CPU is counted. Saturates.
    pub fn millis(&self) -> u64 {
        u64::try_from(self.millis).unwrap_or(u64::MAX)
    }

    /// Whole units, rounded up: bytes of memory, or devices. Saturates.
    pub fn units(&self) -> u64 {
        u64::try_from(self.millis.div_ceil(1000)).unwrap_or(u64::MAX)
    }
}

/// A suffix as powers of ten and of two.
fn scale(suffix: &str) -> Option<(i32, u32)> {
    Some(match suffix {
        "n" => (-9, 0),
        "u" => (-6, 0),
        "m" => (-3, 0),
        "" => (0, 0),
        "k" => (3, 0),
        "M" => (6, 0),
        "G" => (9, 0),
        "T" => (12, 0),
        "P" => (15, 0),
        "E" => (18, 0),
        "Ki" => (0, 10),
        "Mi" => (0, 20),
        "Gi" => (0, 30),
        "Ti" => (0, 40),
        "Pi" => (0, 50),
        "Ei" => (0, 60),
        _ => (suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into(), 0),
    })
}

fn parse_millis(text: &str) -> Option<u128> {
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = unsigned.strip_suffix(suffix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (tens, twos) = scale(suffix)?;
    let tens = (tens + 3).checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let value = digits.saturating_mul(1 << twos);
    let factor = 10u128.saturating_pow(tens.unsigned_abs());
    Some(if tens >= 0 { value.saturating_mul(factor) } else { value.div_ceil(factor) })
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let millis = parse_millis(text).ok_or_else(|| InvalidQuantity(text.to_owned()))?;
        Ok(Self { millis, text: text.to_owned() })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.millis == other.millis
    }
}

impl Eq for Quantity {}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrText)
    }
}

struct NumberOrText;

impl de::Visitor<'_> for NumberOrText {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 2, 500m or 2Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_kubernetes_spelling_has_its_value() {
        for (text, millis) in [
            ("0", 0),
            ("2", 2000),
            ("+2.", 2000),
            (".5", 500),
            ("250m", 250),
            ("100u", 1),
            ("1500000n", 2),
            ("1k", 1_000_000),
            ("1.5Ki", 1_536_000),
            ("129e3", 129_000_000),
            ("1E-2", 10),
            ("0e999", 0),
        ] {
            assert_eq!(quantity(text).millis(), millis, "{text}");
        }
        assert_eq!(quantity("1Ei").units(), 1 << 60);
        assert_eq!(quantity("1E").units(), 10u64.pow(18));
        assert_eq!(quantity("1500m").units(), 2);
    }

    #[test]
    fn huge_values_saturate() {
        assert_eq!(quantity("9e999").units(), u64::MAX);
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "-1", "1.2.3", "1GB", "1 Gi", "Gi", "1e", "1gi", "é"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn numbers_and_quoted_numbers_are_the_same() {
        let read: Vec<Quantity> = serde_json::from_str(r#"[0.5, "0.5", "500m"]"#).unwrap();
        assert_eq!(read, vec![Quantity::from_millis(500); 3]);
    }

    #[test]
    fn sizes_print_with_a_suffix_that_loses_nothing() {
        let printed =
            [0, 1000, 3 << 20, 1 << 30].map(|bytes| Quantity::from_bytes(bytes).to_string());
        assert_eq!(printed, ["0", "1000", "3Mi", "1Gi"]);
    }
}
