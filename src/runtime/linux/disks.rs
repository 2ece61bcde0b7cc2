//! What lies under a path: its names, its mount and its drive. Every call here may block.

use crate::runtime::fs::{Device, Survey};
use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// A hypervisor's disks say that they rotate whatever backs them. These are the buses and vendors that show one.
const VIRTUAL_BUSES: [&str; 3] = ["/virtio", "/vbd-", "/VMBUS"];
const VIRTUAL_VENDORS: [&str; 4] = ["QEMU", "VMware", "VBOX", "Msft"];

pub(in crate::runtime) fn list(dir: &Path) -> io::Result<Vec<String>> {
    dir.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

pub(in crate::runtime) fn survey(path: &Path) -> io::Result<Survey> {
    let (existing, rest) = resolve(path)?;
    Survey::new(existing.components().chain(rest.components()).collect(), device(path)?, list(path))
}

pub(super) fn device(path: &Path) -> io::Result<Device> {
    let (existing, _) = resolve(path)?;
    let number = existing.metadata()?.dev();
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mount_point = mount_point(&String::from_utf8_lossy(&mounts), &existing);
    let entry = format!("/sys/dev/block/{}:{}", rustix::fs::major(number), rustix::fs::minor(number));
    let Some(drive) = drive(entry.as_ref()) else {
        return Ok(Device { id: number, mount_point, is_rotational: false });
    };
    let numbers = attribute(&drive, "dev");
    let id = numbers.split_once(':').and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
    let id = id.map_or(number, |(major, minor)| rustix::fs::makedev(major, minor));
    Ok(Device { id, mount_point, is_rotational: rotates(&drive) })
}

/// The nearest ancestor that exists, without symbolic links, and the rest of the path.
fn resolve(path: &Path) -> io::Result<(PathBuf, &Path)> {
    for ancestor in path.ancestors() {
        match ancestor.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return Ok((found?, path.strip_prefix(ancestor).expect("it is an ancestor"))),
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

fn mount_point(mountinfo: &str, path: &Path) -> PathBuf {
    let unescape = |text: &str| text.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\");
    let points = mountinfo.lines().filter_map(|line| Some(PathBuf::from(unescape(line.split(' ').nth(4)?))));
    points.filter(|point| path.starts_with(point)).max().unwrap_or_else(|| "/".into())
}

/// The directory in sysfs of a block device, or of the drive that it is a partition of.
fn drive(entry: &Path) -> Option<PathBuf> {
    let device = entry.canonicalize().ok()?;
    if device.join("partition").exists() { device.parent().map(Path::to_owned) } else { Some(device) }
}

fn rotates(device: &Path) -> bool {
    let members = device.join("slaves");
    if let Some(names) = list(&members).ok().filter(|names| !names.is_empty()) {
        return names.iter().filter_map(|name| drive(&members.join(name))).any(|member| rotates(&member));
    }
    let is_virtual = VIRTUAL_BUSES.iter().any(|bus| device.to_string_lossy().contains(bus))
        || VIRTUAL_VENDORS.contains(&&*attribute(device, "device/vendor"))
        || device.join("loop").exists();
    !is_virtual && attribute(device, "queue/rotational") == "1"
}

fn attribute(device: &Path, name: &str) -> String {
    fs::read_to_string(device.join(name)).unwrap_or_default().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_on_the_deepest_mount_above_it() {
        let mounts = "1 0 8:1 / / rw\n2 1 8:2 / /mnt/disk1 rw\n3 1 8:3 / /mnt rw\n4 3 8:4 / /mnt/old\\040disk rw\n";
        for (path, point) in [
            ("/mnt/disk1/penstock", "/mnt/disk1"),
            ("/mnt/disk10", "/mnt"),
            ("/mnt/old disk/a", "/mnt/old disk"),
            ("/var", "/"),
        ] {
            assert_eq!(mount_point(mounts, path.as_ref()), Path::new(point));
        }
    }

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
            rotates(volume.path())
        };
        assert!(rotates_over("ata1/block/sda"));
        assert!(!rotates_over("virtio1/block/vda"));
    }
}
