//! The node classes of EKS Auto Mode and of Karpenter on AKS.

use serde_json::json;

use crate::manifest::{default_subnets, iam_name, with_unit};
use crate::ocean::azure;
use crate::remark::{Reasons, Report};
use crate::tree::Node;

const AUTO_MODE_REASONS: &Reasons = &[
    (
        &[
            "networkPolicy",
            "networkPolicyEventLogs",
            "podSecurityGroupSelectorTerms",
            "podSubnetSelectorTerms",
            "snatPolicy",
        ],
        "it is a setting of the VPC CNI add-on",
    ),
    (&["certificateBundles", "httpsProxy", "noProxy"], "set it in Bottlerocket's userData"),
];

/// Auto Mode runs Bottlerocket, with the pods' data on a second volume.
pub(super) fn auto_mode_class(mut old: Node, report: &mut Report) -> Node {
    let mut spec = old.at.map();
    spec.set("amiSelectorTerms", json!([{"alias": "bottlerocket@latest"}]));
    report.changed(&old.at, "nodes boot bottlerocket@latest, as Auto Mode's own images are for it alone; their role needs an access entry of type EC2_LINUX");
    for field in ["role", "instanceProfile"] {
        spec.put(field, old.take(field).map(iam_name));
    }
    for field in [
        "subnetSelectorTerms",
        "securityGroupSelectorTerms",
        "capacityReservationSelectorTerms",
        "placementGroupSelector",
        "tags",
    ] {
        spec.put(field, old.take(field));
    }
    spec.put("associatePublicIPAddress", old.take("advancedNetworking.associatePublicIPAddress"));
    let system = json!({"volumeSize": "4Gi", "volumeType": "gp3", "encrypted": true});
    let mut data =
        old.at.node(json!({"volumeSize": "80Gi", "volumeType": "gp3", "encrypted": true}));
    for (from, to) in [
        ("size", "volumeSize"),
        ("iops", "iops"),
        ("throughput", "throughput"),
        ("kmsKeyID", "kmsKeyID"),
    ] {
        data.put(to, old.take(&format!("ephemeralStorage.{from}")));
    }
    for (device, ebs) in [("/dev/xvda", old.at.node(system)), ("/dev/xvdb", data)] {
        spec.push(
            "blockDeviceMappings",
            old.at.object([("deviceName", Some(old.at.node(device))), ("ebs", Some(ebs))]),
        );
    }
    default_subnets(&mut spec, report);
    report.rest(&old, AUTO_MODE_REASONS);
    spec
}

pub(super) fn aks_class(mut old: Node, report: &mut Report) -> Node {
    let mut spec = old.at.map();
    let system = old.take("imageFamily").unwrap_or_else(|| old.at.node("Ubuntu"));
    let size = old.take("osDiskSizeGB").unwrap_or_else(|| old.at.node(128));
    azure::machine(&mut spec, &system, Some(with_unit(size, "Gi")), report);
    spec.put("tags", old.take("tags"));
    spec.put("kubelet", old.take("kubelet"));
    spec.put("kubelet.maxPods", old.take("maxPods"));
    report.sum_up(&mut old, |_| true, azure::ONLY_THERE);
    spec
}
