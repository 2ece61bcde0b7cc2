//! The host's cores, and the NUMA nodes that they are on.

use super::files::{self, Root};
use std::{collections::BTreeMap, collections::BTreeSet, path::Path};

pub(super) type Cores = BTreeSet<usize>;

pub(super) struct Topology {
    pub online: Cores,
    /// Those that the operator keeps free of other work, with `isolcpus`.
    pub isolated: Cores,
    /// Only the nodes that have cores.
    pub nodes: BTreeMap<usize, Cores>,
}

impl Topology {
    pub fn read(root: &Root) -> Self {
        let node =
            |path: &Path| Some((files::name(path).strip_prefix("node")?.parse().ok()?, read(&path.join("cpulist"))));
        let nodes = files::entries(root.join("sys/devices/system/node"));
        Self {
            online: read(&root.join("sys/devices/system/cpu/online")),
            isolated: read(&root.join("sys/devices/system/cpu/isolated")),
            nodes: nodes.iter().filter_map(|path| node(path)).filter(|(_, cores)| !cores.is_empty()).collect(),
        }
    }
}

fn read(file: &Path) -> Cores {
    files::read(file).and_then(|list| parse(&list)).unwrap_or_default()
}

/// From the kernel's form, as in `0-3,8`.
pub(super) fn parse(list: &str) -> Option<Cores> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.trim().split_terminator(',').map(range).collect();
    Some(ranges?.into_iter().flatten().map(usize::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_cores_are_read_and_nonsense_is_not() {
        assert_eq!(parse("0-2,8,10-11\n"), Some([0, 1, 2, 8, 10, 11].into()));
        assert_eq!(parse(""), Some([].into()));
        for nonsense in ["(null)", "0-", "1,,2", "0-99999999999"] {
            assert_eq!(parse(nonsense), None, "{nonsense}");
        }
    }
}
