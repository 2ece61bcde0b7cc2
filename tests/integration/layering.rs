//! The rules of `docs/architecture.md` about which module may know which.

use crate::harness::files_under;
use std::{collections::BTreeSet, fs, path::Path};

/// From the ground up. A module may import those on lower floors, and those to its left.
const FLOORS: &[&[&str]] = &[
    &["types"],
    &["host", "runtime", "metrics", "batch", "protocol", "config", "metadata"],
    &["quota", "producer", "replica", "group", "controller", "compaction", "store", "net", "peer"],
    &["mailbox", "shard", "coordinator", "quorum", "cluster"],
    &["client", "api"],
    &["bench", "server"],
    &["cli"],
];

fn rank(module: &str) -> Option<usize> {
    FLOORS.iter().copied().flatten().position(|name| *name == module)
}

struct Source {
    path: String,
    module: String,
    /// Without comments, whose links may point anywhere.
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = files_under(&root).into_iter().filter(|file| file.extension().is_some_and(|end| end == "rs"));
    let sources = files.map(|file| {
        let path = file.strip_prefix(&root).unwrap().display().to_string();
        let text = fs::read_to_string(&file).unwrap();
        Source {
            module: path.split(['/', '.']).next().unwrap().to_owned(),
            code: text.lines().filter(|line| !line.trim_start().starts_with("//")).collect(),
            path,
        }
    });
    sources.filter(|source| !["lib", "main"].contains(&source.module.as_str())).collect()
}

/// The modules that code reaches through `crate::`, also in `crate::{a, b::{c, d}}`.
fn imports(code: &str) -> BTreeSet<&str> {
    fn first_word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut modules = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        modules.insert(first_word(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(c, '{' | ',') {
                modules.insert(first_word(&path[at + 1..]));
            }
        }
    }
    modules.remove("");
    modules
}

#[test]
fn nested_imports_are_found() {
    let code = "use crate::{ api::{net, x}, store, }; fn f(a: u8, b: u8) { crate::shard::g(a, b) }";
    assert_eq!(imports(code), BTreeSet::from(["api", "shard", "store"]));
}

#[test]
fn imports_point_down_and_left() {
    let mut wrong = Vec::new();
    for Source { path, module, code } in sources() {
        let own = rank(&module).unwrap_or_else(|| panic!("{module} has no place in FLOORS"));
        let above = imports(&code).into_iter().filter(|import| rank(import).is_some_and(|rank| rank > own));
        wrong.extend(above.map(|import| format!("{path} imports {import}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn only_the_runtime_names_the_executor_and_the_ring() {
    let wrong: Vec<_> = sources()
        .into_iter()
        .filter(|source| source.module != "runtime")
        .filter(|source| ["glommio::", "io_uring::"].iter().any(|name| source.code.contains(name)))
        .map(|source| source.path)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
