//! NodeOverlay: what drover cannot learn of an instance type from AWS.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Requirement, ResourceList};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.dev",
    version = "v1",
    kind = "NodeOverlay",
    doc = "Changes the price, or declares extended resources, of the nodes that meet its requirements.",
    status = "NodeOverlayStatus",
    derive = "PartialEq",
    shortname = "doverlay",
    category = "drover",
    printcolumn = r#"{"name":"Weight","type":"integer","jsonPath":".spec.weight"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.price) || !has(self.priceAdjustment)",
    "message": "set price or priceAdjustment, not both"
}]))]
pub struct NodeOverlaySpec {
    /// The overlay applies to a node that meets all of these. For `capacity`, requirements on the
    /// zone and the capacity type are taken to be met.
    #[serde(default)]
    #[schemars(length(max = 100))]
    pub requirements: Vec<Requirement>,
    /// Where overlays disagree on the price or on a resource, the highest weight wins, and then the
    /// first name in the alphabet. Unset counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000))]
    pub weight: Option<u32>,
    /// The instance's price in US dollars an hour, such as `"0.25"`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = r"^[0-9]+(\.[0-9]+)?$"))]
    pub price: Option<String>,
    /// A change to the instance's price, such as `"-15%"` or `"+0.10"`. A price never falls below 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = r"^[+-][0-9]*\.?[0-9]+%?$"))]
    pub price_adjustment: Option<String>,
    /// Extended resources and huge pages that such a node will offer. What a node of the same pool
    /// and type has reported counts instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeOverlayStatus {
    /// `Ready` is false while the overlay has a mistake, and is therefore not applied.
    #[serde(default)]
    pub conditions: Conditions,
}

impl NodeOverlaySpec {
    /// What it makes of a price, if it is about prices.
    pub fn adjust(&self, price: f64) -> Option<f64> {
        let adjusted = match (&self.price, &self.price_adjustment) {
            (Some(fixed), _) => fixed.parse().ok()?,
            (None, change) => match change.as_ref()?.strip_suffix('%') {
                Some(percent) => price * (1.0 + percent.parse::<f64>().ok()? / 100.0),
                None => price + change.as_ref()?.parse::<f64>().ok()?,
            },
        };
        adjusted.is_finite().then(|| (adjusted.max(0.0) * 1e8).round() / 1e8)
    }

    pub fn has_price(&self) -> bool {
        self.price.is_some() || self.price_adjustment.is_some()
    }

    /// The field and the message of each mistake.
    pub fn faults(&self) -> Vec<(String, String)> {
        let is_standard = |name: &&String| !name.contains('/') && !name.starts_with("hugepages-");
        let standard = self.capacity.keys().filter(is_standard).map(|name| {
            let fix = "an overlay adds only extended resources, such as example.com/fuse, and huge pages; set the class's kubelet or disks instead";
            (format!("spec.capacity.{name}"), fix.to_owned())
        });
        let field = if self.price.is_some() { "spec.price" } else { "spec.priceAdjustment" };
        let price = match (&self.price, &self.price_adjustment) {
            (Some(_), Some(_)) => Some("set price or priceAdjustment, not both"),
            (_, Some(change)) if !change.starts_with(['+', '-']) => Some("start it with + or -"),
            _ if self.has_price() && self.adjust(1.0).is_none() => Some("write a number"),
            _ => None,
        };
        standard.chain(price.map(|it| (field.to_owned(), it.to_owned()))).collect()
    }
}
