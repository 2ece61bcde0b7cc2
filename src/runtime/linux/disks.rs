//! What lies under a path: its names, its space, its mount and its drive. Every call here may block.

use crate::{
    host::{Drive, Mount, Root, resolve},
    runtime::fs::{Device, Space, Survey},
};
use std::{io, os::unix::fs::MetadataExt, path::Path};

pub(in crate::runtime) fn list(dir: &Path) -> io::Result<Vec<String>> {
    dir.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

pub(in crate::runtime) fn space(dir: &Path) -> io::Result<Space> {
    let disk = rustix::fs::statvfs(dir)?;
    Ok(Space { total_bytes: disk.f_blocks * disk.f_frsize, free_bytes: disk.f_bavail * disk.f_frsize })
}

pub(in crate::runtime) fn survey(path: &Path) -> io::Result<Survey> {
    let (existing, rest) = resolve(path)?;
    Survey::new(existing.components().chain(rest.components()).collect(), device(path)?, list(path))
}

pub(super) fn device(path: &Path) -> io::Result<Device> {
    let (root, (existing, _)) = (Root::real(), resolve(path)?);
    let number = existing.metadata()?.dev();
    let drive = Drive::with_number(&root, number);
    Ok(Device {
        id: drive.as_ref().and_then(Drive::number).unwrap_or(number),
        mount_point: Mount::of(&root, &existing).map_or_else(|| "/".into(), |mount| mount.point),
        is_rotational: drive.is_some_and(|drive| drive.rotates()),
    })
}
