//! The framings that different clients send, and streams made to hurt.

use super::*;
use futures_util::{FutureExt, future::join_all};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use std::io::Write;

/// Several slices of records, one of them larger than any scratch space.
fn large(codec: Codec) -> Vec<u8> {
    let mut builder = Builder::new(codec);
    for size in (0..300).chain([400_000]).chain(0..300) {
        builder.push_with_headers(NOW + size as i64, None, Some(&vec![size as u8; size]), &[(b"name", Some(b"text"))]);
    }
    builder.finish().bytes().to_vec()
}

fn lz4(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn gzip(builder: flate2::GzBuilder, plain: &[u8]) -> Vec<u8> {
    let mut encoder = builder.write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn framings(plain: &[u8]) -> Vec<(Codec, Vec<u8>)> {
    let (front, back) = plain.split_at(plain.len() / 2);
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(plain.len() as u64));
    let new = flate2::GzBuilder::new;
    vec![
        (Codec::Gzip, gzip(new().filename("name").comment("comment").extra([1, 2, 3]), plain)),
        (Codec::Gzip, [gzip(new(), front), gzip(new(), back)].concat()),
        (Codec::Snappy, snap::raw::Encoder::new().compress_vec(plain).unwrap()),
        (Codec::Lz4, lz4(checked.block_size(BlockSize::Max64KB), plain)),
        (Codec::Lz4, lz4(FrameInfo::new().block_size(BlockSize::Max4MB), plain)),
        (Codec::Zstd, zstd::encode_all(plain, 3).unwrap()),
        (Codec::Zstd, [zstd::encode_all(front, 1).unwrap(), zstd::bulk::compress(back, 1).unwrap()].concat()),
    ]
}

#[test]
fn every_framing_gives_the_same_records() {
    run(async {
        for plain in [stamped(Codec::None, &[NOW, NOW + 1]), large(Codec::None)] {
            let expected = records(&plain).unwrap();
            for (codec, body) in framings(&plain[HEADER_BYTES..]) {
                let sent = with_body(&plain, codec, &body);
                let batch = check(&sent, rules()).await.unwrap();
                assert_eq!(batch.header().max_timestamp, expected.header().max_timestamp);
                assert!(records(&sent).unwrap().iter().eq(expected.iter()), "{codec:?}");
            }
        }
    });
}

#[test]
fn a_stream_must_end_with_its_batch() {
    let plain = stamped(Codec::None, &[NOW; 4]);
    run(async {
        for (codec, body) in framings(&plain[HEADER_BYTES..]) {
            let longer = [&body[..], &[0]].concat();
            for body in (0..body.len()).map(|size| &body[..size]).chain([&longer[..]]) {
                assert!(check(&with_body(&plain, codec, body), rules()).await.is_err(), "{codec:?}, {}", body.len());
            }
        }
    });
}

#[test]
fn streams_that_consumers_could_not_read_are_refused() {
    let plain = stamped(Codec::None, &[NOW]);
    let body = &plain[HEADER_BYTES..];
    let wrong = |mut stream: Vec<u8>, from_end: usize| {
        *stream.iter_mut().nth_back(from_end).unwrap() ^= 1;
        stream
    };
    run(async {
        for (codec, stream) in [
            (Codec::Lz4, lz4(FrameInfo::new().block_mode(BlockMode::Linked), body)),
            (Codec::Lz4, wrong(lz4(FrameInfo::new().content_checksum(true), body), 0)),
            (Codec::Lz4, wrong(lz4(FrameInfo::new().block_checksums(true), body), 4)),
            (Codec::Gzip, wrong(gzip(flate2::GzBuilder::new(), body), 0)),
            (Codec::Gzip, wrong(gzip(flate2::GzBuilder::new(), body), 4)),
            // Claims 4 GiB.
            (Codec::Snappy, vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]),
            // Asks for a window of 1 GiB.
            (Codec::Zstd, vec![0x28, 0xb5, 0x2f, 0xfd, 0, 20 << 3, 8, 0, 0, 0]),
        ] {
            let outcome = check(&with_body(&plain, codec, &stream), rules()).await;
            assert_eq!(outcome.err(), Some(BatchError::Compression(codec)));
        }
    });
}

#[test]
fn a_batch_of_one_slice_needs_no_runtime_and_a_small_future() {
    for codec in Codec::ALL {
        let mut builder = Builder::new(codec);
        (0..500).for_each(|_| builder.push(NOW, None, Some(&[7; 100])));
        let rules = rules();
        let future = validate(builder.finish().bytes().clone(), &rules);
        assert!(size_of_val(&future) <= 256, "{} bytes", size_of_val(&future));
        assert_eq!(future.now_or_never().unwrap().unwrap().header().record_count, 500);
    }
}

#[test]
fn many_large_batches_take_turns_and_abandoned_ones_free_their_place() {
    let batches = Codec::ALL.map(large);
    run(async {
        for batch in &batches {
            drop(check(batch, rules()).now_or_never());
        }
        for outcome in join_all(batches.iter().chain(&batches).map(|batch| check(batch, rules()))).await {
            let found = find_time(outcome.unwrap().bytes(), Seek::Greatest, Offset(0)).await;
            assert_eq!(found, Ok(Some(Found { offset: Offset(300), timestamp: NOW + 400_000 })));
        }
    });
}

#[test]
fn a_long_decompression_lets_other_tasks_run() {
    let mut builder = Builder::new(Codec::Zstd);
    builder.push(NOW, None, Some(&vec![0; 32 << 20]));
    let bomb = builder.finish();
    run(async {
        let bystander = runtime::spawn(runtime::yield_now());
        check(bomb.bytes(), rules()).await.unwrap();
        assert!(bystander.now_or_never().is_some());
    });
}
