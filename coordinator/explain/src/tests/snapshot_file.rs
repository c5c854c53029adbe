use drover_planner::forecast::forecast;
use drover_planner::plan;
use drover_planner::snapshot::BUILD_LABEL;

use super::*;
use crate::SnapshotFile;

fn secretive(word: &str) -> EC2NodeClass {
    let secret = format!("hunter2 {word}");
    let package = json!({"url": secret, "sha256": "0"});
    class(json!({
        "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": secret}},
        "spec": {
            "userData": secret,
            "context": secret,
            "node": {
                "files": [{"path": "/etc/key", "content": secret}],
                "hooks": [{"name": "hook", "manifest": secret}],
                "containerd": {"registryMirrors": {"*": [secret]}, "configOverride": secret},
            },
            "agent": {"packages": {"amd64": package, "arm64": package}, "settings": {"webhook": {"url": secret}}},
        },
    }))
}

/// Node "old" was built from the last good class, and node "new" from the class as it is now.
fn mid_roll() -> World {
    let (old, new) = (secretive("old"), secretive("new"));
    let revision =
        origin(&pool("default", json!({})), &drover_ec2::resolve(old.clone())).class_revision;
    let good =
        json!({"revision": revision, "name": "default", "spec": old.spec, "status": old.status});
    let mut world = World::with(
        [pool("default", json!({"status": {"lastGood": good, "previousGood": good}}))],
        old,
    );
    world.running("old").0.classes = vec![drover_ec2::resolve(new)];
    let environment = json!({"spec": {"initContainers": [{"name": "init", "command": ["hunter2"], "env": [{"name": "KEY", "value": "hunter2"}]}]}});
    world.running("new").pod("big", None, "7", environment);
    world
}

fn saved(world: &World) -> String {
    serde_json::to_string(&SnapshotFile::new(&world.0, now())).unwrap()
}

#[test]
fn no_secret_is_saved_from_a_class_any_copy_of_it_or_a_pod() {
    let mut world = mid_roll();
    let invalid = |kind| json!({"type": kind, "status": "False", "reason": "Invalid", "message": "bad TOML at hunter2", "lastTransitionTime": NOW});
    let conditions =
        json!({"status": {"conditions": [invalid("ValidationSucceeded"), invalid("Ready")]}});
    world.0.classes.push(drover_ec2::resolve(class(conditions)));
    world.0.pools.push(Arc::new(pool(
        "other",
        json!({"status": {"conditions": [invalid("NodeClassReady")]}}),
    )));
    assert!(serde_json::to_string(&world.0).unwrap().contains("hunter2"));
    assert!(!saved(&world).contains("hunter2"));
}

#[test]
fn a_replay_launches_the_same_and_finds_the_same_nodes_outdated() {
    let mut world = mid_roll();
    // The formula would fit the pending pod on this type, which has turned out to be smaller.
    let size = json!({"cpu": 6000, "memory": 30_u64 << 30, "pods": 58});
    let small = json!({"m5.2xlarge": {"capacity": size, "allocatable": size}});
    let builds =
        ["old", "new"].map(|it| (drover_ec2::resolve(secretive(it)).build.clone(), small.clone()));
    world.0.observed_sizes =
        serde_json::from_value(Value::Object(builds.into_iter().collect())).unwrap();
    let file = SnapshotFile::read(&saved(&world)).unwrap();
    let decided = |snapshot: &Snapshot, at| {
        let outdated = forecast(snapshot, at).into_iter().filter(|it| it.drift.is_some());
        let mut provisioning = plan(snapshot, at).provisioning;
        for launch in &mut provisioning.launches {
            assert_ne!(launch.offerings[0].instance_type, "m5.2xlarge");
            launch.labels.remove(BUILD_LABEL);
        }
        (outdated.map(|it| it.claim).collect::<Vec<_>>(), provisioning)
    };
    let original = decided(&world.0, now());
    assert_eq!((&original.0[..], original.1.launches.len()), (&["claim-old".to_owned()][..], 1));
    assert_eq!(decided(&file.snapshot, file.taken_at), original);
    let revision = |it: &Snapshot| it.pools[0].status.clone().unwrap().last_good.unwrap().revision;
    assert_eq!(
        revision(&file.snapshot),
        file.snapshot.claims[0].spec.built_from.clone().unwrap().class_revision
    );
}

#[test]
fn a_later_version_and_a_cut_file_are_refused_as_that() {
    let text = saved(&World::new());
    let pretty =
        serde_json::to_string_pretty(&serde_json::from_str::<Value>(&text).unwrap()).unwrap();
    assert!(
        SnapshotFile::starts(pretty.replace('\n', "\r\n").as_bytes())
            && !SnapshotFile::starts(b"{\"kind\": \"Pod\"}")
    );
    let error = |text: &str| SnapshotFile::read(text).unwrap_err().to_string();
    assert!(error(r#"{"droverSnapshot": 2, "snapshot": 7}"#).contains("upgrade"));
    assert!(error(&text[..text.len() / 2]).contains("damaged"));
}

#[test]
fn a_file_of_version_1_stays_readable() {
    let file = SnapshotFile::read(include_str!("snapshot-v1.json")).unwrap();
    let provisioning = plan(&file.snapshot, file.taken_at).provisioning;
    let stuck: Vec<_> =
        provisioning.unschedulable.iter().map(|it| it.pods.workload.as_str()).collect();
    assert_eq!(
        (file.snapshot.claims.len(), provisioning.launches.len(), stuck),
        (3, 0, vec!["default/huge"])
    );
}
