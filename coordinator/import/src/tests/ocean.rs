use serde_json::json;

use super::*;

fn group(body: &str) -> Imported {
    import("a.tf", &format!("resource \"spotinst_ocean_aws_launch_spec\" \"a\" {{\n{body}\n}}\n"))
}

#[test]
fn groups_inherit_from_a_cluster_that_is_only_a_template() {
    let imported = import("main.tf", example!("ocean/main.tf"));
    assert_eq!(imported.pools(), ["batch", "web", "databases"]);
    let inherited = [
        "instance-cpu Gte 2",
        "instance-memory Lte 65536",
        "instance-gpu-count DoesNotExist",
        "instance-category In c,m",
    ];
    assert_eq!(imported.requirements("web")[..4], inherited);
    let web = imported.pool("web");
    assert_eq!(web["spot"], json!({"percentage": 70, "fallbackToOnDemand": true}));
    assert_eq!(
        web["headroom"],
        json!([{"units": 2, "requests": {"cpu": "512m", "memory": "1024Mi"}}])
    );
    assert_eq!(
        web["rollout"],
        json!({"trigger": "Automatic", "maxSurge": "25%", "respectPodDisruptionBudgets": true})
    );
    assert_eq!(
        imported.pool("batch")["template"]["spec"]["taints"],
        json!([{"key": "batch", "value": "true", "effect": "NoSchedule"}])
    );
    assert_eq!(
        imported.class("web")["tags"],
        json!({"Name": "${CLUSTER_NAME}-node", "owner": "platform"})
    );
    assert_eq!(imported.class("web")["instanceProfile"], "node");
}

#[test]
fn a_call_of_the_module_gets_the_modules_defaults() {
    let imported = import("main.tf", example!("ocean/main.tf"));
    assert_eq!(
        imported.requirements("databases"),
        ["instance-type In r6i.xlarge,r7i.xlarge", "capacity-type In on-demand"]
    );
    assert_eq!(
        imported.pool("databases")["rollout"],
        json!({"trigger": "Manual", "maxSurge": "20%"})
    );
    assert_eq!(imported.pool("databases")["disruption"]["consolidationPolicy"], "WhenEmpty");
    assert_eq!(imported.class("databases")["blockDeviceMappings"][0]["ebs"]["volumeSize"], "30Gi");
    imported.says("main.tf:96: module.databases.preferred_spot_types: not carried over");
}

#[test]
fn the_modules_filters_count_only_when_they_are_enabled() {
    let call = |more: &str| {
        import(
            "a.tf",
            &format!(
                "module \"a\" {{\nsource = \"../copy\"\nocean_id = \"o-1\"\ninstance_types_filters_min_vcpu = 8\n{more}\n}}\n"
            ),
        )
    };
    assert_eq!(
        call("instance_types_filters_enable = true").requirements("a")[0],
        "instance-cpu Gte 8"
    );
    assert_eq!(call("").requirements("a"), ["capacity-type In spot,on-demand"]);
    call("")
        .says("filters that the module ignores without instance_types_filters_enable (min_vcpu)");
}

#[test]
fn the_size_filters_of_aks_become_requirements() {
    let imported = import("aks.tf", example!("ocean/aks.tf"));
    assert_eq!(
        imported.requirements("reports")[..4],
        [
            "instance-cpu Gte 4",
            "instance-memory Lte 32768",
            "arch In amd64",
            "instance-category In m,r"
        ]
    );
    assert_eq!(
        imported.pool("reports")["spot"],
        json!({"percentage": 50, "fallbackToOnDemand": false})
    );
    assert_eq!(imported.class("reports")["kubelet"]["maxPods"], 40);
    imported.says("not carried over: Azure-only settings (os_disk_type, availability_zones)");
}

#[test]
fn each_filter_admits_what_it_did() {
    for (filter, requirement) in [
        ("max_gpu = 2", "instance-gpu-count NotIn 4,8,16"),
        ("min_memory_gib = \"1.5\"", "instance-memory Gte 1536"),
        ("exclude_families = [\"c5*\", \"t2\"]", "instance-family NotIn c5,c5d,t2"),
        ("categories = [\"Compute_optimized\"]", "instance-category In c,hpc"),
        ("disk_types = [\"EBS\"]", "instance-local-nvme DoesNotExist"),
    ] {
        assert_eq!(
            group(&format!("instance_types_filters {{\n{filter}\n}}")).requirements("a")[0],
            requirement
        );
    }
}

