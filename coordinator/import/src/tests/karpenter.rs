use serde_json::json;

use super::*;

#[test]
fn v1_changes_its_group_and_waits_for_no_agent() {
    let text = example!("karpenter/v1.yaml");
    let imported = import("a.yaml", text);
    let mut expected: Vec<Json> = serde_saphyr::from_multiple(text).unwrap();
    expected[0]["spec"]["template"]["spec"]["nodeClassRef"]["group"] = "drover.dev".into();
    expected[0]["spec"]["limits"]["cpu"] = "200".into();
    assert_eq!(
        (imported.pool("general"), imported.class("general")),
        (&expected[0]["spec"], &expected[1]["spec"])
    );
    assert_eq!(imported.notes, "");
}

#[test]
fn v1beta1_keeps_its_defaults_and_a_class_is_split_by_kubelet() {
    let imported = import("a.yaml", example!("karpenter/v1beta1.yaml"));
    let [dense, plain] = ["dense", "plain"].map(|it| &imported.pool(it)["template"]["spec"]);
    assert_eq!([&dense["expireAfter"], &plain["expireAfter"]], ["72h", "720h"]);
    assert_eq!(
        [&dense["nodeClassRef"]["name"], &plain["nodeClassRef"]["name"]],
        ["shared-dense", "shared"]
    );
    assert_eq!(
        imported.pool("dense")["disruption"],
        json!({"consolidationPolicy": "WhenEmptyOrUnderutilized"})
    );
    assert_eq!(imported.class("shared-dense")["kubelet"], json!({"maxPods": 200}));
    let shared = imported.class("shared");
    assert_eq!(
        (&shared["kubelet"], &shared["amiSelectorTerms"]),
        (&Json::Null, &json!([{"alias": "bottlerocket@latest"}]))
    );
    assert_eq!(shared["metadataOptions"]["httpPutResponseHopLimit"], 2);
}

#[test]
fn a_pool_without_its_class_imports_and_its_kubelet_is_not_lost() {
    let imported =
        import("a.yaml", example!("karpenter/v1beta1.yaml").split("---").next().unwrap());
    imported.says("add to EC2NodeClass shared: kubelet: {\"maxPods\":200}");
    imported.says("EC2NodeClass shared is not in these files");
}

#[test]
fn a_provisioner_gets_its_implied_requirements_and_its_provider_becomes_a_class() {
    let imported = import("a.yaml", example!("karpenter/v1alpha5.yaml"));
    let implied = [
        "capacity-type In spot",
        "os In linux",
        "arch In amd64",
        "instance-category In c,m,r",
        "instance-generation Gt 2",
    ];
    assert_eq!(imported.requirements("batch"), implied);
    let (pool, class) = (imported.pool("batch"), imported.class("batch"));
    assert_eq!(
        pool["disruption"],
        json!({"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1m30s"})
    );
    assert_eq!(
        (&pool["template"]["spec"]["expireAfter"], &pool["limits"]),
        (&json!("Never"), &json!({"cpu": "64"}))
    );
    assert_eq!(class["securityGroupSelectorTerms"], json!([{"id": "sg-0a1"}, {"id": "sg-0b2"}]));
    assert_eq!(
        (&class["kubelet"], &class["tags"]),
        (&json!({"maxPods": 30}), &json!({"cost-centre": "4711"}))
    );
    imported.says("a.yaml:29: spec.provider.tags.karpenter.sh/provisioner-name: not carried over");
}

#[test]
fn a_provisioner_that_never_scaled_down_still_does_not() {
    let imported = import(
        "a.yaml",
        &example!("karpenter/v1alpha5.yaml")
            .replace("ttlSecondsAfterEmpty: 90", "ttlSecondsUntilExpired: 86400"),
    );
    assert_eq!(imported.pool("batch")["disruption"]["consolidateAfter"], "Never");
    assert_eq!(imported.pool("batch")["template"]["spec"]["expireAfter"], "1d");
}

