//! Buffers that direct I/O accepts.

use bytes::{Buf, BytesMut};

/// Direct I/O is done in whole blocks of this size, which suits 512- and 4096-byte sectors.
pub const BLOCK: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// An empty buffer that starts on a block boundary and holds at least `capacity` bytes.
pub fn aligned_buffer(capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity + BLOCK);
    realign(&mut buffer);
    buffer
}

/// Moves the start of an empty buffer up to the next block boundary.
pub fn realign(buffer: &mut BytesMut) {
    assert!(buffer.is_empty());
    let skip = buffer.as_ptr().align_offset(BLOCK);
    buffer.resize(skip, 0);
    buffer.advance(skip);
}

/// An aligned buffer on huge pages where the kernel allows: direct I/O then pins a page per 2 MiB, not per 4 KiB.
#[allow(unsafe_code)]
pub fn huge_page_buffer(capacity: usize) -> BytesMut {
    let mut buffer = aligned_buffer(capacity);
    if capacity >= 2 * HUGE_PAGE {
        // SAFETY: the range lies within the buffer and starts on a page, and this advice changes no contents.
        // It is only advice: kernels without transparent huge pages refuse it.
        let _ = unsafe { rustix::mm::madvise(buffer.as_mut_ptr().cast(), capacity, rustix::mm::Advice::LinuxHugepage) };
    }
    buffer
}
