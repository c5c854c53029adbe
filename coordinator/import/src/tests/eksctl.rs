use serde_json::json;

use super::*;

#[test]
fn each_node_group_becomes_a_pool_and_a_class() {
    let imported = import("a.yaml", example!("eksctl/cluster.yaml"));
    assert_eq!(imported.pools(), ["batch", "web"]);
    assert_eq!(
        imported.requirements("web"),
        ["instance-type In m6i.large,m5.large", "capacity-type In spot"]
    );
    assert_eq!(
        imported.requirements("batch"),
        [
            "instance-cpu In 4",
            "instance-memory In 16384",
            "arch In amd64",
            "capacity-type In spot,on-demand"
        ]
    );
    let (web, batch) = (imported.pool("web"), imported.pool("batch"));
    assert_eq!(
        [&web["minNodes"], &web["limits"]["nodes"], &batch["spot"]["percentage"]],
        [&json!(2), &json!("8"), &json!(75)]
    );
    assert_eq!([&batch["minNodes"], &batch["limits"]["nodes"]], [&json!(3), &json!("3")]);
    assert_eq!(
        batch["template"]["spec"]["taints"],
        json!([{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}])
    );
    assert_eq!(imported.class("web")["subnetSelectorTerms"], json!([{"id": "subnet-0aaa"}]));
    assert_eq!(imported.class("web")["blockDeviceMappings"][0]["ebs"]["volumeSize"], "50Gi");
    assert_eq!(imported.class("batch")["blockDeviceMappings"][0]["deviceName"], "/dev/xvdb");
    imported.says("ssh: not carried over");
}
