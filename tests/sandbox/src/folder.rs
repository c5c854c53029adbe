//! The folder that holds one sandbox's state. Its logs are kept, and named, after a failure.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

pub(crate) struct Folder {
    path: PathBuf,
    keep: AtomicBool,
}

impl Folder {
    /// Makes a private folder inside `parent`. It is kept until [`Folder::keep`] says otherwise.
    pub(crate) fn create(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("drover-sandbox-").tempdir_in(parent);
        let path = folder.context("cannot make the sandbox's folder")?.keep();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        fs::create_dir(path.join("logs"))?;
        Ok(Self { path, keep: AtomicBool::new(true) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn binaries(&self) -> PathBuf {
        self.path.join("bin")
    }

    pub(crate) fn etcd_data(&self) -> PathBuf {
        self.path.join("etcd")
    }

    /// The cluster's CA. It is also the only root that drover's binaries trust here.
    pub(crate) fn ca_file(&self) -> PathBuf {
        self.path.join("ca.crt")
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.logs().join(format!("{name}.log"))
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let file = self.path.join(name);
        fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(file)
    }

    pub(crate) fn keep(&self, keep: bool) {
        self.keep.store(keep, Ordering::Relaxed);
    }

    /// Removes the folder, or after a failure only its bulk. Call it once every process has ended.
    pub(crate) fn clean_up(&self) {
        if !self.keep.load(Ordering::Relaxed) && !std::thread::panicking() {
            let _ = fs::remove_dir_all(&self.path);
            return;
        }
        for bulky in [self.binaries(), self.etcd_data()] {
            let _ = fs::remove_dir_all(bulky);
        }
        eprintln!("The sandbox's logs are kept in {}", self.logs().display());
    }
}
