//! Reads the layers from docs/architecture.md, so that the page and the code cannot part.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::Regex;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The modules in a crate's table, from the top down.
fn layers_of(folder: &str) -> Result<Vec<String>> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md"))?;
    let (_, table) = page.split_once(&format!("| `{folder}/src` |")).context("it has no table")?;
    let rows = table.lines().skip(2).take_while(|row| row.starts_with('|'));
    let cells = rows.filter_map(|row| row.split('|').nth(1));
    Ok(cells.flat_map(|it| it.split('`').skip(1).step_by(2)).map(str::to_owned).collect())
}

/// Each file's path from `src`, and its code without tests and comments.
fn sources(src: &Path, under: &Path) -> Result<Vec<(PathBuf, String)>> {
    let (mut found, comment) = (Vec::new(), Regex::new(r"(?m)^\s*//.*")?);
    for entry in fs::read_dir(src.join(under))? {
        let path = under.join(entry?.file_name());
        if path.file_stem().is_some_and(|it| it == "tests") {
            continue;
        } else if src.join(&path).is_dir() {
            found.extend(sources(src, &path)?);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(src.join(&path))?;
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
            found.push((path, comment.replace_all(code, "").into_owned()));
        }
    }
    Ok(found)
}

/// What code that is `depth` modules down names at the root of its crate.
fn imports(code: &str, depth: usize) -> Result<BTreeSet<String>> {
    let root = Regex::new(&format!(r"(?:^|[^:\w])(?:crate::|(?:super::){{{depth}}})"))?;
    let mut names = BTreeSet::new();
    for start in root.find_iter(code) {
        let rest = &code[start.end()..];
        let (mut paths, mut braces) = (vec![rest.trim_start_matches('{')], 0);
        for (at, char) in rest.char_indices() {
            braces += i32::from(char == '{') - i32::from(char == '}');
            match (braces, char) {
                (0, _) => break,
                (1, ',') => paths.push(&rest[at + 1..]),
                _ => {}
            }
        }
        let is_name = |it: &char| it.is_alphanumeric() || "_*".contains(*it);
        names.extend(paths.iter().map(|it| it.trim_start().chars().take_while(is_name).collect()));
    }
    names.remove("");
    Ok(names)
}

#[test]
fn imports_are_found_in_every_spelling() -> Result<()> {
    let code = "use crate::{a::{x, y}, b,\n};\nuse super::sibling;\nuse super::super::c;\npub(crate) fn f() { crate::d::g() }";
    assert_eq!(imports(code, 2)?, ["a", "b", "c", "d"].map(str::to_owned).into());
    Ok(())
}

#[test]
fn a_module_imports_only_those_below_it() -> Result<()> {
    let mut faults = Vec::new();
    for folder in ["coordinator/planner", "coordinator/server", "agent"] {
        let layers = layers_of(folder).context(folder)?;
        for (path, code) in sources(&Path::new(ROOT).join(folder).join("src"), Path::new(""))? {
            let path = path.with_extension("").display().to_string();
            let modules: Vec<_> = path.split('/').filter(|it| *it != "mod").collect();
            if matches!(modules[..], ["lib" | "main"]) {
                continue;
            }
            let own = layers.iter().position(|it| it == modules[0]);
            let below = &layers[own.with_context(|| format!("{folder}: {path} has no layer"))?..];
            let upward =
                imports(&code, modules.len())?.into_iter().filter(|it| !below.contains(it));
            faults.extend(upward.map(|it| format!("{folder}/src/{path}.rs imports {it}")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

#[test]
fn the_planner_names_nothing_that_only_ec2_has() -> Result<()> {
    // Messages may, as they tell an operator where to look.
    let text = Regex::new(r#""(?:[^"\\]|\\.)*""#)?;
    let of_ec2 = Regex::new(
        r"(?:\b|_)(?:ami|subnet|eni|fleet|ec2)s?(?:\b|_)|(?:Ami|Subnet|Eni|Fleet|Ec2|EC2)s?(?:\b|[A-Z])",
    )?;
    for (path, code) in sources(&Path::new(ROOT).join("coordinator/planner/src"), Path::new(""))? {
        assert_eq!(of_ec2.find(&text.replace_all(&code, "")), None, "{}", path.display());
    }
    Ok(())
}

#[test]
fn the_files_that_the_page_names_exist() -> Result<()> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md"))?;
    let file = Regex::new(r"`(\w+)/([\w/]+\.rs)`")?;
    assert!(file.is_match(&page));
    for (whole, [name, path]) in file.captures_iter(&page).map(|it| it.extract()) {
        let is_in =
            |folder| Path::new(ROOT).join(folder).join(name).join("src").join(path).exists();
        assert!(["", "coordinator", "common"].into_iter().any(is_in), "{whole}");
    }
    Ok(())
}
