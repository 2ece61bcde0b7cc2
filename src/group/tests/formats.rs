//! Records against bytes spelt out from Kafka's schemas.

use super::*;
use crate::types::{LeaderEpoch, Offset, TopicId};
use proptest::prelude::*;

const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\x07";
const OFFSET_V4: &[u8] =
    b"\0\x04\0\0\0\0\0\0\0\x2a\0\0\0\x03\x02m\0\0\0\0\0\0\0\x09\x01\0\x10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x05";
const GROUP_KEY: &[u8] = b"\0\x02\0\x01g";
const GROUP_V3: &[u8] = b"\0\x03\0\x01c\0\0\0\x02\0\x01r\0\x01m\0\0\0\0\0\0\0\x09\0\0\0\x01\
    \0\x01m\xff\xff\0\x01i\0\x01h\0\0\0\x20\0\0\0\x10\0\0\0\x01S\0\0\0\x01A";
const GROUP_V4: &[u8] =
    b"\0\x04\x02c\0\0\0\x02\x02r\x02m\0\0\0\0\0\0\0\x09\x02\x02m\0\x02i\x02h\0\0\0\x20\0\0\0\x10\x02S\x02A\0\0";

fn offset(leader_epoch: Option<i32>, topic_id: Option<u128>, expires_at_ms: Option<i64>) -> Record {
    let (leader_epoch, topic_id) = (leader_epoch.map(LeaderEpoch), topic_id.map(TopicId));
    let value = Committed {
        offset: Offset(42),
        leader_epoch,
        metadata: "m".into(),
        topic_id,
        committed_at_ms: 9,
        expires_at_ms,
    };
    Record::Offset { group: "g".into(), topic: "t".into(), partition: 7, value: Some(value) }
}

#[test]
fn offsets_are_written_as_version_4_and_read_in_older_ones() {
    let record = offset(Some(3), Some(5), None);
    assert_eq!((&record.key()[..], &record.value().unwrap()[..]), (OFFSET_KEY, OFFSET_V4));
    let read = |value: &[u8]| Record::decode(OFFSET_KEY, Some(value));
    assert_eq!(read(OFFSET_V4), Ok(record));
    assert_eq!(read(b"\0\x03\0\0\0\0\0\0\0\x2a\0\0\0\x03\0\x01m\0\0\0\0\0\0\0\x09"), Ok(offset(Some(3), None, None)));
    let version_1 = b"\0\x01\0\0\0\0\0\0\0\x2a\0\x01m\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x0b";
    assert_eq!(read(version_1), Ok(offset(None, None, Some(11))));
    assert_eq!(read(b"\0\x05"), Err(RecordError::UnknownVersion(5)));
}

#[test]
fn groups_are_written_as_version_3_and_read_in_the_flexible_one() {
    for value in [GROUP_V3, GROUP_V4] {
        let record = Record::decode(GROUP_KEY, Some(value)).unwrap();
        assert_eq!((&record.key()[..], &record.value().unwrap()[..]), (GROUP_KEY, GROUP_V3));
    }
    assert_eq!(Record::decode(b"\0\x03\0\x01g", None), Err(RecordError::UnknownKind(3)));
}

proptest! {
    #[test]
    fn a_damaged_record_is_refused_or_loads_and_reads_back_the_same(kind in 0..3usize, at in 0..64usize, byte: u8, cut: bool) {
        let (key, value) = [(OFFSET_KEY, OFFSET_V4), (GROUP_KEY, GROUP_V3), (GROUP_KEY, GROUP_V4)][kind];
        let (mut value, at) = (value.to_vec(), at % value.len());
        if cut { value.truncate(at) } else { value[at] = byte }
        if let Ok(record) = Record::decode(key, Some(&value)) {
            let mut rig = Rig::new(&[]);
            rig.log.push(record.clone());
            rig.restart();
            prop_assert_eq!(rig.groups.live_records(), [record]);
        }
    }
}
