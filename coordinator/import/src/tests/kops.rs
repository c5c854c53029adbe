use serde_json::json;

use super::*;

const CLUSTER: &str = example!("kops/cluster.yaml");

#[test]
fn a_group_of_workers_becomes_a_pool_with_its_clusters_defaults() {
    let imported = import("a.yaml", CLUSTER);
    assert_eq!(imported.pools(), ["workers"]);
    assert_eq!(
        imported.requirements("workers"),
        ["instance-type In m6i.large,m5.large", "capacity-type In spot,on-demand"]
    );
    let pool = imported.pool("workers");
    assert_eq!(
        pool["spot"],
        json!({"percentage": 75, "onDemandBase": 1, "fallbackToOnDemand": false, "onRebalance": "Replace"})
    );
    assert_eq!((&pool["minNodes"], &pool["limits"]), (&json!(1), &json!({"nodes": "12"})));
    assert_eq!(
        pool["rollout"],
        json!({"trigger": "Manual", "maxSurge": "30%", "maxUnavailable": "1"})
    );
    assert_eq!(
        [&pool["disruption"]["consolidateAfter"], &pool["template"]["spec"]["expireAfter"]],
        ["5m0s", "168h0m0s"]
    );
    imported.says("network settings, which stay with kOps (networkCIDR, networking)");
    imported.says("control-plane is a ControlPlane group");
}

#[test]
fn the_settings_of_the_host_are_merged_into_the_class() {
    let imported = import("a.yaml", CLUSTER);
    let class = imported.class("workers");
    let eviction = json!({"memory.available": "200Mi", "nodefs.available": "10%"});
    assert_eq!(
        class["kubelet"],
        json!({"kubeReserved": {"cpu": "100m", "memory": "512Mi"}, "evictionHard": eviction, "maxPods": 110})
    );
    assert_eq!(class["node"]["sysctls"], json!({"net.core.somaxconn": "4096"}));
    assert_eq!(
        class["node"]["files"],
        json!([{"path": "/etc/motd", "mode": "0644", "content": "hello\n"}])
    );
    assert_eq!(class["node"]["hooks"][0]["before"], json!(["kubelet.service"]));
    assert_eq!(
        class["node"]["containerd"]["registryMirrors"]["docker.io"][0],
        "https://mirror.example.com"
    );
    assert_eq!(class["amiSelectorTerms"][0]["owner"], "099720109477");
    assert_eq!(class["blockDeviceMappings"][0]["ebs"]["volumeSize"], "64Gi");
    assert_eq!(class["associatePublicIPAddress"], false);
}

#[test]
fn a_container_hook_gets_its_arguments_as_they_were_written() {
    let hook = "  hooks:\n    - execContainer: {image: busybox, command: [sh, -c, \"echo \\\"$HOME\\\" 5%\\nls\"]}\n";
    let imported = import("a.yaml", &format!("{CLUSTER}{hook}"));
    let manifest = imported.class("workers")["node"]["hooks"][1]["manifest"].as_str().unwrap();
    assert!(manifest.ends_with("\"sh\" \"-c\" \"echo \\\"$$HOME\\\" 5%%\\nls\"\n"), "{manifest}");
}

#[test]
fn each_way_to_buy_and_size_a_group_has_its_counterpart() {
    let group = |spec: &str| {
        import(
            "a.yaml",
            &format!(
                "apiVersion: kops/v1alpha2\nkind: InstanceGroup\nmetadata: {{name: a}}\nspec: {{{spec}}}"
            ),
        )
    };
    assert_eq!(
        group("machineType: m5.large, maxPrice: '0.1'").requirements("a")[1],
        "capacity-type In spot"
    );
    assert_eq!(
        group("maxPrice: '0.1', mixedInstancesPolicy: {instances: [m5.large]}").requirements("a")
            [1],
        "capacity-type In on-demand"
    );
    let sized = group(
        "mixedInstancesPolicy: {instanceRequirements: {cpu: {min: '2'}, memory: {max: 8Gi}, excludedInstanceTypes: [t2.*]}}",
    );
    assert_eq!(
        sized.requirements("a")[..3],
        ["instance-cpu Gte 2", "instance-memory Lte 8192", "instance-family NotIn t2"]
    );
    assert_eq!(group("minSize: 3, autoscale: false").pool("a")["replicas"], 3);
    assert_eq!(group("maxSize: 9, warmPool: {}").pool("a")["warmPool"], json!({"maxSize": 9}));
    assert_eq!(group("warmPool: {maxSize: 0}").pool("a")["warmPool"], Json::Null);
    assert_eq!(
        group("taints: [a]").pool("a")["template"]["spec"]["taints"],
        json!([{"key": "a", "effect": "NoSchedule"}])
    );
}

#[test]
fn terraform_gives_a_pool_for_each_instance_of_a_group() {
    let imported = import("main.tf", example!("kops-terraform/main.tf"));
    assert_eq!(imported.pools(), ["workers-a", "workers-b"]);
    assert_eq!(
        imported.requirements("workers-b"),
        ["instance-type In c6i.xlarge,c5.xlarge", "capacity-type In spot"]
    );
    let pool = imported.pool("workers-b");
    assert_eq!(pool["template"]["metadata"]["labels"]["cost_centre"], "shop");
    assert_eq!(pool["template"]["metadata"]["labels"]["node-role.kubernetes.io/node"], "");
    assert_eq!(pool["warmPool"], json!({"minSize": 1, "maxSize": 6}));
    assert_eq!(imported.class("workers-b")["subnetSelectorTerms"], json!([{"id": "subnet-0b2"}]));
    assert_eq!(imported.class("workers-b")["instanceProfile"], "nodes.shop.example.com");
}
