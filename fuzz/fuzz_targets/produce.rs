//! The first byte is the version, and the rest a Produce request's body.
#![no_main]

use penstock_fuzz::{assert_yields_all, protocol::produce::Request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [version, body @ ..] = bytes
        && let Ok(request) = Request::parse(body, i16::from(*version))
    {
        assert_yields_all(request.topics);
    }
});
