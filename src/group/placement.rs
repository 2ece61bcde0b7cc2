//! Which partition of `__consumer_offsets` holds a group. Lag monitors compute the same.

/// Java's string hash without its sign, modulo the partition count. `None` if there are no partitions.
pub fn partition_of(group: &str, partitions: usize) -> Option<i32> {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).checked_rem(i32::try_from(partitions).ok()?)
}

#[test]
fn follows_javas_string_hash() {
    assert_eq!(partition_of("hello", 1000), Some(322)); // 99162322
    assert_eq!(partition_of("my-group", 50), Some(12)); // -1906497762
    assert_eq!(partition_of("polygenelubricants", 50), Some(0)); // the minimum integer
    assert_eq!(partition_of("😀", 1000), Some(899)); // two UTF-16 units: 1772899
    assert_eq!(partition_of("hello", 0), None);
}
