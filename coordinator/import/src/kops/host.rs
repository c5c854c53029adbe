//! The kubelet, containerd, hooks, files and sysctls of a kOps group, over those of its cluster.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::cluster::Cluster;
use crate::manifest::Group;
use crate::remark::{Report, suggestion};
use crate::tree::Node;

/// The kubelet settings that kOps and drover write alike.
const KUBELET: [&str; 7] = [
    "cpuCFSQuota",
    "evictionMaxPodGracePeriod",
    "imageGCHighThresholdPercent",
    "imageGCLowThresholdPercent",
    "kubeReserved",
    "maxPods",
    "systemReserved",
];
/// Those that kOps writes as the kubelet's flags take them, with the sign between key and value.
const PAIRS: [(&str, char); 3] =
    [("evictionHard", '<'), ("evictionSoft", '<'), ("evictionSoftGracePeriod", '=')];

pub(super) fn convert(spec: &mut Node, cluster: &Cluster, group: &mut Group, report: &mut Report) {
    if let Some(settings) = cluster.merged(spec, "kubelet") {
        kubelet(settings, group, report);
    }
    let class = &mut group.class;
    if cluster.pods_use_vpc == Some(false) {
        class.set_default("kubelet.maxPods", 110);
    }
    if let Some(mut containerd) = cluster.merged(spec, "containerd") {
        class.put("node.containerd.registryMirrors", containerd.take("registryMirrors"));
        class.put("node.containerd.configOverride", containerd.take("configOverride"));
        left_to_nodeup(&mut containerd, "containerd", report);
    }
    for line in cluster.joined(spec, "sysctlParameters") {
        match line.text().split_once('=') {
            _ if line.text().trim().is_empty() || line.text().starts_with('#') => {}
            Some((key, value)) => {
                class.put_entry("node.sysctls", key.trim(), line.at.node(value.trim()))
            }
            None => report.unusable(&line, "name=value"),
        }
    }
    for asset in for_nodes(cluster.joined(spec, "fileAssets"), report) {
        file(asset, class, report);
    }
    for (index, unit) in for_nodes(cluster.joined(spec, "hooks"), report).into_iter().enumerate() {
        hook(unit, index, class, report);
    }
}

fn kubelet(mut settings: Node, group: &mut Group, report: &mut Report) {
    for field in KUBELET {
        group.class.put(&format!("kubelet.{field}"), settings.take(field));
    }
    group.class.put(
        "kubelet.clusterDNS",
        settings.take("clusterDNS").map(|it| it.at.clone().list(it.into_items())),
    );
    for (field, sign) in PAIRS {
        let Some(pairs) = settings.take(field) else { continue };
        for pair in pairs.text().split(',').map(str::trim).filter(|it| !it.is_empty()) {
            match pair.split_once(sign) {
                Some((key, value)) => group.class.put_entry(
                    &format!("kubelet.{field}"),
                    key.trim(),
                    pairs.at.node(value.trim()),
                ),
                None => report.unusable(
                    &pairs,
                    &format!("pairs such as memory.available{sign}VALUE, with commas between"),
                ),
            }
        }
    }
    for (key, value) in report.entries(settings.take("nodeLabels")) {
        group.label(&key, value, report);
    }
    for text in settings.take_items("taints") {
        group.pool.push("template.spec.taints", super::pool::taint(&text, report));
    }
    left_to_nodeup(&mut settings, "kubelet", report);
}

fn left_to_nodeup(settings: &mut Node, whose: &str, report: &mut Report) {
    let taken: Vec<_> = settings
        .entries()
        .iter()
        .filter(|(_, it)| it.is_null())
        .map(|(key, _)| key.clone())
        .collect();
    let is_no_slip = |key: &str| suggestion(key, taken.iter().map(String::as_str)).is_none();
    report.sum_up(
        settings,
        is_no_slip,
        &format!("{whose} settings that drover has no field for, and that nodeup still applies"),
    );
    report.rest(settings, &[]);
}

/// The hooks or files that apply to workers. A later one replaces an earlier one of its name.
fn for_nodes(all: Vec<Node>, report: &mut Report) -> Vec<Node> {
    let mut kept: Vec<Node> = Vec::new();
    for mut item in all {
        let roles = item.take_items("roles");
        if roles.is_empty() || roles.iter().any(|role| role.text().eq_ignore_ascii_case("Node")) {
            kept.retain(|earlier| {
                item.get("name").is_none() || earlier.get("name") != item.get("name")
            });
            kept.push(item);
        } else {
            report.dropped(&item.at, "it is not for workers");
        }
    }
    kept
}

