//! One case for each rule of Produce, and time lookups.

use super::*;
use crate::types::{ProducerEpoch, ProducerId};

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn faults_in_the_header_get_kafkas_codes() {
    let good = stamped(Codec::None, &[NOW, NOW]);
    let invalid = [
        ("empty", vec![]),
        ("cut short", good[..good.len() - 1].to_vec()),
        ("two batches", good.repeat(2)),
        ("base offset", edited(&good, 7, &[1])),
        ("magic 1", edited(&good, 16, &[1])),
        ("codec 5", edited(&good, 22, &[5])),
        ("control", edited(&good, 22, &[0x20])),
        ("offset range", edited(&good, 26, &[2])),
        ("negative offset range", edited(&good, 23, &[0xff; 4])),
        ("no records", edited(&good, 60, &[0])),
        ("a record too few", edited(&edited(&good, 26, &[2]), 60, &[3])),
        ("a record too many", edited(&edited(&good, 26, &[0]), 60, &[1])),
        ("producer without sequence", edited(&good, 43, &[0; 8])),
    ];
    let mut flipped = good.clone();
    flipped[70] ^= 1;
    let mut short = good.clone();
    short[11] = 10;
    let corrupt = [("CRC", flipped), ("length", short), ("magic 9", edited(&good, 16, &[9]))];
    run(async {
        for (name, bytes) in invalid {
            assert!(matches!(check(&bytes, rules()).await, Err(BatchError::Invalid(_))), "{name}");
        }
        for (name, bytes) in corrupt {
            assert!(matches!(check(&bytes, rules()).await, Err(BatchError::Corrupt(_))), "{name}");
            assert!(verify(&bytes).is_err(), "{name}");
        }
    });
}

#[test]
fn malformed_records_are_invalid() {
    let one = stamped(Codec::None, &[NOW]);
    let malformed: [(&str, &[u8]); 8] = [
        ("offset delta", &[12, 0, 0, 2, 1, 1, 0]),
        ("length too short", &[10, 0, 0, 0, 1, 1, 0]),
        ("length too long", &[14, 0, 0, 0, 1, 1, 0]),
        ("spare byte", &[14, 0, 0, 0, 1, 1, 0, 0]),
        ("key past the end", &[12, 0, 0, 0, 20, 1, 0]),
        ("negative header count", &[12, 0, 0, 0, 1, 1, 1]),
        ("missing header", &[12, 0, 0, 0, 1, 1, 2]),
        ("null header key", &[16, 0, 0, 0, 1, 1, 2, 1, 1]),
    ];
    run(async {
        check(&with_body(&one, Codec::None, &[16, 0, 0, 0, 1, 1, 2, 0, 1]), rules()).await.unwrap();
        for (name, body) in malformed {
            let outcome = check(&with_body(&one, Codec::None, body), rules()).await;
            assert!(matches!(outcome, Err(BatchError::Invalid(_))), "{name}");
        }
    });
}

#[test]
fn limits_of_the_topic_and_the_version_apply() {
    run(async {
        let plain = stamped(Codec::None, &[NOW]);
        let zstd = stamped(Codec::Zstd, &[NOW]);
        let record_bytes = plain.len() - HEADER_BYTES - 1;
        let sent = |message_bytes_max| Rules { message_bytes_max, ..rules() };
        let decompressed = |decompressed_bytes_max| Rules { decompressed_bytes_max, ..rules() };
        for (bytes, rules, expected) in [
            (&plain, sent(plain.len()), None),
            (&plain, sent(plain.len() - 1), Some(BatchError::TooLarge)),
            (&plain, decompressed(1), None),
            (&zstd, decompressed(record_bytes), None),
            (&zstd, decompressed(record_bytes - 1), Some(BatchError::DecompressedTooLarge)),
            (&zstd, Rules { zstd_allowed: false, ..rules() }, Some(BatchError::UnsupportedCodec)),
        ] {
            assert_eq!(check(bytes, rules).await.err(), expected, "{rules:?}");
        }
    });
}

#[test]
fn a_stream_that_needs_more_than_the_decoders_memory_is_refused() {
    run(async {
        limit_decoder_memory(12 << 20);
        for (value_bytes, expected) in [(3 << 20, None), (9 << 20, Some(BatchError::DecompressedTooLarge))] {
            let mut builder = Builder::new(Codec::None);
            builder.push(NOW, None, Some(&vec![7; value_bytes]));
            let plain = builder.finish();
            let (front, records) = plain.bytes().split_at(HEADER_BYTES);
            let mut wide = zstd::Encoder::new(Vec::new(), 1).unwrap();
            wide.window_log(27).unwrap();
            std::io::Write::write_all(&mut wide, records).unwrap();
            let raw = snap::raw::Encoder::new().compress_vec(records).unwrap();
            for (codec, body) in [(Codec::Zstd, wide.finish().unwrap()), (Codec::Snappy, raw)] {
                let mut bytes = [front, &body].concat();
                Header { codec, size: bytes.len(), ..*plain.header() }.seal(&mut bytes);
                assert_eq!(check(&bytes, rules()).await.err(), expected, "{codec:?}, {value_bytes} bytes");
            }
        }
    });
}

