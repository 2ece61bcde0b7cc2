//! A whole block device in sysfs, and the devices that it is built on.

use super::{
    files::{self, Root},
    mounts::device_number,
};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

/// A hypervisor's disks say that they rotate whatever backs them. These are the buses and vendors that show one.
const VIRTUAL_BUSES: [&str; 3] = ["/virtio", "/vbd-", "/VMBUS"];
const VIRTUAL_VENDORS: [&str; 4] = ["QEMU", "VMware", "VBOX", "Msft"];
/// A RAID controller's volume looks like one drive, but for its model.
const RAID_MODELS: [&str; 4] = ["RAID", "PERC", "LOGICAL VOLUME", "MR9"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Drive {
    pub(super) path: PathBuf,
}

impl Drive {
    /// The device with this number, or the one that it is a partition of.
    pub fn with_number(root: &Root, number: u64) -> Option<Self> {
        Self::at(&root.join(format!("sys/dev/block/{}:{}", rustix::fs::major(number), rustix::fs::minor(number))))
    }

    fn at(entry: &Path) -> Option<Self> {
        let device = entry.canonicalize().ok()?;
        Some(Self { path: if device.join("partition").exists() { device.parent()?.into() } else { device } })
    }

    pub fn number(&self) -> Option<u64> {
        device_number(&self.attribute("dev"))
    }

    pub(super) fn name(&self) -> &str {
        files::name(&self.path)
    }

    pub fn rotates(&self) -> bool {
        self.hardware().iter().any(|drive| !drive.is_virtual() && drive.attribute("queue/rotational") == "1")
    }

    /// The devices at the bottom of a volume, or else this one.
    pub(super) fn hardware(&self) -> BTreeSet<Self> {
        match self.members() {
            members if members.is_empty() => [self.clone()].into(),
            members => members.iter().flat_map(Self::hardware).collect(),
        }
    }

    /// In words, how it or a device under it joins several drives into one.
    pub(super) fn raid(&self) -> Option<String> {
        let (name, members) = (self.name(), self.members());
        let (level, model) = (self.attribute("md/level"), self.attribute("device/model"));
        let is_volume = self.path.join("dm").exists() && !self.attribute("dm/uuid").starts_with("mpath-");
        // A thin or snapshot volume has several members even on one drive.
        let is_spread = members.windows(2).any(|pair| pair[0].hardware() != pair[1].hardware());
        if !level.is_empty() {
            Some(format!("{name} is a {level} array"))
        } else if is_volume && is_spread {
            Some(format!("{name} is a volume over {} devices", members.len()))
        } else if RAID_MODELS.iter().any(|word| model.contains(word)) {
            Some(format!("{name} is a RAID controller's volume ({model})"))
        } else {
            members.iter().find_map(Self::raid)
        }
    }

    fn members(&self) -> Vec<Self> {
        let entries = files::entries(self.path.join("slaves")).into_iter().chain(self.nvme_paths());
        let mut members = Vec::from_iter(entries.filter_map(|entry| Self::at(&entry)));
        members.sort();
        members.dedup();
        members
    }

    /// With NVMe multipath, `nvme0n1` lies beside links to its controllers, each with a device such as `nvme0c3n1`.
    fn nvme_paths(&self) -> Vec<PathBuf> {
        let parent = self.path.parent().filter(|parent| files::name(parent).starts_with("nvme-subsys"));
        let Some((parent, (subsystem, namespace))) = parent.zip(self.name().rsplit_once('n')) else {
            return Vec::new();
        };
        let (start, end) = (format!("{subsystem}c"), format!("n{namespace}"));
        let is_path = |path: &PathBuf| files::name(path).starts_with(&start) && files::name(path).ends_with(&end);
        files::entries(parent).into_iter().flat_map(files::entries).filter(is_path).collect()
    }

    fn is_virtual(&self) -> bool {
        VIRTUAL_BUSES.iter().any(|bus| self.path.to_string_lossy().contains(bus))
            || VIRTUAL_VENDORS.contains(&&*self.attribute("device/vendor"))
            || self.path.join("loop").exists()
    }

    fn attribute(&self, name: &str) -> String {
        files::read(self.path.join(name)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_volume_rotates_if_a_real_drive_under_it_does() {
        let sys = tempfile::tempdir().unwrap();
        let rotates_over = |member: &str| {
            let (drive, volume) = (sys.path().join(member), tempfile::tempdir().unwrap());
            fs::create_dir_all(drive.join("queue")).unwrap();
            fs::create_dir(drive.join("part1")).unwrap();
            fs::write(drive.join("queue/rotational"), "1\n").unwrap();
            fs::write(drive.join("part1/partition"), "1\n").unwrap();
            fs::create_dir(volume.path().join("slaves")).unwrap();
            std::os::unix::fs::symlink(drive.join("part1"), volume.path().join("slaves/part1")).unwrap();
            Drive::at(volume.path()).unwrap().rotates()
        };
        assert!(rotates_over("ata1/block/sda"));
        assert!(!rotates_over("virtio1/block/vda"));
    }
}
