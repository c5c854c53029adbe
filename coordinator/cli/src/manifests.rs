//! The files that `-f` names, on their way to the one reader that every command shares.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use drover_api::nodepool::NodePoolSpec;
use drover_explain::SnapshotFile;
use drover_import::{Input, Knowledge, Loaded, MAX_FILE_BYTES, Remark};

use crate::terminal::{counted, remark};

/// What is read from a folder. Of variable files, only those that Terraform would read unasked.
const ENDINGS: [&str; 7] =
    [".yaml", ".yml", ".json", ".tf", ".tofu", "terraform.tfvars", ".auto.tfvars"];
/// One mistake in a generated file can repeat thousands of times.
const MOST_FAULTS_SHOWN: usize = 100;
/// Several times that of a cluster of 5,000 nodes and 100,000 pods.
const MOST_SNAPSHOT_BYTES: usize = 512 << 20;

#[derive(Args)]
pub(crate) struct Files {
    /// A file, a folder, or - for standard input; repeat it for more
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    pub(crate) paths: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    recursive: bool,
}

impl Files {
    /// The objects to plan with. Warnings and the notes of any conversion go to stderr.
    pub(crate) fn load(&self) -> Result<Loaded> {
        load(&self.inputs()?)
    }

    /// Everything in the files, faults included. `admission` adds the API server's own checks.
    pub(crate) fn read(&self, admission: bool) -> Result<Loaded> {
        Ok(convert(&self.inputs()?, admission))
    }

    pub(crate) fn inputs(&self) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for path in &self.paths {
            if !path.is_dir() {
                inputs.push(input(path, false)?);
                continue;
            }
            let found = list(path, self.recursive)
                .with_context(|| format!("cannot list {}", path.display()))?;
            ensure!(
                !found.is_empty(),
                "{} has no .yaml, .yml, .json or .tf file; add -R to look in its folders",
                path.display()
            );
            for file in found {
                inputs.push(input(&file, true)?);
            }
        }
        let mut seen = BTreeSet::new();
        inputs.retain(|it| seen.insert(it.name.clone()));
        Ok(inputs)
    }
}

/// As [`Files::load`].
pub(crate) fn load(inputs: &[Input]) -> Result<Loaded> {
    let loaded = convert(inputs, false);
    ensure_none(&loaded.faults)?;
    loaded.notes.iter().for_each(remark);
    Ok(loaded)
}

/// As [`Files::read`].
pub(crate) fn convert(inputs: &[Input], admission: bool) -> Loaded {
    let loaded = drover_import::load(inputs, &Knowledge { pool_faults, families, admission });
    loaded.warnings.iter().for_each(remark);
    loaded
}

/// Prints each fault, and fails if there is one.
pub(crate) fn ensure_none(faults: &[Remark]) -> Result<()> {
    faults.iter().take(MOST_FAULTS_SHOWN).for_each(remark);
    ensure!(faults.is_empty(), "found {}", counted(faults.len(), "fault"));
    Ok(())
}

fn pool_faults(spec: &NodePoolSpec) -> Vec<(String, String)> {
    let faults = drover_planner::scheduling::pool_faults(spec);
    faults.into_iter().map(|it| (it.field, it.message)).collect()
}

fn families() -> BTreeSet<String> {
    drover_ec2::built_in_catalog().instance_types.iter().map(|it| it.family().to_owned()).collect()
}

/// In the order of their names. Hidden folders, such as .terraform, and links to folders are passed over.
fn list(folder: &Path, recursive: bool) -> std::io::Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') {
            continue;
        }
        if entry.file_type()?.is_dir() && recursive {
            files.extend(list(&entry.path(), true)?);
        } else if ENDINGS.iter().any(|it| name.ends_with(it)) && entry.path().is_file() {
            files.insert(entry.path());
        }
    }
    Ok(files)
}

fn input(path: &Path, in_folder: bool) -> Result<Input> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut limit = MAX_FILE_BYTES;
    let mut read = |from: &mut dyn Read| {
        Read::take(&mut *from, limit as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limit && SnapshotFile::starts(&bytes) {
            limit = MOST_SNAPSHOT_BYTES;
            from.take(limit as u64).read_to_end(&mut bytes)?;
        }
        std::io::Result::Ok(())
    };
    let result = if is_stdin {
        read(&mut std::io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    result.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= limit,
        "{name} is larger than {} MiB, which is the limit; split it",
        limit >> 20
    );
    // This also follows the byte order mark of UTF-16, which PowerShell's > writes.
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    if damaged {
        let line = 1 + text
            .chars()
            .take_while(|it| *it != char::REPLACEMENT_CHARACTER)
            .filter(|it| *it == '\n')
            .count();
        bail!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8");
    }
    Ok(Input { name, text: text.into_owned(), in_folder })
}
