use std::sync::Arc;

use drover_api::nodeclaim::Origin;
use serde_json::json;

use super::pool_of;
use super::sim::Sim;
use crate::forecast::forecast;
use crate::revisions::{Drift, origin};

fn drift_after(change: impl FnOnce(&mut Sim)) -> Option<Drift> {
    let mut sim = pool_of(1, json!({}));
    Arc::make_mut(&mut sim.snapshot.claims[0]).status.as_mut().unwrap().subnet_id =
        Some("subnet-a".into());
    change(&mut sim);
    forecast(&sim.snapshot, sim.now).remove(0).drift
}

fn requiring(sim: &mut Sim, family: &str) {
    let requirement =
        json!({"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": [family]});
    sim.edit_pool(json!({"template": {"spec": {"requirements": [requirement]}}}));
}

#[test]
fn each_change_that_matters_to_a_node_is_drift() {
    assert_eq!(
        drift_after(|sim| sim.release("ami-2")),
        Some(Drift::Class("it runs image ami-1, and its class now has ami-2".into()))
    );
    assert_eq!(
        drift_after(|sim| sim.class().spec.user_data = Some("true".into())),
        Some(Drift::Class("the settings of its class have changed".into()))
    );
    assert_eq!(
        drift_after(|sim| sim
            .class()
            .status
            .as_mut()
            .unwrap()
            .security_groups
            .push(Default::default())),
        Some(Drift::Class("its class now selects other security groups".into()))
    );
    assert_eq!(
        drift_after(|sim| sim.class().status.as_mut().unwrap().subnets[0].id = "other".into()),
        Some(Drift::Location("subnet-a".into()))
    );
    assert_eq!(
        drift_after(|sim| sim.edit_pool(json!({"template": {"metadata": {"labels": {"a": "b"}}}}))),
        Some(Drift::Template)
    );
    assert_eq!(
        drift_after(|sim| requiring(sim, "c5")),
        Some(Drift::Requirement("karpenter.k8s.aws/instance-family".into()))
    );
}

#[test]
fn policy_wider_selectors_and_digests_of_another_version_are_not() {
    let policy = json!({"weight": 5, "limits": {"cpu": 1}, "disruption": {"budgets": []}, "template": {"spec": {"expireAfter": "9d"}}});
    assert_eq!(drift_after(|sim| sim.edit_pool(policy)), None);
    assert_eq!(drift_after(|sim| requiring(sim, "m5")), None);
    assert_eq!(
        drift_after(|sim| sim.class().spec.subnet_selector_terms.push(Default::default())),
        None
    );
    let other_version = |sim: &mut Sim| {
        let digest = || "2-0".to_owned();
        let origin = Origin {
            template: digest(),
            requirements: digest(),
            settings: digest(),
            class_revision: digest(),
            ..Origin::default()
        };
        Arc::make_mut(&mut sim.snapshot.claims[0]).spec.built_from = Some(origin);
    };
    assert_eq!(drift_after(other_version), None);
}

/// If this fails, upgrading drover would replace every node. Change the digests' version instead.
#[test]
fn digests_never_change() {
    let mut sim = Sim::new(
        &[],
        json!({"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}}}),
    );
    let settings = json!({
        "amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": [], "role": "node", "userData": "true",
        "kubelet": {"maxPods": 20}, "metadataOptions": {}, "node": {"sysctls": {"vm.swappiness": "1"}},
        "blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "50Gi"}}],
    });
    sim.class().spec = serde_json::from_value(settings).unwrap();
    let found = origin(&sim.snapshot.pools[0], &sim.snapshot.classes[0]);
    assert_eq!(
        [found.template, found.requirements, found.settings, found.class_revision],
        ["1-a64e5210ff08a287", "1-e733b19390f0870a", "1-ec8318af8e57c744", "1-94769ab2ae618eb5"]
    );
}

/// Such a node was given every group that has the cluster's tag.
#[test]
fn a_node_that_has_more_than_the_default_security_group_is_not_rolled() {
    let with_groups = |sim: &mut Sim, ids: &[&str]| {
        let groups: Vec<_> = ids.iter().map(|id| json!({"id": id})).collect();
        sim.class().status.as_mut().unwrap().security_groups =
            serde_json::from_value(json!(groups)).unwrap();
    };
    let narrowed_to = |ids: &[&str]| {
        drift_after(|sim| {
            with_groups(sim, &["sg-cluster", "sg-elb"]);
            let built_from = origin(&sim.snapshot.pools[0], &sim.snapshot.classes[0]);
            Arc::make_mut(&mut sim.snapshot.claims[0]).spec.built_from = Some(built_from);
            with_groups(sim, ids);
        })
    };
    assert_eq!(narrowed_to(&["sg-cluster"]), None);
    assert_eq!(
        narrowed_to(&["sg-other"]),
        Some(Drift::Class("its class now selects other security groups".into()))
    );
}
