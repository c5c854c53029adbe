//! The image, network, identity, disks and user data of a kOps group.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::GROUP_LABEL;
use super::cluster::Cluster;
use crate::manifest::{iam_name, id_terms, with_unit};
use crate::placeholder;
use crate::remark::Report;
use crate::tree::Node;

/// The names by which kOps knows the publishers of images, and their accounts.
const OWNERS: [(&str, &str); 8] = [
    ("amazon", "137112412989"),
    ("debian", "136693071363"),
    ("debian11", "136693071363"),
    ("flatcar", "075585003325"),
    ("kope", "383156758163"),
    ("redhat", "309956199498"),
    ("rocky", "792107900819"),
    ("ubuntu", "099720109477"),
];

pub(super) fn convert(
    spec: &mut Node,
    name: &str,
    cluster_name: &str,
    cluster: &Cluster,
    class: &mut Node,
    report: &mut Report,
) {
    let image = spec.take("image");
    let term = image.as_ref().map_or_else(|| spec.at.node(json!({"id": "${AMI_ID}"})), image_term);
    class.set("amiFamily", "Custom");
    class.push("amiSelectorTerms", term);
    network(spec, cluster_name, cluster, class);
    let profile = spec.take("iam.profile").map(iam_name);
    class.put(
        "instanceProfile",
        profile.unwrap_or_else(|| spec.at.node(format!("nodes.{cluster_name}"))),
    );
    root_volume(spec, image.as_ref().map_or("ubuntu", Node::text), class, report);
    for mut volume in spec.take_items("volumes") {
        let device = volume.take("device");
        let ebs = ebs(
            &mut volume,
            ["size", "type", "iops", "throughput", "encrypted", "key", "deleteOnTermination"]
                .map(|it| vec![it]),
        );
        class.push(
            "blockDeviceMappings",
            volume.at.object([("deviceName", device), ("ebs", Some(ebs))]),
        );
        report.rest(&volume, &[]);
    }
    for field in ["httpTokens", "httpPutResponseHopLimit"] {
        class.put(
            &format!("metadataOptions.{field}"),
            spec.take(&format!("instanceMetadata.{field}")),
        );
    }
    class.put("detailedMonitoring", spec.take("detailedInstanceMonitoring"));
    // kops-controller admits a node by these.
    class.set(
        "tags",
        json!({"KubernetesCluster": cluster_name, "k8s.io/role/node": "1", GROUP_LABEL: name}),
    );
    for (key, value) in report.entries(cluster.merged(spec, "cloudLabels")) {
        class.put_entry("tags", &key, value);
    }
    user_data(spec, name, class, report);
}

fn image_term(image: &Node) -> Node {
    let text = image.text();
    let term = match (text.strip_prefix("ssm:"), text.split_once('/')) {
        (Some(parameter), _) => json!({"ssmParameter": parameter}),
        (None, Some((owner, name))) => {
            let alias = owner.trim_end_matches(".com").trim_end_matches(".io");
            let account = OWNERS
                .iter()
                .find(|(known, _)| *known == alias)
                .map_or(owner, |(_, account)| account);
            // The names of Canonical's images themselves start with ubuntu/.
            json!({"name": if text.starts_with("ubuntu/images") { text } else { name }, "owner": account})
        }
        _ if text.starts_with("ami-") || image.is_open() => json!({"id": text}),
        _ => json!({"name": text, "owner": "self"}),
    };
    image.at.node(term)
}

