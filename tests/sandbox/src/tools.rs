//! Finds the programs that the sandbox runs: third-party ones where `install.py` put them or on
//! `PATH`, and drover's own beside the running executable.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// drover's cache folder, by the same rule as `install.py` and the Makefile.
pub fn cache_folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    variable("DROVER_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("drover")))
        .or_else(|| Some(env::home_dir()?.join(".cache/drover")))
        .context("there is no home folder to keep tools in; set DROVER_CACHE_DIR")
}

/// Finds `program` in the set of tools that `install.py` calls `set`.
pub fn third_party(set: &str, program: &str) -> Result<PathBuf> {
    let folder = cache_folder()?.join("tools").join(set);
    let installed = folder.join("installed").exists().then(|| folder.join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    installed
        .into_iter()
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
        .with_context(|| {
            format!(
                "{program} is neither in {} nor on PATH; run `python3 tests/sandbox/install.py {set}`",
                folder.display()
            )
        })
}

/// Finds one of drover's binaries. Cargo puts tests one folder below them.
pub fn drover_binary(name: &str) -> Result<PathBuf> {
    let own = env::current_exe().context("cannot find the running executable")?;
    own.ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
        .with_context(|| format!("{name} is not beside {}; run `make build`", own.display()))
}

/// Takes a private copy of one of drover's binaries, so that a rebuild cannot change it between a
/// kill and the restart.
pub(crate) fn pin_binary(name: &str, folder: &Path) -> Result<PathBuf> {
    let (source, pinned) = (drover_binary(name)?, folder.join(name));
    if !pinned.exists() {
        fs::create_dir_all(folder)?;
        fs::hard_link(&source, &pinned)
            .or_else(|_| fs::copy(&source, &pinned).map(drop))
            .with_context(|| format!("cannot copy {}", source.display()))?;
    }
    Ok(pinned)
}
