//! Reading and writing the small files of `/proc` and `/sys`, or of a copy of them.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

/// The folder that holds `proc` and `sys`, without symbolic links.
#[derive(Clone)]
pub struct Root(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("{} has no folders proc and sys; give --root a folder that holds a copy of both", .0.display())]
pub struct NotARoot(PathBuf);

impl Root {
    pub fn real() -> Self {
        Self("/".into())
    }

    pub fn at(path: &Path) -> Result<Self, NotARoot> {
        let root = path.canonicalize().ok().filter(|root| root.join("proc").is_dir() && root.join("sys").is_dir());
        root.map(Self).ok_or_else(|| NotARoot(path.into()))
    }

    pub(super) fn join(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.join(relative)
    }

    /// Writes a kernel file that exists. No link leads it out of this root, so a copy cannot change the real host.
    pub(super) fn write(&self, file: &Path, value: &str) -> io::Result<()> {
        let file = file.canonicalize()?;
        if !["proc", "sys"].iter().any(|tree| file.starts_with(self.join(tree))) {
            return Err(io::Error::other(format!("it leads to {}, outside proc and sys", file.display())));
        }
        // The kernel takes a value only in a single write.
        fs::File::options().write(true).truncate(true).open(file)?.write_all(format!("{value}\n").as_bytes())
    }
}

/// A file's text, trimmed. `None` if this kernel lacks the file, or hides it from us.
pub(super) fn read(file: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).trim().into())
}

/// What a file is set to, in the form that it takes in a write. A file that lists choices has that one in brackets.
pub(super) fn setting(file: impl AsRef<Path>) -> Option<String> {
    let text = read(file)?;
    let chosen = text.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(&*text, |(chosen, _)| chosen);
    Some(Vec::from_iter(chosen.split_whitespace()).join(" "))
}

/// Whether a file that lists choices has this one.
pub(super) fn offers(file: impl AsRef<Path>, choice: &str) -> bool {
    read(file).is_some_and(|text| text.split([' ', '[', ']']).any(|word| word == choice))
}

/// What a folder holds, with `policy2` before `policy10`. Empty if it cannot be read.
pub(super) fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

pub(super) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
