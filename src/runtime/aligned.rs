//! Buffers that direct I/O accepts.
#![allow(unsafe_code)]

use bytes::{Buf, BytesMut};
use rustix::mm::{Advice, madvise};

/// Direct I/O is done in whole blocks of this size, which suits 512- and 4096-byte sectors.
pub const BLOCK: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// An empty buffer that starts on a block boundary and holds at least `capacity` bytes.
pub fn aligned_buffer(capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity + BLOCK);
    align(&mut buffer, BLOCK);
    buffer
}

/// An aligned buffer of exactly `capacity` bytes. With `huge_pages`, if it is a multiple of them and the kernel allows,
/// direct I/O pins a page per 2 MiB instead of 4 KiB, but the first touch of each stalls the thread while it is cleared.
pub fn chunk_buffer(capacity: usize, huge_pages: bool) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity + chunk_alignment(capacity));
    assert!(reclaim_chunk(&mut buffer, capacity));
    if chunk_alignment(capacity) == HUGE_PAGE {
        let advice = if huge_pages { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // SAFETY: the range lies within the buffer and starts on a page, and this advice changes no contents.
        // It is only advice: kernels without transparent huge pages refuse it.
        let _ = unsafe { madvise(buffer.as_mut_ptr().cast(), capacity, advice) };
    }
    buffer
}

/// Makes the empty rest of a [`chunk_buffer`] whole again. False while parts that were split off it are still held.
pub fn reclaim_chunk(buffer: &mut BytesMut, capacity: usize) -> bool {
    let alignment = chunk_alignment(capacity);
    if !buffer.try_reclaim(capacity + alignment) {
        return false;
    }
    align(buffer, alignment);
    drop(buffer.split_off(capacity));
    true
}

fn chunk_alignment(capacity: usize) -> usize {
    if capacity.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { BLOCK }
}

fn align(buffer: &mut BytesMut, alignment: usize) {
    let skip = buffer.as_ptr().align_offset(alignment);
    assert!(buffer.is_empty() && skip <= buffer.capacity());
    // SAFETY: these bytes are within the capacity, and are skipped unread. Filling them would touch their pages.
    unsafe { buffer.set_len(skip) };
    buffer.advance(skip);
}
