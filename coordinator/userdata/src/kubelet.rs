//! The kubelet's settings, as a `KubeletConfiguration` and as flags.
//!
//! Bootstrap scripts split flags at spaces and the kubelet splits lists at commas, and neither
//! has an escape. So labels and taints are held to Kubernetes' own alphabet before they get here.

use std::collections::BTreeMap;
use std::fmt::Display;

use drover_api::nodeclass::Kubelet;

use crate::{Error, Node};

/// Refuses labels and taints with which a kubelet would not start.
pub(crate) fn check_registration(node: &Node<'_>) -> Result<(), Error> {
    let taints = node.taints.iter().map(|taint| (&taint.key, &taint.value));
    let valid = |key: &str, value: &str| is_key(key) && (value.is_empty() || is_name(value));
    match node.labels.iter().chain(taints).find(|(key, value)| !valid(key, value)) {
        Some((key, value)) => Err(Error::Label(format!("{key}={value}"))),
        None => Ok(()),
    }
}

fn is_key(key: &str) -> bool {
    let is_domain = |domain: &str| {
        let plain = !domain.contains(|c: char| c == '_' || c.is_ascii_uppercase());
        plain && domain.len() <= 253 && domain.split('.').all(is_name)
    };
    key.split_once('/')
        .map_or_else(|| is_name(key), |(domain, name)| is_domain(domain) && is_name(name))
}

fn is_name(name: &str) -> bool {
    let solid = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(solid)
        && name.ends_with(solid)
        && name.chars().all(|c| solid(c) || "-_.".contains(c))
}

/// The labels that the kubelet registers with. It exits if given most of those in Kubernetes' own
/// domains, so the coordinator adds them afterwards.
pub(crate) fn labels<'a>(
    node: &Node<'a>,
) -> impl Iterator<Item = (&'a String, &'a String)> + use<'a> {
    node.labels.iter().filter(|(key, _)| {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        let under = |parent: &str| {
            domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        under("node.kubernetes.io")
            || under("kubelet.kubernetes.io")
            || !(under("kubernetes.io") || under("k8s.io"))
    })
}

pub(crate) fn settings(node: &Node<'_>) -> Kubelet {
    node.kubelet.or(node.class.kubelet.as_ref()).cloned().unwrap_or_default()
}

/// The value of `--node-labels`.
pub(crate) fn label_list(node: &Node<'_>) -> String {
    list(labels(node).map(|(key, value)| format!("{key}={value}")))
}

/// The value of `--register-with-taints`.
pub(crate) fn taint_list(node: &Node<'_>) -> String {
    list(node.taints)
}

/// The first address of the cluster's DNS service.
pub(crate) fn dns_address(node: &Node<'_>) -> Option<String> {
    let chosen = settings(node).cluster_dns.into_iter().next();
    chosen.or_else(|| Some(node.cluster.dns_address()?.to_string()))
}

/// Everything as flags, for families that take no configuration document.
pub(crate) fn flags(node: &Node<'_>) -> String {
    let it = settings(node);
    let flags = [
        ("node-labels", label_list(node)),
        ("register-with-taints", taint_list(node)),
        ("cluster-dns", list(&it.cluster_dns)),
        ("max-pods", list(it.max_pods)),
        ("pods-per-core", list(it.pods_per_core)),
        ("system-reserved", pairs(&it.system_reserved, '=')),
        ("kube-reserved", pairs(&it.kube_reserved, '=')),
        ("eviction-hard", pairs(&it.eviction_hard, '<')),
        ("eviction-soft", pairs(&it.eviction_soft, '<')),
        ("eviction-soft-grace-period", pairs(&it.eviction_soft_grace_period, '=')),
        ("eviction-max-pod-grace-period", list(it.eviction_max_pod_grace_period)),
        ("image-gc-high-threshold", list(it.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold", list(it.image_gc_low_threshold_percent)),
        ("cpu-cfs-quota", list(it.cpu_cfs_quota)),
    ];
    let set = flags.iter().filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| format!("--{name}={value}")).collect::<Vec<_>>().join(" ")
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn pairs(map: &BTreeMap<String, impl Display>, sign: char) -> String {
    list(map.iter().map(|(key, value)| format!("{key}{sign}{}", value.to_string().trim())))
}
