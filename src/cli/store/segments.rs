//! Writes batches as Kafka's segment files. Kafka makes their indexes itself when it finds none.

use crate::{batch::Header, types::Offset};
use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Component, Path, PathBuf},
};

pub struct Segments {
    dir: PathBuf,
    bytes_max: u64,
    open: Option<Segment>,
}

struct Segment {
    path: PathBuf,
    file: BufWriter<File>,
    base_offset: Offset,
    bytes: u64,
}

impl Segments {
    /// `dir` must be new or empty, and lie outside `source`.
    pub fn create(dir: &Path, source: &Path, bytes_max: u64) -> io::Result<Self> {
        let absolute = std::path::absolute(dir)?;
        let existing = absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&absolute);
        if absolute.components().skip(existing.components().count()).any(|part| part == Component::ParentDir) {
            return Err(io::Error::other(format!("{} has .. after a directory that does not exist", dir.display())));
        }
        if existing.canonicalize()?.starts_with(source.canonicalize()?) {
            return Err(io::Error::other(format!("{} lies in the broker's directory; choose another", dir.display())));
        }
        fs::create_dir_all(dir).map_err(|error| failed("create", dir, error))?;
        if fs::read_dir(dir).map_err(|error| failed("list", dir, error))?.next().is_some() {
            return Err(io::Error::other(format!("{} is not empty; choose another", dir.display())));
        }
        Ok(Self { dir: dir.into(), bytes_max, open: None })
    }

    pub fn append(&mut self, header: &Header, bytes: &[u8]) -> io::Result<()> {
        // Kafka's index holds offsets as 31 bits above the segment's first.
        let is_full = |open: &Segment| {
            open.bytes + bytes.len() as u64 > self.bytes_max || header.end().0 - open.base_offset.0 > i32::MAX.into()
        };
        if self.open.as_ref().is_some_and(is_full) {
            self.end_segment()?;
        }
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let path = self.dir.join(format!("{:020}.log", header.base_offset.0));
                let file = File::create_new(&path).map_err(|error| failed("create", &path, error))?;
                let file = BufWriter::with_capacity(1 << 20, file);
                none.insert(Segment { path, file, base_offset: header.base_offset, bytes: 0 })
            }
        };
        open.bytes += bytes.len() as u64;
        open.file.write_all(bytes).map_err(|error| failed("write", &open.path, error))
    }

    /// Syncs the open file, and prints its path.
    pub fn end_segment(&mut self) -> io::Result<()> {
        let Some(Segment { path, mut file, .. }) = self.open.take() else { return Ok(()) };
        file.flush().and_then(|()| file.get_ref().sync_all()).map_err(|error| failed("write", &path, error))?;
        // A closed pipe must not pass for a finished dump.
        writeln!(io::stdout(), "{}", path.display()).map_err(|error| failed("print", &path, error))
    }
}

fn failed(action: &str, path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot {action} {}: {error}", path.display()))
}
