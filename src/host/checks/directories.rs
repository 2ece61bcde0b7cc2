//! Each of the node's directories: its file system, and the time that a commit takes there.

use super::{disks, in_time, sync_probe};
use crate::host::{self, Drive, Finding, Mount, Needs, Root, Status, finding::Check};
use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

const TESTED_FILESYSTEMS: [&str; 2] = ["ext4", "xfs"];
/// With these, a sync does not reach the medium.
const UNSAFE_OPTIONS: [&str; 4] = ["nobarrier", "barrier=0", "volatile", "fsync=volatile"];
const FLASH_SYNC_MAX: Duration = Duration::from_millis(2);
const ROTATIONAL_SYNC_MAX: Duration = Duration::from_millis(20);

const FILESYSTEM: Check = Check {
    name: "filesystem",
    why: "A write is acknowledged on the strength of a sync, and the broker is tested for that on ext4 and XFS alone.",
};
const DIRECT_IO: Check = Check {
    name: "direct-io",
    why: "The broker writes its logs with direct I/O, and takes a directory offline if it cannot.",
};
const SYNC_LATENCY: Check = Check {
    name: "sync-latency",
    why: "Every commit waits for a sync, so no produce or change of metadata is faster than this.",
};
const DIRECTORIES: Check = Check {
    name: "directories",
    why: "The node refuses to start, or leaves a directory offline, if it cannot take that directory for its own.",
};

pub struct Directory {
    pub path: PathBuf,
    /// Otherwise it holds only metadata.
    pub holds_records: bool,
    site: io::Result<Site>,
}

struct Site {
    /// The directory, or the ancestor in which the broker would make it.
    existing: PathBuf,
    is_made: bool,
    is_volatile: bool,
    mount: Option<Mount>,
    drive: Option<Drive>,
}

impl Site {
    fn of(root: &Root, path: &Path) -> io::Result<Self> {
        let (existing, rest) = host::resolve(path)?;
        if let Some(link) = rest.iter().next().map(|name| existing.join(name)).filter(|next| next.is_symlink()) {
            return Err(io::Error::other(format!("{} is a link to a path that does not exist", link.display())));
        }
        let mount = Mount::of(root, &existing);
        let drive = mount.as_ref().and_then(|mount| Drive::with_number(root, mount.device));
        let (is_made, is_volatile) = (rest.as_os_str().is_empty(), host::is_volatile(&existing));
        Ok(Self { existing, is_made, is_volatile, mount, drive })
    }

    /// A missing directory that would be on the root file system is most likely mistyped, or on a disk not yet mounted.
    fn is_in_doubt(&self) -> bool {
        !self.is_made && self.mount.as_ref().is_some_and(|mount| mount.point == Path::new("/"))
    }
}

impl Directory {
    pub fn all(root: &Root, needs: &Needs) -> Vec<Self> {
        let locate = |path: &PathBuf, holds_records| {
            let (root, asked) = (root.clone(), path.clone());
            Self { path: path.clone(), holds_records, site: in_time(move || Site::of(&root, &asked)) }
        };
        let metadata = needs.metadata_dir.iter().filter(|path| !needs.log_dirs.contains(path));
        let logs = needs.log_dirs.iter().map(|path| locate(path, needs.is_broker));
        logs.chain(metadata.map(|path| locate(path, false))).collect()
    }

    pub fn drive(&self) -> Option<&Drive> {
        self.site.as_ref().ok()?.drive.as_ref()
    }

    pub fn drives_to_tune(&self) -> BTreeSet<Drive> {
        let site = self.site.as_ref().ok().filter(|site| !site.is_in_doubt());
        site.and_then(|site| site.drive.as_ref()).map(Drive::hardware).unwrap_or_default()
    }

    /// Why it has no drives to tune, if that is for the operator to mend.
    pub fn untuned(&self) -> Option<Finding> {
        if !self.site.as_ref().is_ok_and(Site::is_in_doubt) {
            return self.unreachable();
        }
        let found = "it does not exist yet, so the drive of the root file system is left alone";
        let remedy = "Mount its disk or make the directory, and run this again.";
        Some(FILESYSTEM.finds(Status::Note, found, remedy).about(self.path.display()))
    }

    fn unreachable(&self) -> Option<Finding> {
        let found = format!("cannot reach it: {}", self.site.as_ref().err()?);
        let remedy = "Correct the path, or the permissions of the folders above it, or repair its disk.";
        Some(FILESYSTEM.finds(Status::Failure, found, remedy).about(self.path.display()))
    }
}

pub fn check(root: &Root, needs: &Needs, directories: &[Directory]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for directory in directories {
        let Ok(site) = &directory.site else {
            findings.extend(directory.unreachable());
            continue;
        };
        let own = [filesystem(root, site)].into_iter().chain(commits(needs, site, directory.holds_records));
        let own = own.chain(disks::layout(root, directory, directories));
        findings.extend(own.map(|finding| finding.about(directory.path.display())));
    }
    findings
}

