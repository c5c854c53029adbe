//! What version 0.1 stored, taken from the sandbox. Later versions add files, and change none.

use std::sync::Arc;

use drover_api::{EC2NodeClass, NodeClaim, NodePool, NodeRollout};
use drover_explain::SnapshotFile;
use drover_planner::output::Action;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn rewritten<T: Serialize + DeserializeOwned>(stored: &Value) -> serde_json::Result<Value> {
    Ok(json!(T::deserialize(stored)?))
}

/// The path of the first value that is missing or changed. A later version may add fields.
fn first_loss(stored: &Value, written: &Value) -> Option<String> {
    let below = |key: String, loss: Option<String>| Some(format!("/{key}{}", loss?));
    match stored {
        Value::Object(fields) => {
            fields.iter().find_map(|(key, it)| below(key.clone(), first_loss(it, &written[key])))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, it)| below(index.to_string(), first_loss(it, &written[index]))),
        // A quantity or a count may be written as a number or as text.
        _ => (stored != written && written.as_str() != Some(&stored.to_string()))
            .then(|| format!(": {stored} became {written}")),
    }
}

/// They are from the middle of a roll, a spot interruption and a launch.
#[test]
fn stored_resources_are_read_and_written_whole() -> serde_json::Result<()> {
    for line in include_str!("frozen/resources.jsonl").lines() {
        let stored: Value = serde_json::from_str(line)?;
        let written = match stored["kind"].as_str() {
            Some("NodePool") => rewritten::<NodePool>(&stored),
            Some("EC2NodeClass") => rewritten::<EC2NodeClass>(&stored),
            Some("NodeClaim") => rewritten::<NodeClaim>(&stored),
            _ => rewritten::<NodeRollout>(&stored),
        };
        assert_eq!(first_loss(&stored, &written?), None, "{}", stored["kind"]);
    }
    Ok(())
}

#[test]
fn an_upgrade_only_adds_to_what_a_settled_cluster_has_stored() {
    let SnapshotFile { mut snapshot, taken_at, .. } =
        SnapshotFile::read(include_str!("frozen/snapshot.json")).unwrap();
    let before = json!(snapshot);
    let migration = drover_planner::plan(&snapshot, taken_at);
    assert_eq!(migration.claims, []);
    let mut disowned = 0;
    for action in migration.actions {
        let claim = |name: &str| snapshot.claims.iter().position(|it| it.name() == name).unwrap();
        match action {
            Action::RemoveOwner { .. } => disowned += 1,
            Action::SetClaimStatus { claim: name, progress } => {
                let index = claim(&name);
                progress.apply(Arc::make_mut(&mut snapshot.claims[index]).status.as_mut().unwrap());
            }
            Action::SetPoolStatus { status, .. } => {
                Arc::make_mut(&mut snapshot.pools[0]).status = Some(*status)
            }
            other => panic!("an upgrade must not {other:?}"),
        }
    }
    assert_eq!((first_loss(&before, &json!(snapshot)), disowned), (None, snapshot.claims.len()));
    snapshot.claims.iter_mut().for_each(|it| Arc::make_mut(it).metadata.owner_references = None);
    let plan = drover_planner::plan(&snapshot, taken_at);
    assert_eq!((plan.actions, plan.claims), (Vec::new(), Vec::new()));

    // The hashes in it still mean something: a real change is seen.
    let pool = Arc::make_mut(&mut snapshot.pools[0]);
    pool.spec.template.metadata.labels.insert("team".into(), "other".into());
    assert!(
        format!("{:?}", drover_planner::plan(&snapshot, taken_at).actions)
            .contains("CreateRollout")
    );
}
