//! The syntax of `java.util.Properties`.
//!
//! One departure: Java reads every file as ISO-8859-1, which garbles UTF-8 and glues a byte-order mark to the first key.
//! Here a file that is valid UTF-8 is read as such.

use super::{LoadError, Origin};
use std::{io::Read, path::Path};

/// A key and its value as they were written, unescaped.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, LoadError> {
    parse(path, &read_bytes(path)?)
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, LoadError> {
    const BYTES_MAX: u64 = 16 << 20;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(BYTES_MAX).read_to_end(&mut bytes));
    match read {
        Ok(count) if (count as u64) < BYTES_MAX => Ok(bytes),
        Ok(_) => Err(LoadError::Read { path: path.into(), source: std::io::ErrorKind::FileTooLarge.into() }),
        Err(source) => Err(LoadError::Read { path: path.into(), source }),
    }
}

/// Gives the entries in the file's order, repeated keys included.
pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Entry>, LoadError> {
    let fail =
        |line, reason: &str| LoadError::Syntax { origin: Origin::Line(path.into(), line), reason: reason.into() };
    if bytes.contains(&0) {
        return Err(fail(1, "the file has NUL bytes, so it is UTF-16 or not text; save it as UTF-8"));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = str::from_utf8(bytes).map_or_else(|_| bytes.iter().copied().map(char::from).collect(), String::from);
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    let mut entries = Vec::new();
    while let Some((first, number)) = lines.next() {
        // A lone backslash continues nothing, so the line after it may still be a comment.
        if first.is_empty() || first == "\\" || first.starts_with(['#', '!']) {
            continue;
        }
        let mut line = first.to_owned();
        while line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            line.pop();
            line.push_str(lines.next().map_or("", |(next, _)| next));
        }
        let (key, value) = split(&line);
        let (Some(key), Some(value)) = (unescape(key), unescape(value)) else {
            return Err(fail(number, "\\u must be followed by four hex digits; write a backslash itself as \\\\"));
        };
        entries.push(Entry { key, value, origin: Origin::Line(path.into(), number) });
    }
    Ok(entries)
}

fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    // In UTF-16, as a character beyond it is written as two escapes.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => {
                    units.push((0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))?);
                    continue;
                }
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}
