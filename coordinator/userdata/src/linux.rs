//! User data for the families that boot with cloud-init: AL2023, AL2, Ubuntu and Custom.
//!
//! Scripts run in the order of their parts: host settings, the user's own, the bootstrap, the
//! agent. Each is a part of its own, so one that fails does not stop the next. Configuration is
//! merged in the order of the parts, so drover's comes last.

use drover_api::nodeclass::AmiFamily;
use serde_json::json;

use crate::cloud_config::CloudConfig;
use crate::mime::{self, NODE_CONFIG, Part, SCRIPT};
use crate::{Error, Node, agent, host, kubelet};

/// Written on the first boot only, to a file system that a stop empties.
const WARMING: &str = "/run/drover/warming";

pub(crate) fn render(node: &Node<'_>, own: &str) -> Result<String, Error> {
    let family = node.class.family();
    let own = mime::read(own)?;
    if matches!(family, AmiFamily::AL2 | AmiFamily::Ubuntu)
        && own.iter().any(|part| part.content_type == NODE_CONFIG)
    {
        return Err(Error::in_field(
            "userData",
            format!("{family} does not read a NodeConfig; use a script, or AL2023"),
        ));
    }
    let mut config = CloudConfig::default();
    let commands = match &node.class.node {
        Some(settings) => host::configure(settings, &mut config)?,
        None => Vec::new(),
    };
    let mut parts = Vec::new();
    if !commands.is_empty() || node.warm {
        parts.push(Part::new(
            SCRIPT,
            format!("#!/bin/bash\nsystemctl daemon-reload\n{}\n", commands.join("\n")),
        ));
    }
    parts.extend(own);
    match family {
        AmiFamily::AL2023 => parts.push(node_config(node)),
        AmiFamily::Custom => config.add_file("/etc/drover/node.env", &environment(node)?),
        _ => parts.push(bootstrap_script(node)?),
    }
    if node.class.has_agent() {
        config.add_file(agent::CONFIG_PATH, &agent::config(node)?);
        parts.push(Part::new(SCRIPT, agent::script(node)?));
    }
    if node.warm {
        hold_back(family, &mut config);
    }
    parts.extend(config.into_part());
    Ok(mime::write(&parts))
}

/// A kubelet that joined while warming up would leave a NotReady Node behind. The first boot does
/// everything but start it and the agent, then powers off; the next boot is an ordinary one.
fn hold_back(family: AmiFamily, config: &mut CloudConfig) {
    let kubelet = if family == AmiFamily::Ubuntu { "snap.kubelet-eks.daemon" } else { "kubelet" };
    config.add_file(WARMING, "");
    for unit in [kubelet, "drover-agent"] {
        let path = format!("{}/{unit}.service.d/90-drover-warm.conf", host::UNITS);
        config.add_file(&path, &format!("[Unit]\nConditionPathExists=!{WARMING}\n"));
    }
    config.power_off = true;
}

fn node_config(node: &Node<'_>) -> Part {
    let cluster = node.cluster;
    let mut spec = json!({
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.ca_bundle,
            "cidr": cluster.service_cidr,
        },
        "kubelet": {"config": kubelet::settings(node)},
    });
    if !node.taints.is_empty() {
        spec["kubelet"]["config"]["registerWithTaints"] = json!(node.taints);
    }
    // A flag of the user's would beat the config file, and the last flag beats the others.
    let flags = [
        ("node-labels", kubelet::label_list(node)),
        ("register-with-taints", kubelet::taint_list(node)),
    ];
    let flags = flags.iter().filter(|(_, value)| !value.is_empty());
    let flags: Vec<_> = flags.map(|(name, value)| format!("--{name}={value}")).collect();
    if !flags.is_empty() {
        spec["kubelet"]["flags"] = json!(flags);
    }
    if node.class.instance_store_policy.is_some() {
        spec["instance"] = json!({"localStorage": {"strategy": "RAID0"}});
    }
    let document =
        json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec});
    Part::new(NODE_CONFIG, format!("{document}\n"))
}

fn bootstrap_script(node: &Node<'_>) -> Result<Part, Error> {
    let cluster = node.cluster;
    let (flags, dns) = (kubelet::flags(node), kubelet::dns_address(node));
    // bootstrap.sh takes each value as a word of its own, never after `=`.
    let mut words = vec!["/etc/eks/bootstrap.sh", &cluster.name];
    words.extend([
        "--apiserver-endpoint",
        &cluster.endpoint,
        "--b64-cluster-ca",
        &cluster.ca_bundle,
    ]);
    if let Some(dns) = &dns {
        words.extend(["--dns-cluster-ip", dns]);
    }
    if cluster.is_ipv6() {
        words.extend(["--ip-family", "ipv6", "--service-ipv6-cidr", &cluster.service_cidr]);
    }
    if kubelet::settings(node).max_pods.is_some() {
        words.extend(["--use-max-pods", "false"]);
    }
    if node.class.instance_store_policy.is_some() {
        words.extend(["--local-disks", "raid0"]);
    }
    words.extend(["--kubelet-extra-args", &flags]);
    Ok(Part::new(SCRIPT, format!("#!/bin/bash\n{}\n", shlex::try_join(words)?)))
}

/// What a `Custom` class's own script needs to join the cluster, as shell assignments.
fn environment(node: &Node<'_>) -> Result<String, Error> {
    let cluster = node.cluster;
    let variables = [
        ("CLUSTER_NAME", &cluster.name),
        ("CLUSTER_ENDPOINT", &cluster.endpoint),
        ("CLUSTER_CA_BUNDLE", &cluster.ca_bundle),
        ("SERVICE_CIDR", &cluster.service_cidr),
        ("KUBELET_EXTRA_ARGS", &kubelet::flags(node)),
    ];
    variables
        .iter()
        .map(|(name, value)| Ok(format!("{name}={}\n", shlex::try_quote(value)?)))
        .collect()
}
