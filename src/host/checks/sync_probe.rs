//! Times commits as a store makes them: a direct write over allocated space, then `fdatasync`.
//! The file has no name, so no broker sees it, and nothing is left even if we are killed.
//! It uses plain system calls, so it works where io_uring does not.

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    time::{Duration, Instant},
};

const BLOCKS: usize = 16;
const COMMITS_MAX: usize = 100;
const TIME_MAX: Duration = Duration::from_millis(500);

#[repr(align(4096))]
struct Block([u8; 4096]);

/// Sorted, and never empty.
pub fn time_commits(folder: &Path) -> io::Result<Vec<Duration>> {
    let file = File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE | libc::O_DIRECT).open(folder)?;
    // A drive may take a short cut for zeros.
    let mut block = Block([0; 4096]);
    fastrand::fill(&mut block.0);
    let write = |number: usize| file.write_all_at(&block.0, (number % BLOCKS * block.0.len()) as u64);
    (0..BLOCKS).try_for_each(write)?;
    file.sync_all()?;

    let (deadline, mut times) = (Instant::now() + TIME_MAX, Vec::new());
    for number in 0..COMMITS_MAX {
        let start = Instant::now();
        write(number)?;
        file.sync_data()?;
        times.push(start.elapsed());
        if Instant::now() > deadline {
            break;
        }
    }
    times.sort();
    Ok(times)
}