#[test]
fn a_cluster_is_a_pool_and_its_automatic_headroom_reaches_every_group() {
    let text = r#"
        resource "spotinst_ocean_aws" "a" {
          image_id  = "ami-1"
          user_data = base64encode("/etc/eks/bootstrap.sh shop")
          max_size  = 30
          autoscaler {
            autoscale_is_auto_config = true
            autoscale_down { max_scale_down_percentage = 2.5 }
          }
          scheduled_task {
            tasks {
              is_enabled      = true
              task_type       = "clusterRoll"
              cron_expression = "0 2 * * 6"
            }
          }
        }
        resource "spotinst_ocean_aws_launch_spec" "a" { ocean_id = spotinst_ocean_aws.a.id }
    "#;
    let imported = import("stdin", text);
    assert_eq!(
        (&imported.pool("a")["limits"]["nodes"], &imported.pool("a-2")["limits"]),
        (&json!("30"), &Json::Null)
    );
    for name in ["a", "a-2"] {
        let (pool, class) = (imported.pool(name), imported.class(name));
        assert_eq!(pool["headroom"], json!([{"percentage": 5}]));
        assert_eq!(
            [
                &pool["disruption"]["budgets"][0]["nodes"],
                &pool["disruption"]["windows"][0]["schedule"]
            ],
            ["3%", "0 2 * * 6"]
        );
        assert_eq!(
            [&class["amiFamily"], &class["userData"]],
            ["Custom", "/etc/eks/bootstrap.sh shop"]
        );
    }
}

#[test]
fn shutdown_hours_and_scheduled_headroom_are_carried_over() {
    let task = |cron: &str, units: u32| {
        format!(
            "scheduling_task {{\nis_enabled = true\ncron_expression = \"{cron}\"\ntask_type = \"manualHeadroomUpdate\"\ntask_headroom {{\nnum_of_units = {units}\ncpu_per_unit = 500\n}}\n}}"
        )
    };
    let (day, night) = (task("0 8 * * MON-FRI", 4), task("30 18 * * *", 1));
    let hours = "scheduling_shutdown_hours {\nis_enabled = true\ntime_windows = [\"Fri:15:30-Wed:14:30\"]\n}";
    let text = format!(
        "resource \"spotinst_ocean_aws_launch_spec\" \"a\" {{\nreserved_enis = 1\n{hours}\n{day}\n{night}\n}}\n"
    );
    let imported = import("a.tf", &text);
    assert_eq!(
        imported.pool("a")["shutdownHours"],
        json!([{"schedule": "30 15 * * 5", "duration": "119h0m"}])
    );
    let entry = |units: u32, schedule: &str, duration: &str| json!({"units": units, "requests": {"cpu": "500m"}, "schedule": schedule, "duration": duration});
    let wanted = [
        entry(4, "0 8 * * 1,2,3,4,5", "10h30m"),
        entry(1, "30 18 * * 0,1,2,3,4", "13h30m"),
        entry(1, "30 18 * * 5,6", "24h0m"),
    ];
    assert_eq!(imported.pool("a")["headroom"], json!(wanted));
    assert_eq!(imported.class("a")["reservedENIs"], 1);
}

#[test]
fn a_map_is_read_as_its_module_reads_it() {
    let call = |source: &str| {
        let maps =
            "labels = {key = \"env\", value = \"test\"}\ntags = {key = \"a\", value = \"b\"}";
        import(
            "a.tf",
            &format!(
                "module \"a\" {{\nsource = \"spotinst/{source}/spotinst\"\nname = \"a\"\n{maps}\n}}\n"
            ),
        )
    };
    let aks = call("ocean-aks-np-k8s-vng");
    assert_eq!(
        aks.pool("a")["template"]["metadata"]["labels"],
        json!({"key": "env", "value": "test"})
    );
    aks.says("these are labels named key and value");
    let aws = call("ocean-aws-k8s-vng");
    assert_eq!(aws.class("a")["tags"], json!({"key": "a", "value": "b"}));
    aws.says("would refuse this map");
}
