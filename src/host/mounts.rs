//! Which mount a path is on.

use super::files::{self, Root};
use std::{
    io,
    path::{Path, PathBuf},
};

pub struct Mount {
    pub point: PathBuf,
    pub(super) device: u64,
    pub(super) filesystem: String,
    /// Those of the mount, and those of its file system.
    pub(super) options: Vec<String>,
}

impl Mount {
    /// `path` must be free of symbolic links. `None` if no mount is listed above it, as in a chroot.
    pub fn of(root: &Root, path: &Path) -> Option<Self> {
        Self::deepest(&files::read(root.join("proc/self/mountinfo"))?, path)
    }

    fn deepest(mountinfo: &str, path: &Path) -> Option<Self> {
        let above = mountinfo.lines().filter_map(Self::parse).filter(|mount| path.starts_with(&mount.point));
        above.max_by(|one, other| one.point.cmp(&other.point))
    }

    fn parse(line: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let [_, _, device, _, point, options, ..] = Vec::from_iter(mount.split(' '))[..] else { return None };
        let [filesystem, _, more_options, ..] = Vec::from_iter(filesystem.split(' '))[..] else { return None };
        Some(Self {
            point: point.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\").into(),
            device: device_number(device)?,
            filesystem: filesystem.into(),
            options: options.split(',').chain(more_options.split(',')).map(String::from).collect(),
        })
    }
}

/// From `major:minor`.
pub(super) fn device_number(text: &str) -> Option<u64> {
    let (major, minor) = text.split_once(':')?;
    Some(rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// The nearest ancestor that exists, without symbolic links, and the rest of the path.
pub fn resolve(path: &Path) -> io::Result<(PathBuf, &Path)> {
    for ancestor in path.ancestors() {
        match ancestor.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return Ok((found?, path.strip_prefix(ancestor).expect("it is an ancestor"))),
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_on_the_deepest_and_latest_mount_above_it() {
        let mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                      2 1 8:2 / /mnt/disk1 rw shared:7 master:1 - xfs /dev/sda2 rw\n\
                      3 1 8:3 / /mnt rw - ext4 /dev/sda3 rw\n\
                      4 3 8:4 / /mnt/old\\040disk rw - btrfs /dev/sda4 rw\n\
                      5 3 0:5 / /mnt rw - tmpfs  rw\n";
        for (path, point, filesystem) in [
            ("/mnt/disk1/penstock", "/mnt/disk1", "xfs"),
            ("/mnt/disk10", "/mnt", "tmpfs"),
            ("/mnt/old disk/a", "/mnt/old disk", "btrfs"),
            ("/var", "/", "ext4"),
        ] {
            let mount = Mount::deepest(mounts, path.as_ref()).unwrap();
            assert_eq!((&*mount.point, &*mount.filesystem), (Path::new(point), filesystem));
        }
    }
}
