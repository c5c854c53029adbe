//! AWS's query protocol and its errors. Requests and replies are JSON values on this side of it.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::Timestamp;
use quick_xml::escape::escape;
use serde_json::{Map, Value, json};

pub type Tags = BTreeMap<String, String>;
pub(super) type Reply = Result<Value, Refusal>;

/// No parameter of a real call nests half as deep.
const DEEPEST_KEY: usize = 16;

/// An error as AWS names it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Refusal {
    pub(super) code: String,
    pub(super) message: String,
}

impl Refusal {
    pub(super) fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidParameterValue", message)
    }

    pub(super) fn unknown_action(action: &str) -> Self {
        Self::new("InvalidAction", format!("The sandbox does not serve the action {action}."))
    }

    pub(super) fn status(&self) -> u16 {
        match self.code.as_str() {
            "AuthFailure" => 401,
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => 403,
            "SignatureDoesNotMatch" | "InvalidClientTokenId" | "MissingAuthenticationToken" => 403,
            "NoSuchEntity" | "ResourceNotFoundException" => 404,
            "EntityAlreadyExists" | "LimitExceeded" => 409,
            "DryRunOperation" => 412,
            "InternalError" | "InsufficientInstanceCapacity" => 500,
            "RequestLimitExceeded" | "Unavailable" | "ServiceUnavailable" => 503,
            _ => 400,
        }
    }
}

/// Turns `Filter.1.Name=x` into `{"Filter": [{"Name": "x"}]}`. Every leaf is a string.
pub(super) fn parse_form(form: &[u8]) -> Value {
    let mut root = json!({});
    for (key, value) in form_urlencoded::parse(form) {
        let mut place = &mut root;
        for part in key.splitn(DEEPEST_KEY, '.') {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[part];
        }
        *place = value.into();
    }
    number_keys_to_lists(root)
}

fn number_keys_to_lists(value: Value) -> Value {
    let Value::Object(fields) = value else {
        return value;
    };
    let is_list = !fields.is_empty() && fields.keys().all(|key| key.parse::<u32>().is_ok());
    let fields = fields.into_iter().map(|(key, value)| (key, number_keys_to_lists(value)));
    if is_list {
        let by_number: BTreeMap<_, _> =
            fields.map(|(key, v)| (key.parse::<u32>().ok(), v)).collect();
        by_number.into_values().collect()
    } else {
        fields.collect::<Map<_, _>>().into()
    }
}

/// Lenient reading of a request's parameters.
pub(super) trait Params {
    /// The elements of a list, or none.
    fn items(&self) -> &[Value];
    /// A string, or the empty one.
    fn text(&self) -> &str;
    fn texts(&self) -> Vec<&str>;
    fn number(&self) -> Option<u64>;
    fn required(&self, key: &str) -> Result<&str, Refusal>;
}

impl Params for Value {
    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn texts(&self) -> Vec<&str> {
        self.items().iter().map(Params::text).collect()
    }

    fn number(&self) -> Option<u64> {
        self.as_u64().or_else(|| self.text().parse().ok())
    }

    fn required(&self, key: &str) -> Result<&str, Refusal> {
        let missing =
            || Refusal::new("MissingParameter", format!("The request must contain {key}."));
        self[key].as_str().ok_or_else(missing)
    }
}

/// Writes `value` as the element `name`. List entries are called `entry`, and nulls are left out.
pub(super) fn write_xml(out: &mut String, name: &str, value: &Value, entry: &str) {
    if value.is_null() {
        return;
    }
    let _ = write!(out, "<{name}>");
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, v)| write_xml(out, key, v, entry)),
        Value::Array(items) => items.iter().for_each(|item| write_xml(out, entry, item, entry)),
        Value::String(text) => out.push_str(&escape(text)),
        other => out.push_str(&other.to_string()),
    }
    let _ = write!(out, "</{name}>");
}

pub(super) fn tag_set(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

/// RFC 3339 in whole seconds.
pub(super) fn date(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// An id such as `i-0123456789abcdef0`.
pub(super) fn new_id(prefix: &str) -> String {
    format!("{prefix}-0{:016x}", fastrand::u64(..))
}

pub(crate) fn new_uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_parameters_become_lists_in_numeric_order() {
        let params = parse_form(b"F.10.Name=c&F.2.Name=b+%26&F.1.Value.1=a");
        assert_eq!(params, json!({"F": [{"Value": ["a"]}, {"Name": "b &"}, {"Name": "c"}]}));
    }

    #[test]
    fn text_is_escaped_and_nulls_are_left_out() {
        let mut xml = String::new();
        write_xml(&mut xml, "set", &json!([{"a": "<&>", "b": null}, 2]), "item");
        assert_eq!(xml, "<set><item><a>&lt;&amp;&gt;</a></item><item>2</item></set>");
    }
}
