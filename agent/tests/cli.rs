//! The commands that need no instance, run as a user runs them.

use std::{
    fs,
    path::Path,
    process::{Command, Output},
};

use anyhow::Result;
use serde_json::{Value, json};

fn agent(arguments: &[&str], file: &Path) -> Result<Output> {
    Ok(Command::new(env!("CARGO_BIN_EXE_drover-agent"))
        .env_clear()
        .args(arguments)
        .arg(file)
        .output()?)
}

fn explain(file: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&agent(&["explain-event", "-o", "json"], file)?.stdout)?)
}

#[test]
fn explain_event_prints_kind_instance_and_deadline() -> Result<()> {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/spot-warning.json");
    let notice = json!({"kind": "spot-interruption", "instanceId": "i-0123456789abcdef0", "deadline": "2030-06-01T08:02:00Z"});
    assert_eq!(explain(&example)?, json!([notice]));
    Ok(())
}

#[test]
#[ignore = "needs DROVER_REFERENCE_DIR: make test-reference"]
fn explain_event_agrees_with_the_reference_cases() -> Result<()> {
    let reference = std::env::var("DROVER_REFERENCE_DIR")?;
    let folder =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(reference).join("cases/events");
    let cases: serde_json::Map<_, _> =
        serde_json::from_slice(&fs::read(folder.join("expected.json"))?)?;
    for (name, expected) in cases {
        assert_eq!(explain(&folder.join(&name))?, expected, "{name}");
    }
    Ok(())
}

#[test]
fn a_bad_file_fails_with_its_name_and_line() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, "\n[drian]\n")?;
    for arguments in [&["explain-event"][..], &["check-config", "--config"]] {
        let output = agent(arguments, file.path())?;
        let message = String::from_utf8(output.stderr)?;
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
        assert!(
            message.contains("line 2") && message.contains(&*file.path().to_string_lossy()),
            "{message}"
        );
    }
    Ok(())
}
