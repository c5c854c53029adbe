use serde_json::{Value, json};

use super::*;

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_900_000_000 + second).unwrap()
}

fn pod(metadata: Value, mut spec: Value) -> Pod {
    spec["containers"] = json!([]);
    let status = json!({"phase": "Running", "startTime": at(0)});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

fn steps(pods: &[Pod], policy: &Policy, second: i64) -> Vec<Step> {
    plan(pods, policy, at(second)).into_iter().map(|task| task.step).collect()
}

fn by(second: i64) -> Policy {
    Policy { deadline: Some(at(second)), ..Policy::default() }
}

const EVICT: Step = Step::Evict { grace: None, or_delete: false };
const FORCE: Step = Step::Evict { grace: None, or_delete: true };

#[test]
fn pods_that_would_come_back_or_are_done_are_left_alone() {
    let owner = |kind: &str, controller: bool| json!({"apiVersion": "v1", "kind": kind, "name": "d", "uid": "1", "controller": controller});
    let mut finished = pod(json!({}), json!({}));
    finished.status.as_mut().unwrap().phase = Some("Succeeded".into());
    let tolerant = |created| {
        pod(
            json!({"creationTimestamp": at(created)}),
            json!({"tolerations": [{"operator": "Exists"}]}),
        )
    };
    let pods = [
        pod(json!({"ownerReferences": [owner("DaemonSet", true)]}), json!({})),
        pod(json!({"annotations": {"kubernetes.io/config.mirror": "x"}}), json!({})),
        pod(json!({"ownerReferences": [owner("Node", false)]}), json!({})),
        pod(json!({"deletionTimestamp": at(0)}), json!({})),
        finished,
        tolerant(95),
    ];
    let policy = Policy { started: Some(at(90)), ..Policy::default() };
    assert_eq!(steps(&pods, &policy, 100), []);
    let merely_owned = pod(json!({"ownerReferences": [owner("DaemonSet", false)]}), json!({}));
    assert_eq!(steps(&[tolerant(10), merely_owned], &policy, 100), [EVICT, EVICT]);
}

#[test]
fn do_not_disrupt_holds_for_ever_or_until_the_last_moment() {
    let pods = [pod(json!({"annotations": {DO_NOT_DISRUPT: "true"}}), json!({}))];
    assert_eq!(steps(&pods, &Policy::default(), 1_000_000), [Step::Wait(BlockedBy::DoNotDisrupt)]);
    assert_eq!(steps(&pods, &by(120), 84), [Step::Wait(BlockedBy::DoNotDisrupt)]);
    assert_eq!(steps(&pods, &by(120), 85), [FORCE]);
    assert_eq!(steps(&pods, &Policy { respect_do_not_disrupt: false, ..by(120) }, 0), [EVICT]);
}

#[test]
fn every_tools_mark_holds_a_pod_as_an_annotation_or_a_label() {
    for (key, value) in [
        (DO_NOT_DISRUPT, "true"),
        ("drover.dev/do-not-disrupt", "true"),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"),
        ("spotinst.io/restrict-scale-down", "true"),
    ] {
        let pods =
            ["annotations", "labels"].map(|place| pod(json!({place: {key: value}}), json!({})));
        assert_eq!(
            steps(&pods, &Policy::default(), 0),
            vec![Step::Wait(BlockedBy::DoNotDisrupt); 2],
            "{key}"
        );
    }
}

#[test]
fn do_not_disrupt_for_a_duration_runs_out() {
    let pods = [pod(json!({"annotations": {DO_NOT_DISRUPT: "1h30m"}}), json!({}))];
    assert_eq!(steps(&pods, &Policy::default(), 5399), [Step::Wait(BlockedBy::DoNotDisrupt)]);
    assert_eq!(steps(&pods, &Policy::default(), 5400), [EVICT]);
}

#[test]
fn a_long_grace_period_is_cut_to_the_time_left_without_overriding_the_budget_early() {
    let pods = [pod(json!({}), json!({"terminationGracePeriodSeconds": 3600}))];
    let policy = Policy { max_reserve: Some(SignedDuration::from_secs(60)), ..by(120) };
    let cut = |grace, or_delete| [Step::Evict { grace: Some(grace), or_delete }];
    assert_eq!(steps(&pods, &policy, 0), cut(115, false));
    assert_eq!(steps(&pods, &policy, 55), cut(60, true));
    assert_eq!(steps(&pods, &policy, 500), cut(5, true));
}

#[test]
fn a_pod_already_terminating_past_the_deadline_is_hurried_once() {
    let terminating = |grace| {
        [pod(
            json!({"deletionTimestamp": at(grace), "deletionGracePeriodSeconds": grace}),
            json!({"terminationGracePeriodSeconds": 600}),
        )]
    };
    assert_eq!(steps(&terminating(600), &by(220), 100), [Step::ShortenGrace { grace: 215 }]);
    assert_eq!(steps(&terminating(215), &by(220), 101), [Step::Wait(BlockedBy::Terminating)]);
}

#[test]
fn critical_pods_wait_for_the_others_while_there_is_time() {
    let critical = pod(json!({}), json!({"priority": CRITICAL_PRIORITY}));
    let pods = [critical, pod(json!({}), json!({"priority": 5}))];
    assert_eq!(steps(&pods, &by(120), 0), [EVICT, Step::Wait(BlockedBy::OthersFirst)]);
    assert_eq!(steps(&pods, &by(120), 70), [EVICT, EVICT]);
    assert_eq!(steps(&pods[..1], &by(120), 0), [EVICT]);
}

#[test]
fn a_critical_pod_does_not_wait_for_one_that_may_never_go() {
    let protected = pod(json!({"annotations": {DO_NOT_DISRUPT: "true"}}), json!({}));
    let pods = [protected, pod(json!({}), json!({"priority": CRITICAL_PRIORITY}))];
    assert_eq!(steps(&pods, &Policy::default(), 0), [Step::Wait(BlockedBy::DoNotDisrupt), EVICT]);
    assert_eq!(steps(&pods, &by(600), 0)[1], Step::Wait(BlockedBy::OthersFirst));
}
