//! Bottlerocket's user data: the user's TOML, with drover's keys written over it.

use std::collections::BTreeMap;

use drover_settings::USER_DATA_PREFIX;
use serde_json::{Value, json};

use crate::{Error, Node, agent, kubelet};

pub(crate) fn render(node: &Node<'_>, own: &str) -> Result<String, Error> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Error::in_field("userData", format!("Bottlerocket takes TOML only: {error}"))
    };
    let own: toml::Table = own.parse().map_err(|error| unreadable(&error))?;
    let mut document = toml::Table::new();
    let dns = node.cluster.dns_address().map(|address| address.to_string());
    merge(&mut document, to_table(json!({"settings": {"kubernetes": {"cluster-dns-ip": dns}}})));
    merge(&mut document, own);
    merge(&mut document, to_table(json!({"settings": settings(node)})));
    let mut text = toml::to_string(&document).map_err(|error| unreadable(&error))?;
    if node.class.agent_from_image().is_some() {
        text.extend(agent::config(node)?.lines().map(|line| format!("{USER_DATA_PREFIX}{line}\n")));
    }
    Ok(text)
}

/// What is null or empty here is left to the user's TOML, or to Bottlerocket's defaults.
fn settings(node: &Node<'_>) -> Value {
    let host = node.class.node.clone().unwrap_or_default();
    let mirrors = host.containerd.unwrap_or_default().registry_mirrors;
    let mirrors: Vec<_> = mirrors
        .iter()
        .map(|(registry, urls)| json!({"registry": registry, "endpoint": urls}))
        .collect();
    let raid = node.class.instance_store_policy.map(|_| {
        let bind = ["apiclient", "ephemeral-storage", "bind", "--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"];
        json!({"commands": [["apiclient", "ephemeral-storage", "init"], bind], "mode": "always", "essential": true})
    });
    json!({
        "kubernetes": kubernetes(node),
        "kernel": {"sysctl": host.sysctls},
        "container-registry": {"mirrors": mirrors},
        "bootstrap-commands": {"000-instance-store": raid},
    })
}

fn kubernetes(node: &Node<'_>) -> Value {
    let it = kubelet::settings(node);
    let mut taints: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for taint in node.taints {
        taints.entry(&taint.key).or_default().push(format!(
            "{}:{}",
            taint.value,
            taint.effect.as_str()
        ));
    }
    json!({
        "cluster-name": node.cluster.name,
        "api-server": node.cluster.endpoint,
        "cluster-certificate": node.cluster.ca_bundle,
        "cluster-dns-ip": it.cluster_dns,
        "node-labels": kubelet::labels(node).collect::<BTreeMap<_, _>>(),
        "node-taints": taints,
        "max-pods": it.max_pods,
        "system-reserved": it.system_reserved,
        "kube-reserved": it.kube_reserved,
        "eviction-hard": it.eviction_hard,
        "eviction-soft": it.eviction_soft,
        "eviction-soft-grace-period": it.eviction_soft_grace_period,
        "eviction-max-pod-grace-period": it.eviction_max_pod_grace_period,
        // Older releases take these two only as strings.
        "image-gc-high-threshold-percent": it.image_gc_high_threshold_percent.map(|it| it.to_string()),
        "image-gc-low-threshold-percent": it.image_gc_low_threshold_percent.map(|it| it.to_string()),
        "cpu-cfs-quota-enforced": it.cpu_cfs_quota,
    })
}

/// The fields of a JSON object that hold something.
fn to_table(object: Value) -> toml::Table {
    let Value::Object(fields) = object else {
        return toml::Table::new();
    };
    let convert = |value: Value| match value {
        Value::Object(_) => {
            Some(to_table(value)).filter(|table| !table.is_empty()).map(toml::Value::Table)
        }
        Value::Array(items) if items.is_empty() => None,
        value => toml::Value::try_from(value).ok(),
    };
    fields.into_iter().filter_map(|(key, value)| Some((key, convert(value)?))).collect()
}

/// Tables merge key by key; anything else is replaced.
fn merge(base: &mut toml::Table, over: toml::Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
