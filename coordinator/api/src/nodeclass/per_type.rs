//! Kubelet settings that are worked out for each instance type.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Kubelet;
use crate::Quantity;
use crate::expression::{Expression, Value};

#[derive(Clone, Debug)]
pub enum PerType<T> {
    Fixed(T),
    /// As written, and as compiled.
    Expression(String, Result<Arc<Expression>, String>),
}

/// What an expression may refer to.
#[derive(Clone, Copy)]
pub struct TypeFacts<'a> {
    pub instance_type: &'a str,
    pub vcpus: u32,
    pub memory_mib: u32,
    pub default_enis: u32,
    pub ips_per_eni: u32,
    /// As it is before `maxPods` is applied.
    pub max_pods: u32,
}

impl TypeFacts<'_> {
    /// For finding the mistakes in an expression.
    pub const SAMPLE: Self = Self {
        instance_type: "m5.xlarge",
        vcpus: 4,
        memory_mib: 16_384,
        default_enis: 4,
        ips_per_eni: 15,
        max_pods: 58,
    };
}

impl<T> PerType<T> {
    pub fn fixed(&self) -> Option<&T> {
        match self {
            Self::Fixed(value) => Some(value),
            Self::Expression(..) => None,
        }
    }

    fn settle(&mut self, facts: &TypeFacts, unit: impl Fn(u32) -> T) -> Result<(), String> {
        let Self::Expression(text, compiled) = self else { return Ok(()) };
        let wrong = |why: &dyn fmt::Display| {
            format!("{text:?} is neither an amount nor an expression that gives one: {why}")
        };
        let numbers = [
            ("vcpus", facts.vcpus),
            ("memory_mib", facts.memory_mib),
            ("default_enis", facts.default_enis),
            ("ips_per_eni", facts.ips_per_eni),
            ("max_pods", facts.max_pods),
        ];
        let numbers = numbers.map(|(name, it)| (name, Value::Int(it.into())));
        let variables = numbers.into_iter().chain([("instance_type", facts.instance_type.into())]);
        let number = match compiled.as_ref().map_err(|it| wrong(it))?.evaluate(variables) {
            Ok(Value::Int(number)) => number,
            Ok(Value::Float(number)) if number.is_finite() => number as i64,
            Ok(_) => return Err(wrong(&"its result is no number")),
            Err(error) => return Err(wrong(&error)),
        };
        let number = i32::try_from(number)
            .ok()
            .and_then(|it| u32::try_from(it).ok())
            .ok_or_else(|| wrong(&format_args!("it comes to {number}")))?;
        *self = Self::Fixed(unit(number));
        Ok(())
    }
}

impl Kubelet {
    pub fn has_expressions(&self) -> bool {
        let mut reserved = self.kube_reserved.values().chain(self.system_reserved.values());
        self.max_pods.as_ref().is_some_and(|it| it.fixed().is_none())
            || reserved.any(|it| it.fixed().is_none())
    }

    /// The same with no expression, or the field below `kubelet` that has no value, and why.
    pub fn for_type(&self, mut facts: TypeFacts) -> Result<Self, (String, String)> {
        let mut settled = self.clone();
        if let Some(pods) = &mut settled.max_pods {
            pods.settle(&facts, |it| it).map_err(|why| ("maxPods".to_owned(), why))?;
            facts.max_pods = pods.fixed().copied().unwrap_or(facts.max_pods);
        }
        let lists = [
            ("kubeReserved", &mut settled.kube_reserved),
            ("systemReserved", &mut settled.system_reserved),
        ];
        for (field, reserved) in lists {
            for (resource, amount) in reserved {
                // Rounding lets more types share a launch template.
                let unit = |number: u32| match (resource.as_str(), u64::from(number)) {
                    ("cpu", millis) => Quantity::from_millis(millis.next_multiple_of(10)),
                    ("memory", mib) => Quantity::from_bytes(mib.next_multiple_of(16) << 20),
                    ("ephemeral-storage", gib) => Quantity::from_bytes(gib << 30),
                    (_, count) => Quantity::from_units(count),
                };
                amount.settle(&facts, unit).map_err(|why| (format!("{field}.{resource}"), why))?;
            }
        }
        Ok(settled)
    }
}

impl<T: PartialEq> PartialEq for PerType<T> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Expression(own, _), Self::Expression(other, _)) => own == other,
            _ => self.fixed() == other.fixed(),
        }
    }
}

impl<T: fmt::Display> fmt::Display for PerType<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(value) => value.fmt(f),
            Self::Expression(text, _) => f.write_str(text),
        }
    }
}

impl<T: Serialize> Serialize for PerType<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fixed(value) => value.serialize(serializer),
            Self::Expression(text, _) => text.serialize(serializer),
        }
    }
}

impl<'de, T: FromStr> Deserialize<'de> for PerType<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let expression =
            |_| Self::Expression(text.clone(), Expression::compile(&text).map(Arc::new));
        Ok(text.parse().map_or_else(expression, Self::Fixed))
    }
}

impl<T> JsonSchema for PerType<T> {
    fn schema_name() -> Cow<'static, str> {
        "PerType".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0, "maxLength": 1024})
    }
}
