//! The host's file system, wherever it is mounted. Every path that a probe uses goes through here.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

#[derive(Clone, Debug)]
pub(crate) struct Root(PathBuf);

impl Root {
    pub(crate) fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub(crate) fn path(&self, on_host: impl AsRef<Path>) -> PathBuf {
        let on_host = on_host.as_ref();
        self.0.join(on_host.strip_prefix("/").unwrap_or(on_host))
    }

    pub(crate) fn is_own(&self) -> bool {
        self.0 == Path::new("/")
    }

    pub(crate) fn boot_id(&self) -> String {
        text(self.path("/proc/sys/kernel/random/boot_id")).unwrap_or_default()
    }
}

/// A small kernel file, trimmed. Which of them exist depends on the driver, so absence is normal.
pub(crate) fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

pub(crate) fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// The entries of a folder that are named `prefix` and a number, in that order.
pub(crate) fn numbered(folder: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter_map(|entry| {
            Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
        })
        .collect();
    found.sort();
    found
}
