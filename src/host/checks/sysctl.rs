//! Compares a sysctl with what a check wants of it.

use crate::host::{Change, Finding, Root, files, finding::Check};

#[derive(Clone, Copy)]
pub enum Wanted {
    AtLeast(usize),
    AtMost(usize),
}

/// Of a sysctl with several numbers, such as `tcp_wmem`, it looks at the last, which is the maximum.
/// `context` follows the value in what was found.
pub fn compare(root: &Root, check: &Check, name: &str, wanted: Wanted, context: &str) -> Finding {
    let file = root.join("proc/sys").join(name.replace('.', "/"));
    let from = files::setting(&file).unwrap_or_default();
    let (others, last) = from.split_at(from.rfind(' ').map_or(0, |blank| blank + 1));
    let Ok(value) = last.parse::<usize>() else { return check.cannot_read(&file) };
    let better = match wanted {
        Wanted::AtLeast(least) => value.max(least),
        Wanted::AtMost(most) => value.min(most),
    };
    let change = (better != value).then(|| Change { file, from: from.clone(), to: format!("{others}{better}") });
    check.tunes(format!("{name} is {from}{context}"), change)
}
