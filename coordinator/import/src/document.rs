//! An object that is neither a pool nor a class, such as a Deployment, and its way into a type.
//!
//! The type decides what a scalar is, so `replicas: "3"` and `cpu: 0.5` both decode.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use crate::remark::{Remark, found, suggestion};
use crate::tree::{Node, Origin, Value};

/// One object of a file.
#[derive(Clone, Debug)]
pub struct Document(pub(crate) Node);

impl Document {
    pub fn api_version(&self) -> &str {
        self.0.str_at("apiVersion")
    }

    pub fn kind(&self) -> &str {
        self.0.str_at("kind")
    }

    pub fn name(&self) -> &str {
        self.0.str_at("metadata.name")
    }

    /// The namespace, kind and name of each of its owners.
    pub fn owners(&self) -> impl Iterator<Item = [&str; 3]> {
        let namespace = Some(self.0.str_at("metadata.namespace")).filter(|it| !it.is_empty());
        let owners = self.0.get("metadata.ownerReferences").into_iter().flat_map(Node::items);
        owners.map(move |it| [namespace.unwrap_or("default"), it.str_at("kind"), it.str_at("name")])
    }

    /// Whether its spec has a field of this name, at any depth.
    pub fn has_field(&self, name: &str) -> bool {
        let is_schema = self.kind() == "CustomResourceDefinition";
        !is_schema && self.0.get("spec").is_some_and(|it| it.has_key(&|key| key == name))
    }

    /// The value of a switch, such as `spec.suspend`.
    pub fn is_on(&self, field: &str) -> bool {
        self.0.get(field).and_then(Node::as_bool) == Some(true)
    }

    /// The whole object. Unknown fields are skipped, unless one looks like a slip for a known one.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Remark> {
        serde_path_to_error::deserialize(Reader(&self.0)).map_err(|error| {
            let path = error.path().to_string();
            self.fault(if path == "." { "" } else { &path }, error.inner())
        })
    }

    /// A remark about a field such as `spec.containers[0].name`, at the line where it is written.
    pub fn fault(&self, field: &str, message: impl std::fmt::Display) -> Remark {
        let at = Origin { field: Some(field.into()), ..self.0.nearest(field).at.clone() };
        Remark::new(&at, message)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a Node);

impl Reader<'_> {
    fn wrong(self, wanted: &str) -> Error {
        Error::custom(format_args!("{}; write {wanted}", found(self.0)))
    }
}

impl<'de> IntoDeserializer<'de> for Reader<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_i64(self.0.as_i64().ok_or_else(|| self.wrong("a whole number"))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::Plain(text) => match (text.parse(), text.parse(), self.0.as_f64()) {
                (Ok(flag), ..) => visitor.visit_bool(flag),
                (_, Ok(number), _) => visitor.visit_i64(number),
                (.., Some(number)) => visitor.visit_f64(number),
                _ => visitor.visit_borrowed_str(text),
            },
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    whole_numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    whole_numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.0.as_f64().ok_or_else(|| self.wrong("a number"))?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.0.as_bool().ok_or_else(|| self.wrong("true or false"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.value {
            Value::List(_) | Value::Map(_) => Err(self.wrong("text")),
            _ => visitor.visit_borrowed_str(self.0.text()),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.0.value, Value::List(_) | Value::Null) {
            return Err(self.wrong("a list"));
        }
        visitor.visit_seq(SeqDeserializer::new(self.0.items().iter().map(Reader)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.0.value, Value::Map(_) | Value::Null) {
            return Err(self.wrong("keys with values"));
        }
        let entries = self.0.entries().iter().map(|(key, value)| (key.as_str(), Reader(value)));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        for (key, _) in self.0.entries().iter().filter(|(key, _)| !fields.contains(&key.as_str())) {
            let unset = fields.iter().copied().filter(|field| self.0.entry(field).is_none());
            if let Some(meant) = suggestion(key, unset) {
                return Err(Error::custom(format_args!(
                    "there is no field {key}; did you mean {meant}?"
                )));
            }
        }
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.0.text().into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any!(f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier);
}
