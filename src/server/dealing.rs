//! Deals the stores of a broker's directories to its shards. It does no I/O.
//! - Each disk has a shard of its own, if there are enough. The shards that are left over serve the flash disks.
//! - A disk has a store for each shard that serves it, and a directory at least one. No store ever goes away.

/// A directory, as dealing sees it.
#[derive(Clone, Copy)]
pub(super) struct Hand {
    /// Directories with the same one share a disk. One that is offline has none, and keeps its shards idle, so that the
    /// others get no stores that they would not need once it is back.
    pub device: Option<u64>,
    pub is_rotational: bool,
    pub stores: usize,
    /// Whether there is space for more stores.
    pub has_room: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Dealt {
    /// An index into the hands.
    pub directory: usize,
    /// The store's number in its directory.
    pub number: usize,
    pub shard: usize,
}

/// Gives the stores of each disk that is online.
pub(super) fn deal(hands: &[Hand], shards: usize) -> Vec<Vec<Dealt>> {
    let mut disks = Vec::<Vec<usize>>::new();
    for (directory, hand) in hands.iter().enumerate() {
        match disks.iter_mut().find(|disk| hand.device.is_some() && hands[disk[0]].device == hand.device) {
            Some(disk) => disk.push(directory),
            None => disks.push(vec![directory]),
        }
    }
    let mut serving: Vec<_> = (0..disks.len()).map(|disk| vec![disk % shards]).collect();
    let flash = (0..disks.len()).filter(|disk| !hands[disks[*disk][0]].is_rotational);
    (disks.len()..shards).zip(flash.cycle()).for_each(|(shard, disk)| serving[disk].push(shard));

    let deal_disk = |(directories, shards): (&Vec<usize>, Vec<usize>)| {
        let stores = directories.iter().enumerate().flat_map(|(rank, &directory)| {
            let Hand { stores, has_room, .. } = hands[directory];
            let share = if has_room { (rank..shards.len()).step_by(directories.len()).len() } else { 0 };
            (0..share.max(stores).max(1)).map(move |number| (directory, number))
        });
        stores
            .zip(shards.iter().cycle())
            .map(|((directory, number), &shard)| Dealt { directory, number, shard })
            .collect()
    };
    disks.iter().zip(serving).filter(|(disk, _)| hands[disk[0]].device.is_some()).map(deal_disk).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flash(device: u64) -> Hand {
        Hand { device: Some(device), is_rotational: false, stores: 0, has_room: true }
    }

    fn rotational(device: u64) -> Hand {
        Hand { is_rotational: true, ..flash(device) }
    }

    /// For each directory, the shard of each of its stores.
    #[track_caller]
    fn check(hands: &[Hand], shards: usize, expected: &[&[usize]]) {
        let mut found = vec![Vec::new(); hands.len()];
        for Dealt { directory, number, shard } in deal(hands, shards).concat() {
            assert_eq!(number, found[directory].len());
            found[directory].push(shard);
        }
        assert_eq!(found, expected);
    }

    #[test]
    fn each_disk_has_its_own_shard_and_the_rest_serve_the_flash_disks() {
        check(&[flash(1)], 3, &[&[0, 1, 2]]);
        check(&[flash(1), flash(2)], 2, &[&[0], &[1]]);
        check(&[flash(1), flash(2)], 5, &[&[0, 2, 4], &[1, 3]]);
        check(&[rotational(1), flash(2)], 4, &[&[0], &[1, 2, 3]]);
        check(&[rotational(1), rotational(2)], 4, &[&[0], &[1]]);
        check(&[flash(1), flash(2), flash(3)], 2, &[&[0], &[1], &[0]]);
    }

    #[test]
    fn directories_on_one_device_are_one_disk() {
        check(&[flash(1), flash(2), flash(1)], 5, &[&[0, 2], &[1, 3], &[4]]);
        check(&[rotational(1), rotational(1)], 2, &[&[0], &[0]]);
        assert_eq!(deal(&[flash(1), flash(1)], 1).len(), 1);
    }

    #[test]
    fn every_existing_store_is_dealt_and_none_is_made_for_a_missing_or_full_disk() {
        check(&[Hand { stores: 4, ..flash(1) }, Hand { stores: 2, ..flash(2) }], 3, &[&[0, 2, 0, 2], &[1, 1]]);
        check(&[Hand { device: None, ..flash(1) }, flash(2)], 4, &[&[], &[1, 3]]);
        check(&[Hand { stores: 1, has_room: false, ..flash(1) }], 4, &[&[0]]);
    }
}
