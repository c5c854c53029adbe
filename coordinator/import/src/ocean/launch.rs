//! The labels, taints, image, network, disks and user data of an Ocean group.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_api::labels::OS;
use serde_json::json;

use super::azure;
use crate::manifest::{Group, default_subnets, iam_name, id_terms, with_unit};
use crate::remark::Report;
use crate::tree::Node;

const EBS: [(&str, &str); 7] = [
    ("volume_type", "volumeType"),
    ("iops", "iops"),
    ("throughput", "throughput"),
    ("encrypted", "encrypted"),
    ("kms_key_id", "kmsKeyID"),
    ("snapshot_id", "snapshotID"),
    ("delete_on_termination", "deleteOnTermination"),
];
const AZURE_ONLY: [&str; 6] = [
    "availability_zones",
    "kubernetes_version",
    "linux_os_config",
    "os_disk_type",
    "pod_subnet_ids",
    "vnet_subnet_ids",
];

pub(super) fn labels_and_taints(body: &mut Node, group: &mut Group, report: &mut Report) {
    for (key, value) in pairs(body.take("labels"), report) {
        group.label(&key, value, report);
    }
    for (key, value) in pairs(body.take("tags"), report) {
        // drover sets the cluster's tag itself, so nothing is lost.
        if !key.starts_with("kubernetes.io/cluster/") {
            group.class.put_entry("tags", &key, value);
        }
    }
    for (from, to) in
        [("taints", "template.spec.taints"), ("startup_taints", "template.spec.startupTaints")]
    {
        for mut taint in body.take_items(from) {
            if taint.is_map() {
                let fields = ["key", "value", "effect"]
                    .map(|field| (field, taint.take(field).filter(|it| !it.is_blank())));
                group.pool.push(to, taint.at.object(fields));
            }
            report.rest(&taint, &[]);
        }
    }
}

/// Labels or tags, which are a map, or blocks of `key` and `value`.
fn pairs(all: Option<Node>, report: &mut Report) -> Vec<(String, Node)> {
    let mut pairs = Vec::new();
    for mut item in all.into_iter().flat_map(Node::into_items) {
        let is_block = item.get("key").is_some()
            && item.entries().iter().all(|(key, _)| key == "key" || key == "value");
        if is_block {
            let value = item.take("value").unwrap_or_else(|| item.at.node(""));
            pairs.push((item.str_at("key").to_owned(), value));
        } else {
            pairs.extend(report.entries(Some(item)));
        }
    }
    pairs
}

pub(super) fn from_aws(body: &mut Node, class: &mut Node, report: &mut Report) {
    image(body, class, report);
    class.put("instanceProfile", body.take("iam_instance_profile").map(iam_name));
    for (from, to) in
        [("subnet_ids", "subnetSelectorTerms"), ("security_groups", "securityGroupSelectorTerms")]
    {
        let ids = body.take(from).filter(|it| !it.is_blank());
        if let Some(list) = ids.as_ref().filter(|it| it.is_open()) {
            report.note(
                &list.at,
                format_args!("{} stands for a list; give each id a term of its own", list.text()),
            );
        }
        class.put(to, ids.map(id_terms));
    }
    default_subnets(class, report);
    for (from, to) in [
        ("associate_public_ip_address", "associatePublicIPAddress"),
        ("monitoring", "detailedMonitoring"),
        ("reserved_enis", "reservedENIs"),
        ("instance_metadata_options.http_tokens", "metadataOptions.httpTokens"),
        (
            "instance_metadata_options.http_put_response_hop_limit",
            "metadataOptions.httpPutResponseHopLimit",
        ),
        ("instance_store_policy.instance_store_policy_type", "instanceStorePolicy"),
    ] {
        class.put(to, body.take(from).filter(is_set));
    }
    if class.get("metadataOptions.httpTokens").is_none() {
        report.changed(
            &body.at,
            "nodes require IMDSv2 and keep pods off it; metadataOptions can undo that",
        );
    }
    volumes(body, class, report);
}