#[test]
fn a_compacted_topic_names_the_record_without_a_key() {
    run(async {
        for codec in Codec::ALL {
            let mut builder = Builder::new(codec);
            builder.push(NOW, Some(b""), None);
            builder.push(NOW, None, Some(b"value"));
            let outcome = check(builder.finish().bytes(), Rules { compacted: true, ..rules() }).await;
            assert_eq!(outcome.err(), Some(BatchError::MissingKey { index: 1 }));
        }
    });
}

#[test]
fn timestamps_are_bounded_unless_absent() {
    let rules = Rules { timestamp_before_max_ms: 10, timestamp_after_max_ms: 20, ..rules() };
    run(async {
        check(&stamped(Codec::None, &[NOW - 10, NOW + 20, -1]), rules).await.unwrap();
        for timestamp in [NOW - 11, NOW + 21, i64::MIN, i64::MAX] {
            let outcome = check(&stamped(Codec::None, &[NOW, timestamp]), rules).await;
            assert_eq!(outcome.err(), Some(BatchError::Timestamp { index: 1, timestamp }));
        }
    });
}

#[test]
fn a_wrong_maximum_timestamp_or_timestamp_type_is_repaired() {
    run(async {
        for codec in Codec::ALL {
            let good = stamped(codec, &[NOW, NOW + 5, NOW + 1]);
            for sent in [edited(&good, 35, &[0xff; 8]), edited(&good, 22, &[codec as u8 | 8])] {
                assert_eq!(stored(&check(&sent, rules()).await.unwrap(), 3)[16..], good[16..]);
            }
        }
    });
}

#[test]
fn log_append_time_overrides_the_records_times() {
    let rules = Rules { log_append_time: true, timestamp_after_max_ms: 0, ..rules() };
    run(async {
        let sent = stamped(Codec::Lz4, &[5, NOW + 99]);
        let batch = check(&sent, rules).await.unwrap();
        assert_eq!(batch.log_append_time(), Some(NOW));
        let bytes = stored(&batch, 10);
        assert_eq!(records(&bytes).unwrap().iter().map(|record| record.timestamp).collect::<Vec<_>>(), [NOW, NOW]);
        let found = find_time(&bytes, Seek::AtOrAfter(6), Offset(0)).await;
        assert_eq!(found, Ok(Some(Found { offset: Offset(10), timestamp: NOW })));

        let flagged = edited(&sent, 22, &[Codec::Lz4 as u8 | 8]);
        assert!(matches!(check(&flagged, rules).await, Err(BatchError::Timestamp { index: 0, .. })));
    });
}

#[test]
fn time_lookups_find_the_first_matching_record() {
    run(async {
        for codec in Codec::ALL {
            let bytes = stored(&check(&stamped(codec, &[20, 10, 50, 30, 50, 40]), rules()).await.unwrap(), 100);
            for (seek, from, expected) in [
                (Seek::AtOrAfter(0), 0, Some((100, 20))),
                (Seek::AtOrAfter(30), 0, Some((102, 50))),
                (Seek::AtOrAfter(30), 103, Some((103, 30))),
                (Seek::AtOrAfter(51), 0, None),
                (Seek::Greatest, 0, Some((102, 50))),
                (Seek::Greatest, 105, Some((105, 40))),
                (Seek::Greatest, 106, None),
            ] {
                let found = find_time(&bytes, seek, Offset(from)).await.unwrap();
                assert_eq!(found.map(|found| (found.offset.0, found.timestamp)), expected, "{seek:?} from {from}");
            }
        }
    });
}

#[test]
fn a_builder_is_reusable_and_its_batches_split_again() {
    let producer = Some(Producer { id: ProducerId(9), epoch: ProducerEpoch(2), base_sequence: 40 });
    let mut builder = Builder::new(Codec::Zstd);
    builder.set_producer(producer);
    let mut out = Vec::new();
    let headers = [30, 20].map(|timestamp| {
        builder.push(timestamp, None, None);
        builder.finish_into(&mut out)
    });
    assert_eq!(headers.map(|header| (header.max_timestamp, header.producer)), [(30, producer), (20, producer)]);
    assert_eq!(split(&out).map(|(_, bytes)| verify(bytes).unwrap()).collect::<Vec<_>>(), headers);
    assert_eq!(split(&out[..out.len() - 1]).count(), 1);
}