fn network(spec: &mut Node, cluster_name: &str, cluster: &Cluster, class: &mut Node) {
    let mut names = spec.take_items("subnets");
    if names.is_empty() {
        let for_nodes = cluster.subnets.iter().filter(|it| it.str_at("type") != "Utility");
        names.extend(for_nodes.filter_map(|it| it.get("name").cloned()));
    }
    let mut is_private = None;
    for name in &names {
        let subnet = cluster.subnets.iter().find(|it| it.str_at("name") == name.text());
        is_private =
            subnet.map(|it| !matches!(it.str_at("type"), "Public" | "Utility")).max(is_private);
        let term = match subnet.and_then(|it| it.get("id").or(it.get("providerId"))) {
            Some(id) => json!({"id": id.text()}),
            None => json!({"name": format!("{}.{cluster_name}", name.text())}),
        };
        class.push("subnetSelectorTerms", name.at.node(term));
    }
    class
        .set_default("subnetSelectorTerms", json!([{"tags": {"KubernetesCluster": cluster_name}}]));
    let main = spec.take("securityGroupOverride").map(id_terms);
    class.put(
        "securityGroupSelectorTerms",
        main.unwrap_or_else(|| spec.at.node(json!([{"name": format!("nodes.{cluster_name}")}]))),
    );
    for term in
        spec.take("additionalSecurityGroups").map(id_terms).into_iter().flat_map(Node::into_items)
    {
        class.push("securityGroupSelectorTerms", term);
    }
    // kOps gives a public address by default in a public subnet, and never in a private one.
    let public = spec.take_any(&["associatePublicIp", "associatePublicIP"]);
    let public = match is_private {
        Some(true) => Some(spec.at.node(false)),
        Some(false) => public.or_else(|| Some(spec.at.node(true))),
        None => public,
    };
    class.put("associatePublicIPAddress", public);
}

fn root_volume(spec: &mut Node, image: &str, class: &mut Node, report: &mut Report) {
    let image = image.to_lowercase();
    let is = |names: &[&str]| names.iter().any(|name| image.contains(name));
    let device = if is(&["amzn", "al2023", "amazon", "debian", "flatcar", "kope.io"]) {
        "/dev/xvda"
    } else {
        "/dev/sda1"
    };
    if device == "/dev/sda1" && !is(&["ubuntu", "rhel", "rocky", "centos"]) {
        report.note(
            &spec.at,
            "the image's root device is taken to be /dev/sda1; check blockDeviceMappings",
        );
    }
    let mut volume =
        spec.at.node(json!({"volumeSize": "128Gi", "volumeType": "gp3", "encrypted": true}));
    let spellings = [
        vec!["rootVolumeSize", "rootVolume.size"],
        vec!["rootVolumeType", "rootVolume.type"],
        vec!["rootVolumeIops", "rootVolume.iops"],
        vec!["rootVolumeThroughput", "rootVolume.throughput"],
        vec!["rootVolumeEncryption", "rootVolume.encryption"],
        vec!["rootVolumeEncryptionKey", "rootVolume.encryptionKey"],
        vec!["rootVolumeDeleteOnTermination"],
    ];
    volume.overlay(ebs(spec, spellings));
    let mut mapping = spec.at.node(json!({"deviceName": device, "rootVolume": true}));
    mapping.put("ebs", volume);
    class.push("blockDeviceMappings", mapping);
}

/// Takes the settings of a volume, given the spellings of each in the order of drover's names here.
fn ebs(from: &mut Node, spellings: [Vec<&str>; 7]) -> Node {
    let names = [
        "volumeSize",
        "volumeType",
        "iops",
        "throughput",
        "encrypted",
        "kmsKeyID",
        "deleteOnTermination",
    ];
    let mut values = spellings.map(|paths| from.take_any(&paths));
    values[0] = values[0].take().map(|size| with_unit(size, "Gi"));
    from.at.object(names.into_iter().zip(values))
}

/// The nodeup script is in base64 so that one word can stand for it.
fn user_data(spec: &mut Node, name: &str, class: &mut Node, report: &mut Report) {
    const ENCODED: &str = "Content-Transfer-Encoding: base64\n";
    let script = placeholder::named(&format!("nodeup {name}"));
    let mut parts = vec![format!("Content-Type: text/x-shellscript\n{ENCODED}\n{script}\n")];
    for mut extra in spec.take_items("additionalUserData") {
        let [_, kind, content] =
            ["name", "type", "content"].map(|field| extra.take(field).unwrap_or_default());
        let kind = kind.text().split_whitespace().next().unwrap_or("text/x-shellscript");
        parts.push(match content.text() {
            text if text.is_ascii() && !text.contains("--kops-part") => {
                format!("Content-Type: {kind}\n\n{text}\n")
            }
            text => format!("Content-Type: {kind}\n{ENCODED}\n{}\n", BASE64_STANDARD.encode(text)),
        });
        report.rest(&extra, &[]);
    }
    let body: String = parts.iter().map(|part| format!("--kops-part\n{part}")).collect();
    class.set("userData", format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"kops-part\"\n\n{body}--kops-part--\n"));
    report.note(&spec.at, format_args!("nodes join through kOps's nodeup; fill in {script} with the group's bootstrap script, in base64"));
}
