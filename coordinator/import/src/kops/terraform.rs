//! `kops_cluster` and `kops_instance_group`, which are kOps's own fields in snake case.

use super::CLUSTER_LABEL;
use crate::terraform::Resource;
use crate::tree::{Node, Value};

/// Maps whose keys are the user's.
const OWN_KEYS: [&str; 9] = [
    "annotations",
    "cloud_labels",
    "environment",
    "feature_gates",
    "kube_reserved",
    "labels",
    "node_labels",
    "registry_mirrors",
    "system_reserved",
];
/// The fields that drover reads whose names are not plain camel case.
const SPELLINGS: [(&str, &str); 5] = [
    ("cluster_dns", "clusterDNS"),
    ("cpu_cfs_quota", "cpuCFSQuota"),
    ("image_gc_high_threshold_percent", "imageGCHighThresholdPercent"),
    ("image_gc_low_threshold_percent", "imageGCLowThresholdPercent"),
    ("subnet", "subnets"),
];

/// The kOps object for a resource, if it is one.
pub(crate) fn from_terraform(resource: &mut Resource) -> Option<Node> {
    let kind = match resource.kind.as_str() {
        "kops_cluster" => "Cluster",
        "kops_instance_group" => "InstanceGroup",
        _ => return None,
    };
    let mut spec = std::mem::take(&mut resource.body);
    spec.take_any(&["id", "revision"]);
    let mut metadata = spec
        .at
        .clone()
        .object(["name", "labels", "annotations"].map(|field| (field, spec.take(field))));
    if let Some(cluster) = spec.take("cluster_name") {
        metadata.put_entry("labels", CLUSTER_LABEL, cluster);
    }
    rename(&mut spec, resource.from_state);
    let at = spec.at.clone();
    Some(at.object([
        ("kind", Some(at.node(kind))),
        ("metadata", Some(metadata)),
        ("spec", Some(spec)),
    ]))
}

fn rename(node: &mut Node, from_state: bool) {
    node.items_mut().iter_mut().for_each(|item| rename(item, from_state));
    let Value::Map(entries) = &mut node.value else { return };
    // State has 0 or false for whatever was not set, which is why the provider wraps some values.
    let is_unset = |key: &str, value: &Node| {
        matches!(&value.value, Value::Plain(text) if text == "false" || value.as_i64() == Some(0))
            && !matches!(key, "min_size" | "max_size" | "enabled")
    };
    entries.retain(|(key, value)| !(value.is_null() || (from_state && is_unset(key, value))));
    for (key, value) in entries {
        if OWN_KEYS.contains(&key.as_str()) {
            // Left as written.
        } else if let [(only, inner)] = value.entries()
            && only == "value"
        {
            *value = inner.clone();
        } else {
            rename(value, from_state);
        }
        *key = camel_case(key);
    }
}

fn camel_case(key: &str) -> String {
    if let Some((_, spelt)) = SPELLINGS.iter().find(|(snake, _)| *snake == key) {
        return (*spelt).to_owned();
    }
    let mut words = key.split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        name.extend(letters.next().map(|it| it.to_ascii_uppercase()));
        name.extend(letters);
    }
    name
}
