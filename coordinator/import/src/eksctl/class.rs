//! The image, network, identity, disk and kubelet of an eksctl node group.

use serde_json::json;

use crate::manifest::{iam_name, id_terms, with_unit};
use crate::placeholder;
use crate::remark::Report;
use crate::tree::Node;

/// What eksctl's name of a family starts with, then drover's name, its alias, and the kubelet's volume.
const FAMILIES: [(&str, &str, &str, &str); 8] = [
    ("amazonlinux2023", "AL2023", "al2023", "/dev/xvda"),
    ("amazonlinux2", "AL2", "al2", "/dev/xvda"),
    ("bottlerocket", "Bottlerocket", "bottlerocket", "/dev/xvdb"),
    ("ubuntu2204", "Ubuntu", "ubuntu2204", "/dev/sda1"),
    ("ubuntu2404", "Ubuntu", "ubuntu2404", "/dev/sda1"),
    ("windowsserver2019", "Windows2019", "windows2019", "/dev/sda1"),
    ("windowsserver2022", "Windows2022", "windows2022", "/dev/sda1"),
    ("windowsserver2025", "Windows2025", "windows2025", "/dev/sda1"),
];

const VOLUME: [(&str, &str); 5] = [
    ("volumeType", "volumeType"),
    ("volumeIOPS", "iops"),
    ("volumeThroughput", "throughput"),
    ("volumeEncrypted", "encrypted"),
    ("volumeKmsKeyID", "kmsKeyID"),
];

pub(super) fn convert(
    body: &mut Node,
    config: &Node,
    cluster: &str,
    class: &mut Node,
    report: &mut Report,
) {
    let written = body.take("amiFamily").unwrap_or_else(|| body.at.node("AmazonLinux2023"));
    let known = FAMILIES.into_iter().find(|it| written.text().to_lowercase().starts_with(it.0));
    let Some((_, family, alias, device)) = known else {
        return report.unusable(
            &written,
            "a family of Amazon Linux, Bottlerocket, Ubuntu 22.04 or later, or Windows",
        );
    };
    match body.take("ami").filter(|it| !it.text().starts_with("auto")) {
        Some(id) => {
            class.set("amiFamily", family);
            class.put("amiSelectorTerms", id_terms(id));
        }
        None => {
            class.set("amiSelectorTerms", json!([{"alias": format!("{alias}@latest")}]));
            report.changed(&written.at, format_args!("nodes follow {alias}@latest, and roll when it changes; name a release to pin it"));
        }
    }
    volumes(body, device, class);
    network(body, config, cluster, class, report);

    match (
        body.take("iam.instanceProfileARN"),
        body.take_any(&["iam.instanceRoleARN", "iam.instanceRoleName"]),
    ) {
        (Some(profile), _) => class.put("instanceProfile", iam_name(profile)),
        (None, role) => class.put(
            "role",
            role.map_or_else(|| placeholder::unknown(&body.at, "node role"), iam_name),
        ),
    }
    for (from, to) in [
        ("tags", "tags"),
        ("kubeletExtraConfig", "kubelet"),
        ("maxPodsPerNode", "kubelet.maxPods"),
        ("enableDetailedMonitoring", "detailedMonitoring"),
        ("placement.groupName", "placementGroupSelector.name"),
    ] {
        class.put(to, body.take(from));
    }
    if report.on(body.take("disablePodIMDS")).is_none() {
        class.set("metadataOptions.httpPutResponseHopLimit", 2);
    }
    if let Some((false, at)) = report.flag(body.take("disableIMDSv1")) {
        class.put("metadataOptions.httpTokens", at.node("optional"));
    }
    let commands = body.take_items("preBootstrapCommands");
    if let Some(first) = commands.first() {
        let script: String =
            commands.iter().map(|it| format!("{}\n", it.text().trim_end())).collect();
        class.put(
            "userData",
            first.at.node(if family.starts_with("Windows") {
                script
            } else {
                format!("#!/bin/bash\n{script}")
            }),
        );
    }
}

fn volumes(body: &mut Node, device: &str, class: &mut Node) {
    let mapping = |from: &mut Node, mut mapping: Node| {
        let size = from.take("volumeSize").unwrap_or_else(|| from.at.node(80));
        mapping.put("ebs.volumeSize", with_unit(size, "Gi"));
        mapping.set("ebs.volumeType", "gp3");
        VOLUME.iter().for_each(|(old, new)| mapping.put(&format!("ebs.{new}"), from.take(old)));
        mapping.put("deviceName", from.take("volumeName"));
        mapping
    };
    let root = body.at.node(json!({"deviceName": device, "rootVolume": true}));
    class.push("blockDeviceMappings", mapping(body, root));
    for mut volume in body.take_items("additionalVolumes") {
        let mut empty = volume.at.map();
        empty.put("ebs.snapshotID", volume.take("snapshotID"));
        class.push("blockDeviceMappings", mapping(&mut volume, empty));
    }
}

fn network(body: &mut Node, config: &Node, cluster: &str, class: &mut Node, report: &mut Report) {
    let is_private = report.on(body.take("privateNetworking")).is_some();
    let listed = config
        .get(if is_private { "vpc.subnets.private" } else { "vpc.subnets.public" })
        .map(Node::entries)
        .unwrap_or_default();
    let id_of = |name: Node| {
        listed
            .iter()
            .find(|it| it.0 == name.text())
            .and_then(|it| it.1.get("id").cloned())
            .unwrap_or(name)
    };
    let mut ids: Vec<_> = body.take_items("subnets").into_iter().map(id_of).collect();
    if ids.is_empty() {
        ids.extend(listed.iter().filter_map(|it| it.1.get("id").cloned()));
    }
    class.put("subnetSelectorTerms", Some(id_terms(body.at.list(ids))).filter(|it| !it.is_blank()));
    // The tags of the subnets that eksctl makes.
    let role = format!("kubernetes.io/role/{}", if is_private { "internal-elb" } else { "elb" });
    class.set_default(
        "subnetSelectorTerms",
        json!([{"tags": {"alpha.eksctl.io/cluster-name": cluster, role: "1"}}]),
    );
    if let Some(attached) = body.take("securityGroups.attachIDs") {
        class.put("securityGroupSelectorTerms", id_terms(attached));
        class.push(
            "securityGroupSelectorTerms",
            body.at.node(json!({"tags": {"aws:eks:cluster-name": cluster}})),
        );
    }
}