pub fn contents(objections: io::Result<Vec<String>>) -> Vec<Finding> {
    let remedy = "Correct that. If permission is denied, give the broker's user the directory and all in it.";
    match objections {
        Ok(objections) if objections.is_empty() => vec![DIRECTORIES.ok("each is new, or this node's")],
        Ok(objections) => objections.into_iter().map(|it| DIRECTORIES.finds(Status::Failure, it, remedy)).collect(),
        Err(error) => vec![DIRECTORIES.finds(Status::Note, format!("not checked: {error}"), "Mend io-uring first.")],
    }
}

fn filesystem(root: &Root, site: &Site) -> Finding {
    if site.is_volatile {
        let found = "it is on tmpfs, so a reboot or a power cut loses everything in it";
        return FILESYSTEM.finds(Status::Failure, found, "Put the directory on a disk with ext4 or XFS.");
    }
    let Some(mount) = &site.mount else { return FILESYSTEM.cannot_read(&root.join("proc/self/mountinfo")) };
    let found = format!("{}, mounted at {}", mount.filesystem, mount.point.display());
    if let Some(option) = mount.options.iter().find(|option| UNSAFE_OPTIONS.contains(&option.as_str())) {
        let found = format!("{found} with {option}, so a power cut can lose what was synced");
        FILESYSTEM.finds(Status::Failure, found, format!("Mount it without {option}."))
    } else if !TESTED_FILESYSTEMS.contains(&&*mount.filesystem) {
        FILESYSTEM.finds(Status::Warning, found, "Put the directory on a local disk with ext4 or XFS.")
    } else if !site.is_made {
        let remedy = "The broker makes it there. If it belongs on another disk, mount that first.";
        FILESYSTEM.finds(Status::Note, format!("it does not exist yet, and would be on {found}"), remedy)
    } else {
        FILESYSTEM.ok(found)
    }
}

fn commits(needs: &Needs, site: &Site, holds_records: bool) -> Vec<Finding> {
    let folder = site.existing.clone();
    let times = match in_time(move || sync_probe::time_commits(&folder)) {
        Ok(times) => times,
        Err(error) => {
            let (status, remedy) = diagnose(&error);
            let found = format!("a trial write in {} failed: {error}", site.existing.display());
            return vec![DIRECT_IO.finds(status, found, remedy)];
        }
    };
    let is_journalled = site.mount.as_ref().is_some_and(|mount| mount.options.iter().any(|it| it == "data=journal"));
    let direct = match is_journalled {
        true => {
            let found = "with data=journal, ext4 sends direct writes through the page cache and its journal";
            DIRECT_IO.finds(Status::Warning, found, "Mount it with data=ordered.")
        }
        false => DIRECT_IO.ok("direct writes work"),
    };
    let is_rotational = site.drive.as_ref().is_some_and(|drive| disks::rotates(drive, needs));
    vec![direct, latency(&times, is_rotational, holds_records)]
}

/// `times` are sorted.
fn latency(times: &[Duration], is_rotational: bool, holds_records: bool) -> Finding {
    let (count, median, slowest) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
    let found =
        format!("a block is written and synced in {median:.1?} (the median of {count}; at worst {slowest:.1?})");
    let is_slow = median > if is_rotational { ROTATIONAL_SYNC_MAX } else { FLASH_SYNC_MAX };
    // Metadata is always synced.
    let or_else = if holds_records { ", or accept the risk of durability=buffered" } else { "" };
    let remedy =
        format!("Measure again on an idle host. If it stays slow, use a drive with power-loss protection{or_else}.");
    SYNC_LATENCY.warns_if(is_slow, found, remedy)
}

fn diagnose(error: &io::Error) -> (Status, &'static str) {
    use io::ErrorKind::*;
    match error.kind() {
        Unsupported => {
            (Status::Note, "The trial needs files without names, which ext4 and XFS have. Use one of those.")
        }
        InvalidInput => (Status::Failure, "This file system has no direct I/O. Use ext4 or XFS."),
        PermissionDenied => (Status::Failure, "Run this as the broker's user, and give that user the directory."),
        ReadOnlyFilesystem => (Status::Failure, "Mount it read-write, unless dmesg shows that its disk has failed."),
        StorageFull | QuotaExceeded => (Status::Failure, "Free some space."),
        NotADirectory => (Status::Failure, "Name a directory in the settings, not a file."),
        _ => (Status::Failure, "Look in dmesg for a fault of the disk."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The binary can be given no disk of a chosen speed.
    #[test]
    fn the_median_sync_is_judged_by_the_medium_and_only_records_can_go_unsynced() {
        let [fast, slow, slower] = [[1, 2, 90], [1, 20, 90], [1, 21, 90]].map(|times| times.map(Duration::from_millis));
        let statuses =
            [(fast, false), (slow, false), (slow, true), (slower, true)].map(|it| latency(&it.0, it.1, true).status);
        assert_eq!(statuses, [Status::Ok, Status::Warning, Status::Ok, Status::Warning]);
        let offers_buffered = |holds_records| latency(&slow, false, holds_records).remedy.unwrap().contains("buffered");
        assert_eq!([true, false].map(offers_buffered), [true, false]);
    }
}
