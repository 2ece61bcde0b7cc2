//! Whatever parses gives the same entries when it is written out again with every character escaped.
#![no_main]

use penstock_fuzz::config::parse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(entries) = parse(bytes) else { return };
    let escape = |text: &str| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
    let text: String = entries.iter().map(|(key, value)| format!("{}={}\n", escape(key), escape(value))).collect();
    assert_eq!(parse(text.as_bytes()), Ok(entries));
});
