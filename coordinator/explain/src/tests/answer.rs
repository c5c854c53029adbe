use drover_planner::plan;

use super::*;
use crate::Answer;

impl World {
    fn explain_pod(&self, name: &str) -> Answer {
        Answer::for_pod("shop", name, &self.0, &plan(&self.0, now()).provisioning, now()).unwrap()
    }

    fn explain_node(&self, name: &str) -> Option<Answer> {
        Answer::for_node(name, &self.0, &plan(&self.0, now()).provisioning, [], now())
    }
}

fn section(answer: &Answer, heading: &str) -> String {
    answer.sections.iter().find(|it| it.heading == heading).unwrap().lines.join("\n")
}

#[test]
fn a_pod_that_fits_nowhere_is_told_what_rules_out_each_pool() {
    let taint = json!({"spec": {"template": {"spec": {"taints": [{"key": "batch", "effect": "NoSchedule"}]}}}});
    let mut world =
        World::with([pool("batch", taint), pool("default", json!({}))], class(json!({})));
    world.pod("p", None, "1", json!({"spec": {"nodeSelector": {"team": "red"}}}));
    let answer = world.explain_pod("p");
    let pools = section(&answer, "Pool by pool");
    let lines: Vec<_> = pools.lines().collect();
    assert_eq!((answer.reason.as_str(), lines.len()), ("NoPoolFits", 2));
    assert!(lines[0].starts_with("batch: the pod does not tolerate the taint batch"), "{pools}");
    assert!(
        lines[1].starts_with("default: the pod needs team") && lines[1].contains("red"),
        "{pools}"
    );
}

#[test]
fn a_pending_pod_is_followed_from_the_plan_to_its_node() {
    let mut world = World::new();
    world.pod("p", None, "1", json!({}));
    assert_eq!(world.explain_pod("p").reason, "LaunchPlanned");
    world.claim(
        "a",
        json!({"status": {"phase": "Booting", "nodeName": null, "conditions": [met("Launched")]}}),
    );
    assert_eq!(world.explain_pod("p").summary, "Node claim-a is on its way for it.");
    world.0.claims.clear();
    assert_eq!(world.running("a").explain_pod("p").reason, "HasRoom");
}

#[test]
fn a_pod_that_causes_no_launch_is_told_why() {
    let mut world = World::new();
    world.pod("gated", None, "1", json!({"spec": {"schedulingGates": [{"name": "quota"}]}}));
    world.pod("new", None, "1", json!({"status": {"conditions": []}}));
    world.pod(
        "daemon",
        None,
        "1",
        json!({"metadata": {"ownerReferences": owned_by("DaemonSet", "logs")}}),
    );
    world.pod("bound", Some("a"), "1", json!({}));
    let reasons = ["gated", "new", "daemon", "bound"].map(|it| world.explain_pod(it).reason);
    assert_eq!(reasons, ["Gated", "NotTried", "DaemonSet", "Bound"]);
}

#[test]
fn a_node_says_why_it_exists_why_its_type_and_what_keeps_it() {
    let mut world = World::new();
    world.node("a", json!({})).claim(
        "a",
        json!({"spec": {"plannedPods": {"shop/web/1": 2, "shop/web/2": 1, "headroom/3": 1}}}),
    );
    world.pod(
        "p",
        Some("a"),
        "1",
        json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}),
    );
    drover_ec2::edit(&mut world.0.classes[0]).unwrap().status.as_mut().unwrap().amis[0].id =
        "ami-2".to_owned();
    let answer = world.explain_node("a").unwrap();
    assert!(section(&answer, "Why it exists").starts_with(
        "launched for 1 unit of the pool's headroom\nlaunched for 3 pods of shop/web"
    ));
    assert!(section(&answer, "Why this type").contains("EC2 launched choice 2"));
    let keeps = section(&answer, "What keeps it");
    assert!(
        keeps.contains("ami-2), and is not rolled: pod shop/p is marked do-not-disrupt"),
        "{keeps}"
    );
    assert!(keeps.contains("not consolidated: pod shop/p is marked do-not-disrupt"), "{keeps}");
    assert_eq!(
        ["claim-a", "i-a"].map(|it| world.explain_node(it).unwrap()),
        [answer.clone(), answer]
    );
}

#[test]
fn a_foreign_node_and_a_missing_one_are_told_apart() {
    let mut world = World::new();
    assert_eq!(world.node("a", json!({})).explain_node("a").unwrap().reason, "NotManaged");
    assert_eq!(world.explain_node("b"), None);
}
