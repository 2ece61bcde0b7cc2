//! The memory limit of our cgroup, under version 1 or 2.

use std::path::Path;

/// The lowest limit on our group or any above it. `membership` is the text of `/proc/self/cgroup`.
///
/// A container may see its own group mounted as the root, while `membership` gives the host's path for it. Walking up
/// to the root covers that too.
pub(super) fn memory_limit(mount: &Path, membership: &str) -> Option<usize> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let files: &[&str] = match controllers {
            "" => &["memory.max", "memory.high"],
            _ if controllers.split(',').any(|name| name == "memory") => &["memory.limit_in_bytes"],
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let paths =
            groups.flat_map(|group| files.iter().map(move |file| mount.join(controllers).join(group).join(file)));
        paths.filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    };
    membership.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = mount.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        memory_limit(mount.path(), membership)
    }

    #[test]
    fn the_lowest_limit_above_us_counts() {
        let files = [("a/b/memory.max", "max\n"), ("a/memory.max", "500\n"), ("c/memory.max", "7\n")];
        assert_eq!(limit("0::/a/b\n", &files), Some(500));
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
        assert_eq!(limit("0::/\n", &[("memory.max", "900\n"), ("memory.high", "800\n")]), Some(800));
    }

    #[test]
    fn a_version_1_container_sees_its_group_as_the_root() {
        let membership = "5:cpu,cpuacct:/docker/f00\n4:memory:/docker/f00\n0::/\n";
        assert_eq!(limit(membership, &[("memory/memory.limit_in_bytes", "300\n")]), Some(300));
    }
}