/// Ocean's user data joins the cluster by itself, so drover must add no bootstrap to it.
fn image(body: &mut Node, class: &mut Node, report: &mut Report) {
    let listed =
        body.take_items("images").into_iter().map(|mut it| it.take("image_id").unwrap_or(it));
    let ids = body.take("image_id").into_iter().chain(listed).filter(|it| !it.is_blank());
    let terms = Some(id_terms(body.at.list(ids))).filter(|it| !it.is_blank());
    let script = body.take("user_data").filter(|it| !it.is_blank()).map(decoded);
    match (terms, script) {
        (terms, Some(script)) => {
            report.note(&script.at, "the family is Custom, so this script must register the node's labels and taints, and no agent runs; with an EKS image, set its family and remove the bootstrap");
            class.set("amiFamily", "Custom");
            class.put(
                "amiSelectorTerms",
                terms.unwrap_or_else(|| body.at.node(json!([{"id": "${AMI_ID}"}]))),
            );
            class.put("userData", script);
        }
        (Some(terms), None) => {
            report.note(
                &body.at,
                "the image is taken to be of family AL2023; correct amiFamily if it is not",
            );
            class.set("amiFamily", "AL2023");
            class.put("amiSelectorTerms", terms);
        }
        (None, None) => {
            report.note(&body.at, "no image is named, so nodes boot al2023@latest");
            class.set("amiSelectorTerms", json!([{"alias": "al2023@latest"}]));
        }
    }
}

fn is_set(value: &Node) -> bool {
    !value.is_blank() && value.as_i64() != Some(0)
}

/// The provider takes user data as it is, or in base64.
fn decoded(script: Node) -> Node {
    let bytes = BASE64_STANDARD.decode(script.text().replace('\n', ""));
    match bytes.ok().and_then(|it| String::from_utf8(it).ok()) {
        Some(text) => script.at.node(text),
        None => script,
    }
}

fn volumes(body: &mut Node, class: &mut Node, report: &mut Report) {
    let root = body.take("root_volume_size").filter(is_set);
    for mut mapping in
        body.take_items("block_device_mappings").into_iter().filter(|it| !it.is_blank())
    {
        let device = mapping.take("device_name");
        // The resources nest a volume's settings, and the modules do not.
        let mut old = mapping.take("ebs").unwrap_or_else(|| std::mem::take(&mut mapping));
        let size = old
            .take("volume_size")
            .filter(is_set)
            .or(old.get("dynamic_volume_size.base_size").cloned());
        let mut ebs = old.at.object([("volumeSize", size.map(|it| with_unit(it, "Gi")))]);
        if old.str_at("dynamic_volume_size.resource").eq_ignore_ascii_case("cpu") {
            let each = old.take("dynamic_volume_size.size_per_resource_unit").filter(is_set);
            ebs.put("volumeSizePerVCPU", each.map(|it| with_unit(it, "Gi")));
            old.take("dynamic_volume_size");
        }
        for (from, to) in EBS {
            let value = old.take(from).filter(is_set);
            ebs.put(
                to,
                value.map(|it| {
                    if from == "volume_type" && !it.is_open() {
                        it.at.node(it.text().to_lowercase())
                    } else {
                        it
                    }
                }),
            );
        }
        if ebs.get("volumeSize").or(ebs.get("snapshotID")).is_some() {
            class.push(
                "blockDeviceMappings",
                old.at.object([("deviceName", device), ("ebs", Some(ebs))]),
            );
            [mapping, old].iter().for_each(|it| report.rest(it, super::REASONS));
        } else {
            report.dropped(&old.at, "a volume needs a known size or a snapshot");
        }
    }
    match root {
        Some(size) if class.get("blockDeviceMappings").is_some() => {
            report.dropped(&size.at, "block_device_mappings overrides it")
        }
        Some(size) => {
            let mut mapping = size.at.node(json!({"deviceName": "/dev/xvda", "rootVolume": true, "ebs": {"volumeType": "gp3"}}));
            mapping.put("ebs.volumeSize", with_unit(size, "Gi"));
            class.push("blockDeviceMappings", mapping);
        }
        None => {}
    }
}

pub(super) fn from_azure(body: &mut Node, group: &mut Group, report: &mut Report) {
    let windows = body.take("os_type").filter(|it| it.text().eq_ignore_ascii_case("windows"));
    if let Some(windows) = &windows {
        group.require(&windows.at, OS, "In", ["windows"]);
    }
    let system = body.take("os_sku").or(windows).unwrap_or_else(|| body.at.node("Ubuntu"));
    let mut take = |field: &str| body.take(field).filter(|it| it.as_i64() != Some(0));
    let class = &mut group.class;
    azure::machine(class, &system, take("os_disk_size_gb").map(|it| with_unit(it, "Gi")), report);
    class.put("kubelet.maxPods", take("max_pods_per_node"));
    class.put("associatePublicIPAddress", take("enable_node_public_ip"));
    if let Some(count) = take("linux_os_config.sysctls.vm_max_map_count") {
        class.put_entry("node.sysctls", "vm.max_map_count", count);
        body.take("linux_os_config");
    }
    report.sum_up(
        body,
        |key| AZURE_ONLY.contains(&key) || key.starts_with("aks_"),
        azure::ONLY_THERE,
    );
}
