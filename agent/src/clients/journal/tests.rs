use drover_protocol::{Notice, NoticeKind};
use jiff::Timestamp;

use super::*;
use crate::state::Stage;

/// As version 0.1 wrote it. Every later version must read it.
const FORMAT_1: &str = r#"{"format": 1, "state": {
  "instanceId": "i-0a", "bootId": "b1", "booted": "2030-06-01T07:00:00Z",
  "entries": [{"notice": {"kind": "asg-terminate", "instanceId": "i-0a", "issued": "2030-06-01T08:00:00Z"},
               "seen": "2030-06-01T08:00:01Z", "onImds": true, "closed": null}],
  "hooks": [{"kind": "asg-terminate", "hook": {"group": "g", "name": "h", "token": "t"},
             "seen": "2030-06-01T08:00:01Z", "done": false}],
  "response": {"started": "2030-06-01T08:00:01Z", "stage": "evicting"}}}"#;

fn open(folder: &Path, instance: &str) -> Journal {
    Journal::open(folder, &instance.parse().unwrap())
}

fn holding(text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("journal.json"), text).unwrap();
    folder
}

fn hear(journal: &Journal) {
    journal.update(|state| {
        state.hear(Notice::new(NoticeKind::Rebalance, state.instance_id.clone()), Timestamp::now())
    });
}

#[test]
fn a_journal_of_the_first_format_resumes_its_drain_on_its_own_instance_only() {
    let folder = holding(FORMAT_1);
    let stage = |instance| {
        open(folder.path(), instance)
            .read(|state| state.response.as_ref().map(|response| response.stage))
    };
    assert_eq!(stage("i-0a"), Some(Stage::Evicting));
    assert_eq!(stage("i-0b"), None);
}

#[test]
fn a_damaged_or_newer_journal_is_set_aside() {
    for text in [&FORMAT_1[..100], &FORMAT_1.replace(r#""format": 1"#, r#""format": 2"#)] {
        let folder = holding(text);
        assert_eq!(open(folder.path(), "i-0a").read(|state| state.notices().count()), 0);
        assert_eq!(
            std::fs::read_to_string(folder.path().join("journal.json.unreadable")).unwrap(),
            text
        );
    }
}

#[tokio::test]
async fn what_is_saved_is_there_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(folder.path(), "i-0a");
    hear(&journal);
    tokio::select! {
        () = journal.keep_saving() => panic!(),
        () = async { while !journal.saved().await {} } => {}
    }
    assert_eq!(open(folder.path(), "i-0a").read(State::clone), journal.read(State::clone));
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_cannot_be_written_loses_nothing_from_memory_and_is_not_called_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let journal = open(&file.path().join("under-a-file"), "i-0a");
    hear(&journal);
    tokio::select! {
        () = journal.keep_saving() => panic!(),
        saved = journal.saved() => assert!(!saved),
    }
    assert_eq!(journal.read(|state| state.notices().count()), 1);
}

#[test]
fn fuzz_journals() {
    let (config, now) = (crate::Config::default(), "2030-06-01T08:00:30Z".parse().unwrap());
    let kinds = ["asg-terminate", "spot-interruption", "scheduled-maintenance"];
    let samples = kinds.map(|kind| FORMAT_1.replace("asg-terminate", kind));
    let with_deadlines = samples.clone().map(|it| it.replace("issued", "deadline"));
    drover_fuzz::fuzz(3000, &[samples, with_deadlines].concat(), |bytes| {
        let Ok(mut state) = parse(bytes) else { return false };
        state.boot("b1", None, now);
        if let crate::Step::Run(_, intent) = state.step(&config, now) {
            intent.policy(&config, state.response.as_ref().unwrap().started);
        }
        state.hook_steps(&config, now);
        let again = serde_json::to_vec(&Stored { format: FORMAT, state: &state }).unwrap();
        assert_eq!(parse(&again).unwrap(), state);
        true
    });
}
