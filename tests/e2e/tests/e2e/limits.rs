//! Oversized and deeply nested input, given to the real binaries under a cap on memory and CPU time.

use std::path::Path;

use anyhow::Result;
use drover_sandbox::{drover_binary, isolated_command};

/// 1 GiB of data, and 20 s of CPU time for an unoptimised build.
const CAPPED: &str = r#"ulimit -d 1048576 && ulimit -t 20 && exec "$@""#;
const DEEP: usize = 200_000;

fn refusal(binary: &str, arguments: &[&str], file: &str, content: &str) -> Result<String> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(file), content)?;
    let mut command = isolated_command(Path::new("/bin/sh"), folder.path());
    command.args(["-c", CAPPED, "sh"]).arg(drover_binary(binary)?).args(arguments).arg(file);
    let output = command.output()?;
    let message = String::from_utf8(output.stderr)?;
    let start: String = message.chars().take(500).collect();
    assert_eq!(output.status.code(), Some(1), "{arguments:?} {file}: {start}");
    assert!(message.contains(file) && message.len() < 20_000, "{arguments:?} {file}: {start}");
    Ok(message)
}

fn nested(open: &str, close: &str) -> String {
    open.repeat(DEEP) + "1" + &close.repeat(DEEP)
}

#[test]
fn the_command_line_refuses_what_is_too_deep_or_too_large() -> Result<()> {
    let doubling = |line: fn(u32) -> String| (1..40).map(line).collect::<String>();
    let aliases = doubling(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let locals = doubling(|n| format!("a{n} = [local.a{0}, local.a{0}]\n", n - 1));
    let ocean = "resource \"spotinst_ocean_aws\" \"a\" {\nname = local.a39\n}";
    let files = [
        ("lists.yaml", nested("[", "]")),
        ("maps.json", nested("{\"a\":", "}")),
        ("dashes.yaml", "- ".repeat(DEEP)),
        ("aliases.yaml", format!("a0: &a0 text\n{aliases}")),
        ("large.yaml", "# padding\n".repeat(7 << 20)),
        ("lists.tf", format!("a = {}", nested("[", "]"))),
        ("signs.tf", format!("a = {}", nested("!", ""))),
        ("sums.tf", format!("a = {}", nested("1+", ""))),
        ("choices.tf", format!("a = {}", nested("a?b:", ""))),
        ("texts.tf", format!("a = {}", nested("\"${", "}\""))),
        ("blocks.tf", nested("a {\n", "}\n")),
        ("locals.tf", format!("locals {{\na0 = \"text\"\n{locals}}}\n{ocean}")),
    ];
    for (file, content) in files {
        refusal("drover", &["import", "-f"], file, &content)?;
    }
    refusal("drover", &["plan", "-f"], "lists.yaml", &nested("[", "]"))?;
    Ok(())
}

#[test]
fn the_agent_refuses_what_is_too_deep_or_too_large() -> Result<()> {
    for (file, content) in
        [("deep.json", nested("[", "]")), ("large.json", format!("{:?}", "a".repeat(8 << 20)))]
    {
        refusal("drover-agent", &["explain-event"], file, &content)?;
    }
    let files = [
        ("lists.toml", format!("a = {}", nested("[", "]"))),
        ("keys.toml", format!("{} = 1", nested("a.", ""))),
        ("large.toml", "# padding\n".repeat(1 << 20)),
    ];
    for (file, content) in files {
        refusal("drover-agent", &["check-config", "--config"], file, &content)?;
    }
    Ok(())
}
