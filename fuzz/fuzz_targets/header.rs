//! A request header that parses ends where its body starts.
#![no_main]

use penstock_fuzz::protocol::RequestHeader;

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let Ok((header, body)) = RequestHeader::parse(frame) else { return };
    let size = frame.len() - body.len();
    assert_eq!(RequestHeader::parse(&frame[..size]), Ok((header, &[][..])));
    assert!(RequestHeader::parse(&frame[..size - 1]).is_err());
});
