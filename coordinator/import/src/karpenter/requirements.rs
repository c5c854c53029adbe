//! Requirements and labels whose keys belong to another provider, or that drover's nodes lack.

use drover_api::labels::{INSTANCE_PREFIX, INSTANCE_TYPE, ZONE};

use crate::manifest::{LABELS, REQUIREMENTS};
use crate::ocean::azure;
use crate::remark::Report;
use crate::tree::{Node, Value};

const AUTO_MODE: &str = "eks.amazonaws.com/";
const AZURE: &str = "karpenter.azure.com/";

/// Labels that were well known to some version of Karpenter, and are not to drover.
const UNKNOWN_HERE: [&str; 7] = [
    "eks.amazonaws.com/compute-type",
    "karpenter.k8s.aws/capacity-reservation-interruptible",
    "karpenter.k8s.aws/instance-ami-id",
    "karpenter.k8s.aws/instance-pods",
    "karpenter.k8s.aws/nitro-sandbox",
    "karpenter.k8s.aws/placement-group-partition",
    "karpenter.sh/provisioner-name",
];

pub(super) fn translate(spec: &mut Node, report: &mut Report) {
    if let Some(Node { value: Value::List(requirements), .. }) = spec.get_mut(REQUIREMENTS) {
        requirements.retain_mut(|requirement| keep(requirement, report));
    }
    if let Some(labels) = spec.get_mut(LABELS).and_then(Node::entries_mut) {
        for (_, value) in labels.extract_if(.., |(key, _)| UNKNOWN_HERE.contains(&key.as_str())) {
            report.dropped(&value.at, "drover's nodes do not have this label");
        }
    }
}

/// Rewrites a requirement if need be, and says whether it stays.
fn keep(requirement: &mut Node, report: &mut Report) -> bool {
    let (key, at) = (requirement.str_at("key").to_owned(), requirement.at.clone());
    let values: Vec<_> = requirement
        .get("values")
        .map(Node::items)
        .unwrap_or_default()
        .iter()
        .map(|it| it.text().to_owned())
        .collect();
    let all =
        |is_azure: fn(&str) -> bool| !values.is_empty() && values.iter().all(|it| is_azure(it));
    let new_key = if UNKNOWN_HERE.contains(&key.as_str()) {
        Err(format!("drover's nodes do not have the label {key}"))
    } else if let Some(name) = key
        .strip_prefix(AUTO_MODE)
        .filter(|it| it.starts_with("instance-") || it.starts_with("capacity-reservation-"))
    {
        Ok(format!("karpenter.k8s.aws/{name}"))
    } else if let Some(name) = key.strip_prefix(AZURE) {
        from_azure(name, &values, requirement)
            .ok_or_else(|| format!("{key} has no counterpart on EC2"))
    } else if key == INSTANCE_TYPE && all(|it| it.starts_with("Standard_"))
        || key == ZONE && all(azure::is_zone)
    {
        Err("these values are Azure's".to_owned())
    } else {
        return true;
    };
    match &new_key {
        Ok(new_key) => {
            report.changed(
                &at,
                format_args!(
                    "{key} becomes {new_key}; pods that select on the old label must change too"
                ),
            );
            requirement.set("key", new_key.as_str());
        }
        Err(reason) => report.dropped(&at, reason),
    }
    new_key.is_ok()
}

fn from_azure(name: &str, values: &[String], requirement: &mut Node) -> Option<String> {
    let name = match name.strip_prefix("sku-")? {
        same @ ("cpu" | "memory" | "gpu-count" | "gpu-manufacturer") => same,
        "gpu-name" => {
            requirement
                .set("values", values.iter().map(|it| it.to_lowercase()).collect::<Vec<_>>());
            "gpu-name"
        }
        "family" | "series" => {
            let categories = azure::categories(values.iter().map(String::as_str));
            if categories.is_empty() {
                return None;
            }
            requirement.set("values", categories);
            "category"
        }
        _ => return None,
    };
    Some(format!("{INSTANCE_PREFIX}{name}"))
}