#[test]
fn what_a_class_could_not_keep_goes_even_when_it_holds_a_placeholder() {
    let text = example!("karpenter/v1alpha5.yaml")
        .replace("amiFamily: bottlerocket", "launchTemplate: mine")
        .replace("cost-centre", "kubernetes.io/cluster/${CLUSTER_NAME}");
    let imported = import("a.yaml", &text);
    let class = imported.class("batch");
    assert_eq!(
        (&class["launchTemplate"], &class["instanceProfile"], &class["tags"]),
        (&json!("mine"), &Json::Null, &json!({}))
    );
    imported.says(
        "spec.provider.instanceProfile: not carried over: it has no effect beside launchTemplate",
    );
}

#[test]
fn auto_mode_keeps_its_own_defaults() {
    let imported = import("a.yaml", example!("karpenter/auto-mode.yaml"));
    let node = &imported.pool("managed")["template"]["spec"];
    assert_eq!([&node["expireAfter"], &node["terminationGracePeriod"]], ["336h", "24h"]);
    assert_eq!(node["requirements"][0]["key"], "karpenter.k8s.aws/instance-family");
    assert_eq!(imported.class("managed")["blockDeviceMappings"][1]["ebs"]["volumeSize"], "160Gi");
    imported.says("spec.snatPolicy: not carried over");
}

#[test]
fn a_misspelt_field_of_any_version_stops_the_import_with_a_suggestion() {
    for (text, right, wrong) in [
        (example!("karpenter/v1.yaml"), "requirements", "requirments"),
        (example!("karpenter/v1.yaml"), "NodePool", "Nodepool"),
        (example!("karpenter/v1beta1.yaml"), "expireAfter", "expiresAfter"),
        (example!("karpenter/v1alpha5.yaml"), "ttlSecondsAfterEmpty", "ttlSecondsAfterEmtpy"),
        (example!("karpenter/v1alpha5.yaml"), "subnetSelector", "subnetSelectors"),
        (example!("kops/cluster.yaml"), "maxSize", "maxsize"),
        (example!("kops/cluster.yaml"), "sysctlParameters", "sysctlParamters"),
    ] {
        has(&faults("a.yaml", &text.replace(right, wrong)), &format!("did you mean {right}?"));
    }
}

#[test]
fn what_a_cluster_added_to_an_object_is_left_behind() {
    let added = "  name: general\n  uid: a\n  finalizers: [karpenter.k8s.aws/termination]\n  annotations: {karpenter.sh/nodepool-hash: '1'}\nstatus: {nodes: 3}\nspec:";
    let text = example!("karpenter/v1.yaml");
    assert_eq!(
        import("a.yaml", &text.replace("  name: general\nspec:", added)).yaml,
        import("a.yaml", text).yaml
    );
}

#[test]
fn a_kubelet_setting_is_a_number_a_quantity_or_an_expression() {
    let kubelet =
        r#"  kubelet: {maxPods: "110", kubeReserved: {cpu: 0.5, memory: "max_pods * 11"}}"#;
    let class = "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\nmetadata: {name: a}\nspec:\n  role: r\n  amiSelectorTerms: [{alias: al2023@latest}]\n  subnetSelectorTerms: [{id: subnet-1}]\n";
    let wanted = json!({"maxPods": 110, "kubeReserved": {"cpu": "0.5", "memory": "max_pods * 11"}});
    assert_eq!(import("a.yaml", &format!("{class}{kubelet}")).class("a")["kubelet"], wanted);
}

#[test]
fn what_would_stop_or_prune_the_new_pool_is_remarked_on() {
    let tracked = "  name: general\n  labels: {app.kubernetes.io/instance: old, team: a}\n  annotations: {argocd.argoproj.io/tracking-id: old}\nspec:\n  template";
    let text = example!("karpenter/v1.yaml").replace("  name: general\nspec:\n  template", tracked);
    let imported = import("a.yaml", &text.replace("cpu: 200", "cpu: \"0\""));
    let pool = imported.objects.iter().find(|it| it["kind"] == "NodePool").unwrap();
    assert_eq!(pool["metadata"], json!({"name": "general", "labels": {"team": "a"}}));
    imported.says("tracking-id: not carried over");
    imported.says("limits.cpu: warning: the pool will launch nothing");
}
