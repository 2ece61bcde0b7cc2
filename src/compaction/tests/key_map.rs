use super::*;
use crate::compaction::key_map::KeyHasher;

fn digest(secret: u128, parts: &[&[u8]]) -> [u32; 4] {
    let mut hasher = KeyHasher::new(secret);
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish()
}

#[test]
fn a_collision_cannot_be_prepared_since_every_bit_of_a_digest_depends_on_the_secret() {
    let base = digest(0, &[b"key"]);
    let mut changed = [0; 4];
    for bit in 0..128 {
        let other = digest(1 << bit, &[b"key"]);
        assert!((0..4).map(|at| (base[at] ^ other[at]).count_ones()).sum::<u32>() > 32);
        (0..4).for_each(|at| changed[at] |= base[at] ^ other[at]);
    }
    assert_eq!(changed, [u32::MAX; 4]);
}

#[test]
fn a_digest_does_not_depend_on_where_the_key_is_split() {
    let key: Vec<u8> = (0..40).collect();
    assert!((0..40).all(|at| digest(9, &[&key[..at], &[], &key[at..]]) == digest(9, &[&key])));
}

#[test]
fn offsets_too_far_apart_for_a_slot_end_the_map() {
    let mut log = Log::default();
    log.append(Codec::None, &[record("k", Some("v"))]);
    let far = Offset(1 << 40);
    let mut map = KeyMap::new(Offset(0)..far + 1, 1000, 0);
    for base_offset in [Offset(1 << 33), far] {
        run(map.add(&Header { base_offset, ..log.headers()[0] }, &log.batches[0])).unwrap();
    }
    assert_eq!((map.end(), map.batches_end(), map.wanted()), (far, far + 1, None));
}
