//! The file systems that the node itself needs: whether they still take writes, and have room.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use nix::{
    libc::EIO,
    sys::{
        stat::{major, minor},
        statvfs::statvfs,
    },
};
use serde::Serialize;

use crate::{
    config::Config,
    observation::{Blind, Observation, Sign},
    reason::{DISK_FAILED, DISK_FULL},
    root::Root,
    status::Reading,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Disk {
    pub path: String,
    pub total_bytes: u64,
    pub available_bytes: u64,
    pub total_inodes: u64,
    pub available_inodes: u64,
    pub read_only: bool,
}

pub(crate) fn disks(config: &Config, root: Root) -> impl FnMut() -> Observation + use<> {
    let (paths, min_free) = (config.disks.clone(), config.min_disk_free_percent.0);
    move || {
        let mounts = fs::read(root.path("/proc/self/mountinfo")).unwrap_or_default();
        let mounts = String::from_utf8_lossy(&mounts);
        let read =
            paths.iter().map(|path| (path.display().to_string(), read(path, &root, &mounts)));
        judge(read, min_free)
    }
}

fn read(path: &Path, root: &Root, mounts: &str) -> io::Result<Disk> {
    let device = fs::metadata(root.path(path))?.dev();
    let space = statvfs(&root.path(path))?;
    Ok(Disk {
        path: path.display().to_string(),
        total_bytes: space.blocks().saturating_mul(space.fragment_size()),
        available_bytes: space.blocks_available().saturating_mul(space.fragment_size()),
        total_inodes: space.files(),
        available_inodes: space.files_available(),
        read_only: is_read_only(mounts, &format!("{}:{}", major(device), minor(device))),
    })
}

/// By the file system's own options, the last field. The mount's say only how the agent sees it,
/// and a hardened unit or a container sees most things read-only.
fn is_read_only(mountinfo: &str, device: &str) -> bool {
    let mount = mountinfo.lines().find(|line| line.split(' ').nth(2) == Some(device));
    let options = mount.and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
    options.split(',').any(|option| ["ro", "emergency_ro", "shutdown"].contains(&option))
}

fn judge(
    disks: impl Iterator<Item = (String, io::Result<Disk>)>,
    min_free_percent: f64,
) -> Observation {
    let mut seen = Observation::default();
    let mut found = Vec::new();
    for (path, disk) in disks {
        let sign = |reason, what: &str| {
            Sign::new(reason, &path, format!("the file system of {path} {what}"))
        };
        match disk {
            Ok(disk) => {
                seen.standing.extend(disk.read_only.then(|| sign(DISK_FAILED, "is read-only")));
                let room = [
                    ("space", disk.available_bytes, disk.total_bytes),
                    ("inodes", disk.available_inodes, disk.total_inodes),
                ];
                let short = room.iter().find(|(_, free, total)| {
                    100.0 * (*free as f64) < min_free_percent * (*total as f64)
                });
                seen.standing.extend(short.map(|(what, ..)| {
                    sign(DISK_FULL, &format!("has under {min_free_percent}% of its {what} left"))
                }));
                found.push(disk);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            // What XFS answers once it has shut down.
            Err(error) if error.raw_os_error() == Some(EIO) => {
                seen.standing.push(sign(DISK_FAILED, "gives I/O errors"))
            }
            Err(error) => {
                seen.blind.push(Blind::new(Some(&path), format!("cannot read {path}: {error}")))
            }
        }
    }
    seen.absent = found.is_empty() && seen.standing.is_empty() && seen.blind.is_empty();
    seen.reading = Some(Reading::Disks(found));
    seen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        observation::reasons,
        tests::{Rig, config},
    };

    #[test]
    fn a_read_only_file_system_has_failed_but_a_read_only_view_of_one_has_not() {
        let rig = Rig::new();
        let mut look = disks(&config("min_disk_free_percent = 0"), rig.root());
        assert!(look().absent);
        rig.machine.write("var/lib/kubelet/config", "").unwrap();
        let device = fs::metadata(rig.machine.root()).unwrap().dev();
        for (view, own, expected) in [
            ("ro", "rw,errors=remount-ro", None),
            ("rw", "ro,discard", Some("DiskFailed")),
            ("rw", "rw,emergency_ro", Some("DiskFailed")),
        ] {
            let mounts = format!(
                "9 1 7:999 / /snap ro - squashfs /dev/loop0 ro\n25 1 {}:{} / / {view} shared:1 - ext4 /dev/root {own}\n",
                major(device),
                minor(device)
            );
            rig.machine.write("proc/self/mountinfo", mounts).unwrap();
            assert_eq!(reasons(&look().standing), Vec::from_iter(expected), "{own}");
        }
    }

    #[test]
    fn a_disk_is_full_by_space_or_by_inodes_and_io_errors_mean_that_it_has_failed() {
        let disk = |available_bytes, available_inodes, total_inodes| {
            Ok(Disk {
                path: "/d".into(),
                total_bytes: 1000,
                available_bytes,
                total_inodes,
                available_inodes,
                read_only: false,
            })
        };
        for (disk, expected) in [
            (disk(500, 50, 100), None),
            (disk(500, 0, 0), None),
            (disk(19, 50, 100), Some("DiskFull")),
            (disk(500, 1, 100), Some("DiskFull")),
            (Err(io::Error::from_raw_os_error(EIO)), Some("DiskFailed")),
            (Err(io::ErrorKind::PermissionDenied.into()), None),
        ] {
            assert_eq!(
                reasons(&judge([("/d".to_owned(), disk)].into_iter(), 2.0).standing),
                Vec::from_iter(expected)
            );
        }
    }
}
