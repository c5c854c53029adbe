use serde_json::{Value, json};

use super::*;

/// A valid AL2023 class, with these fields set.
fn class(fields: Value) -> EC2NodeClassSpec {
    let mut spec = json!({"subnetSelectorTerms": [{"tags": {"a": "*"}}], "amiSelectorTerms": [{"alias": "al2023@latest"}]});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}

fn alias(name: &str) -> Value {
    json!([{"alias": name}])
}

#[test]
fn each_mistake_is_one_fault_at_its_field() {
    let disk =
        |ebs: Value| json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": ebs}]});
    let file = |path: &str| json!({"node": {"files": [{"path": path, "content": ""}]}});
    let efa = json!({"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "efa-only"});
    let package = |url: &str, digits| json!({"agent": {"packages": {"amd64": {"url": url, "sha256": "a".repeat(digits)}}}});
    for (fields, field) in [
        (json!({"subnetSelectorTerms": []}), "subnetSelectorTerms"),
        (json!({"securityGroupSelectorTerms": [{"tags": {}}]}), "securityGroupSelectorTerms[0]"),
        (json!({"subnetSelectorTerms": [{"id": ""}]}), "subnetSelectorTerms[0]"),
        (
            json!({"amiSelectorTerms": [{"owner": "amazon"}], "amiFamily": "AL2"}),
            "amiSelectorTerms[0]",
        ),
        (json!({"amiSelectorTerms": [{"id": "ami-1"}]}), "amiFamily"),
        (json!({"amiFamily": "AL2"}), "amiFamily"),
        (json!({"amiSelectorTerms": alias("al2023")}), "amiSelectorTerms[0].alias"),
        (json!({"amiSelectorTerms": alias("windows2022@v1")}), "amiSelectorTerms[0].alias"),
        (json!({"role": "a", "instanceProfile": "b"}), "role"),
        (json!({"role": "arn:aws:iam::1:role/a"}), "role"),
        (json!({"tags": {"karpenter.sh/nodepool": "a"}}), "tags.karpenter.sh/nodepool"),
        (json!({"tags": {"drover.dev/cluster": "a"}}), "tags.drover.dev/cluster"),
        (json!({"launchTemplate": "mine", "userData": "id"}), "userData"),
        (json!({"metadataOptions": {"httpEndpoint": "disabled"}}), "metadataOptions.httpEndpoint"),
        (disk(json!({"volumeSize": 100})), "blockDeviceMappings[0].ebs.volumeSize"),
        (disk(json!({"volumeSize": "9Ei"})), "blockDeviceMappings[0].ebs.volumeSize"),
        (disk(json!({"volumeType": "gp3"})), "blockDeviceMappings[0].ebs"),
        (json!({"networkInterfaces": [efa]}), "networkInterfaces"),
        (json!({"kubelet": {"clusterDNS": ["dns --x"]}}), "kubelet.clusterDNS"),
        (
            json!({"kubelet": {"evictionHard": {"memory.available": "5 %"}}}),
            "kubelet.evictionHard.memory.available",
        ),
        (
            json!({"kubelet": {"evictionSoft": {"memory.available": "5%"}}}),
            "kubelet.evictionSoftGracePeriod",
        ),
        (file("etc/a"), "node.files[0].path"),
        (file("/etc/x/../drover/agent.toml"), "node.files[0].path"),
        (json!({"node": {"hooks": [{"name": "a\nb", "manifest": "x"}]}}), "node.hooks[0].name"),
        (json!({"node": {"hooks": [{"name": "kubelet", "manifest": "x"}]}}), "node.hooks[0].name"),
        (
            json!({"node": {"hooks": [{"name": "a", "before": ["kubelet"], "manifest": "x"}]}}),
            "node.hooks[0].before",
        ),
        (
            json!({"node": {"containerd": {"registryMirrors": {"..": ["https://a"]}}}}),
            "node.containerd.registryMirrors...",
        ),
        (package("https://a/b.rpm", 63), "agent.packages.amd64.sha256"),
        (package("https://a/b.deb?c", 64), "agent.packages.amd64.url"),
        (
            json!({"amiSelectorTerms": alias("bottlerocket@latest"), "node": file("/a")["node"]}),
            "node.files",
        ),
        (json!({"amiSelectorTerms": alias("windows2022@latest"), "agent": {}}), "agent"),
        (
            json!({"amiSelectorTerms": alias("windows2022@latest"), "instanceStorePolicy": "RAID0"}),
            "instanceStorePolicy",
        ),
    ] {
        let found: Vec<String> =
            class(fields.clone()).faults().into_iter().map(|fault| fault.field).collect();
        assert_eq!(found, [format!("spec.{field}")], "{fields}");
    }
}

#[test]
fn what_karpenter_users_commonly_write_is_valid() {
    let spec = class(json!({
        "amiFamily": "AL2023",
        "role": "KarpenterNodeRole-${CLUSTER_NAME}",
        "tags": {"karpenter.sh/discovery": "prod", "Name": "worker"},
        "kubelet": {"evictionSoft": {"memory.available": "500Mi"}, "evictionSoftGracePeriod": {"memory.available": "1m30s"}},
    }));
    assert_eq!(spec.faults(), []);
}

#[test]
fn the_agent_is_expected_only_where_it_can_be_and_is_wanted() {
    for (fields, expected) in [
        (json!({}), true),
        (json!({"agent": {"enabled": false}}), false),
        (json!({"amiSelectorTerms": alias("bottlerocket@latest")}), false),
        (json!({"amiSelectorTerms": alias("windows2022@latest")}), false),
        (json!({"amiFamily": "Custom"}), false),
        (json!({"amiFamily": "Custom", "agent": {}}), true),
        (json!({"launchTemplate": "mine"}), false),
        (json!({"launchTemplate": "mine", "agent": {}}), true),
    ] {
        assert_eq!(class(fields.clone()).has_agent(), expected, "{fields}");
    }
}

#[test]
fn the_kubelets_volume_is_the_marked_one_or_else_the_familys() {
    let disks = |marked: bool| {
        json!([
            {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "30Gi"}},
            {"deviceName": "/dev/xvdc", "ebs": {"volumeSize": "70Gi"}, "rootVolume": marked},
        ])
    };
    for (fields, gib) in [
        (json!({}), Some(20)),
        (json!({"blockDeviceMappings": disks(false)}), Some(30)),
        (json!({"blockDeviceMappings": disks(true)}), Some(70)),
        (
            json!({"blockDeviceMappings": disks(false), "amiSelectorTerms": alias("bottlerocket@latest")}),
            Some(20),
        ),
        (json!({"blockDeviceMappings": disks(false), "amiFamily": "Custom"}), Some(70)),
        (json!({"amiFamily": "Custom"}), None),
    ] {
        assert_eq!(
            class(fields.clone()).kubelet_volume_bytes().map(|bytes| bytes >> 30),
            gib,
            "{fields}"
        );
    }
}

#[test]
fn the_agent_comes_from_the_image_unless_the_class_has_another_source() {
    let package = json!({"packages": {"arm64": {"url": "https://a.test/a.rpm", "sha256": ""}}});
    let bottlerocket = alias("bottlerocket@latest");
    for (fields, expected) in [
        (json!({}), Some("service")),
        (json!({"amiFamily": "Custom", "agent": {}}), Some("service")),
        (json!({"amiSelectorTerms": bottlerocket}), Some("container")),
        (json!({"amiSelectorTerms": bottlerocket, "agent": {"enabled": false}}), None),
        (json!({"amiSelectorTerms": alias("windows2022@latest")}), None),
        (json!({"agent": package}), None),
        (json!({"launchTemplate": "mine", "agent": {}}), None),
    ] {
        assert_eq!(class(fields.clone()).agent_from_image(), expected, "{fields}");
    }
}
