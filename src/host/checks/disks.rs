//! The drives under the node's directories: how they are joined or shared, and how their requests are scheduled.

use super::directories::Directory;
use crate::host::{Change, Drive, Finding, Mount, Needs, Root, Status, files, finding::Check};

const RAID: Check = Check {
    name: "raid",
    why: "The broker takes an array for one disk, and a sync waits for its slowest drive. Given the drives, it commits \
          to each by itself and loses only one at a time.",
};
const SHARED_DEVICE: Check = Check {
    name: "shared-device",
    why: "Commits wait behind the other writes to their drive, and all directories on a drive fail together.",
};
const SCHEDULER: Check = Check {
    name: "io-scheduler",
    why: "The broker orders its own I/O. On flash a scheduler only adds work, and on a rotational drive a deadline \
          keeps reads from starving commits.",
};

pub fn rotates(drive: &Drive, needs: &Needs) -> bool {
    needs.rotational.unwrap_or_else(|| drive.rotates())
}

/// Nothing for a directory with only metadata, which is small, and well placed on the system's mirror.
pub fn layout(root: &Root, directory: &Directory, all: &[Directory]) -> Vec<Finding> {
    if !directory.holds_records {
        return Vec::new();
    }
    let Some(drive) = directory.drive() else {
        let (found, remedy) = ("not checked: it shows no block device", "Put the directory on a local disk.");
        return [RAID, SHARED_DEVICE].map(|check| check.finds(Status::Note, found, remedy)).into();
    };
    let raid = match drive.raid() {
        Some(raid) => RAID.finds(Status::Warning, raid, "Give each drive a file system and an entry in log.dirs."),
        None => RAID.ok(format!("{} shows as a single drive", drive.name())),
    };

    let hardware = drive.hardware();
    let overlaps = |other: &Drive| !other.hardware().is_disjoint(&hardware);
    let others = all.iter().filter(|other| other.holds_records && !std::ptr::eq(*other, directory));
    let others = others.filter(|other| other.drive().is_some_and(overlaps));
    let mut sharers = Vec::from_iter(others.map(|other| other.path.display().to_string()));
    let system = Mount::of(root, "/".as_ref()).and_then(|mount| Drive::with_number(root, mount.device));
    sharers.extend(system.filter(overlaps).map(|_| "the root file system".into()));
    let found = match &sharers[..] {
        [] => format!("{} holds neither another log directory nor the root file system", drive.name()),
        _ => format!("{} shares a drive with {}", drive.name(), sharers.join(" and ")),
    };
    vec![raid, SHARED_DEVICE.warns_if(!sharers.is_empty(), found, "Give each entry of log.dirs a drive of its own.")]
}

/// `None` for a device that has no scheduler.
pub fn scheduler(drive: &Drive, needs: &Needs) -> Option<Finding> {
    let file = drive.path.join("queue/scheduler");
    let from = files::setting(&file)?;
    let (medium, wanted) = if rotates(drive, needs) { ("rotational", "mq-deadline") } else { ("flash", "none") };
    let found = format!("the scheduler is {from}, and the drive counts as {medium}");
    let change = (from != wanted && files::offers(&file, wanted)).then(|| Change { file, from, to: wanted.into() });
    Some(SCHEDULER.tunes(found, change).about(drive.name()))
}