fn file(mut asset: Node, class: &mut Node, report: &mut Report) {
    let name = asset.take("name").unwrap_or_default();
    let path = asset
        .take("path")
        .unwrap_or_else(|| asset.at.node(format!("/srv/kubernetes/assets/{}", name.text())));
    let mut content = asset.take("content").unwrap_or_else(|| asset.at.node(""));
    if report.on(asset.take("isBase64")).is_some() {
        let bytes = BASE64_STANDARD.decode(content.text().replace(char::is_whitespace, ""));
        let Some(text) = bytes.ok().and_then(|it| String::from_utf8(it).ok()) else {
            return report.dropped(&asset.at, "drover writes only text files, and this is not text in base64; nodeup still writes it");
        };
        content = content.at.node(text);
    }
    let mode = asset.take("mode").unwrap_or_else(|| asset.at.node("0440"));
    class.push(
        "node.files",
        asset.at.object([("path", Some(path)), ("mode", Some(mode)), ("content", Some(content))]),
    );
    report.rest(&asset, &[]);
}

fn hook(mut old: Node, index: usize, class: &mut Node, report: &mut Report) {
    const OTHER_UNITS: [&str; 7] =
        [".timer", ".mount", ".automount", ".socket", ".path", ".target", ".slice"];
    let name = old.take("name").unwrap_or_else(|| old.at.node(format!("kops-hook-{index}")));
    let disabled = report.on(old.take("disabled")).is_some()
        | report.flag(old.take("enabled")).is_some_and(|(on, _)| !on);
    let container = old.take("execContainer").map(|it| container_unit(it, name.text(), report));
    let needs = container.as_ref().map(|it| it.at.node("containerd.service"));
    let manifest = match container.or(old.take("manifest")) {
        _ if disabled => return report.dropped(&old.at, "it is disabled"),
        _ if OTHER_UNITS.iter().any(|it| name.text().ends_with(it)) => {
            return report
                .dropped(&old.at, "drover's hooks are services; nodeup still installs it");
        }
        None => return report.dropped(&old.at, "it has nothing to run"),
        manifest => manifest,
    };
    let raw = report.on(old.take("useRawManifest")).map(|at| at.node(true));
    let mut hook = old.at.object([("name", Some(name))]);
    for (field, extra) in [("requires", needs), ("before", None)] {
        // kOps ignores both beside a raw manifest.
        for unit in old.take_items(field).into_iter().chain(extra).filter(|_| raw.is_none()) {
            let suffix = if unit.text().contains('.') { "" } else { ".service" };
            hook.push(field, unit.at.node(format!("{}{suffix}", unit.text())));
        }
    }
    hook.put("useRawManifest", raw);
    hook.put("manifest", manifest);
    class.push("node.hooks", hook);
    report.rest(&old, &[]);
}

/// The `[Service]` lines that run a privileged container with the host at /rootfs.
fn container_unit(mut container: Node, name: &str, report: &mut Report) -> Node {
    const CTR: &str = "/usr/bin/ctr --namespace k8s.io";
    let image = unit_word(container.take("image").unwrap_or_default().text());
    let mut words = vec!["run --rm --privileged --net-host".to_owned()];
    for (host, inside) in
        [("/", "/rootfs"), ("/var/run/dbus", "/var/run/dbus"), ("/run/systemd", "/run/systemd")]
    {
        words.push(format!("--mount type=bind,src={host},dst={inside},options=rbind:rslave"));
    }
    for (key, value) in report.entries(container.take("environment")) {
        words.push(format!("--env {}", unit_word(&format!("{key}={}", value.text()))));
    }
    words.extend([image.clone(), unit_word(name)]);
    words.extend(container.take_items("command").iter().map(|it| unit_word(it.text())));
    report.rest(&container, &[]);
    container.at.node(format!(
        "Type=oneshot\nExecStartPre={CTR} image pull {image}\nExecStart={CTR} {}\n",
        words.join(" ")
    ))
}

/// One argument of a command in a unit file, in which systemd expands nothing.
fn unit_word(text: &str) -> String {
    let escaped =
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r");
    format!("\"{}\"", escaped.replace('%', "%%").replace('$', "$$"))
}
