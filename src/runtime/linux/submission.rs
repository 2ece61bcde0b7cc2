//! Operations as io_uring entries, and their results.

use crate::runtime::{
    net::PIECES_MAX,
    operation::{Completion, Operation, Readiness},
};
use io_uring::{
    opcode,
    squeue::{Entry, Flags},
    types::{Fd, FsyncFlags},
};
use socket2::SockAddr;
use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};

const CWD: Fd = Fd(libc::AT_FDCWD);
/// The most that the kernel moves in one read or write, in whole blocks.
const TRANSFER_MAX: usize = 1 << 30;

/// Arguments that the kernel reads through pointers.
#[derive(Default)]
pub(super) struct Scratch {
    message: Option<libc::msghdr>,
    pieces: Vec<libc::iovec>,
    peer: Option<SockAddr>,
}

/// The entry for an operation, and one linked after it. Either way there is exactly one completion, which for a
/// zero-copy send may announce a notification.
pub(super) fn entries<'a>(
    operation: &mut Operation,
    scratch: impl FnOnce() -> &'a mut Scratch,
) -> (Entry, Option<Entry>) {
    let length32 = |length: usize| length.min(TRANSFER_MAX) as u32;
    let entry = match operation {
        Operation::Accept { listener } => {
            let nowhere = std::ptr::null_mut();
            opcode::Accept::new(Fd(listener.raw), nowhere, nowhere.cast()).flags(libc::SOCK_CLOEXEC).build()
        }
        Operation::Connect { socket, peer } => {
            let peer = scratch().peer.insert((*peer).into());
            opcode::Connect::new(Fd(socket.raw), peer.as_ptr().cast(), peer.len()).build()
        }
        Operation::Receive { socket, buffer } => {
            let room = buffer.spare_capacity_mut();
            opcode::Recv::new(Fd(socket.raw), room.as_mut_ptr().cast(), length32(room.len())).build()
        }
        Operation::Send { socket, gather, zero_copy } => {
            let (socket, flags) = (Fd(socket.raw), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
            if gather.pieces().nth(1).is_some() {
                let scratch = scratch();
                scratch.pieces.clear();
                let iovec = |piece: &[u8]| libc::iovec { iov_base: piece.as_ptr() as *mut _, iov_len: piece.len() };
                scratch.pieces.extend(gather.pieces().take(PIECES_MAX).map(iovec));
                // SAFETY: a `msghdr` of zeros is an empty message.
                let message = scratch.message.insert(unsafe { std::mem::zeroed() });
                (message.msg_iov, message.msg_iovlen) = (scratch.pieces.as_mut_ptr(), scratch.pieces.len() as _);
                match zero_copy {
                    true => opcode::SendMsgZc::new(socket, message).flags(flags as u32).build(),
                    false => opcode::SendMsg::new(socket, message).flags(flags as u32).build(),
                }
            } else {
                let bytes = gather.pieces().next().unwrap_or_default();
                match zero_copy {
                    true => opcode::SendZc::new(socket, bytes.as_ptr(), length32(bytes.len())).flags(flags).build(),
                    false => opcode::Send::new(socket, bytes.as_ptr(), length32(bytes.len())).flags(flags).build(),
                }
            }
        }
        Operation::Await { descriptor, readiness } => {
            let events = match readiness {
                Readiness::Readable => libc::POLLIN,
                Readiness::Writable => libc::POLLOUT,
                Readiness::Closed => libc::POLLRDHUP,
            };
            opcode::PollAdd::new(Fd(descriptor.raw), events as u32).build()
        }
        Operation::Read { file, buffer, length, position } => {
            let room = &mut buffer.spare_capacity_mut()[..*length];
            opcode::Read::new(Fd(file.raw), room.as_mut_ptr().cast(), length32(room.len())).offset(*position).build()
        }
        Operation::Write { file, bytes, position, sync } => {
            let write = opcode::Write::new(Fd(file.raw), bytes.as_ptr(), length32(bytes.len())).offset(*position);
            if *sync {
                assert!(bytes.len() <= TRANSFER_MAX);
                // A short or failed write breaks the link and reports alone; a whole one leaves it to the sync.
                let datasync = opcode::Fsync::new(Fd(file.raw)).flags(FsyncFlags::DATASYNC).build();
                return (write.build().flags(Flags::IO_LINK | Flags::SKIP_SUCCESS), Some(datasync));
            }
            write.build()
        }
        Operation::Sync { file, data_only } => {
            let flags = if *data_only { FsyncFlags::DATASYNC } else { FsyncFlags::empty() };
            opcode::Fsync::new(Fd(file.raw)).flags(flags).build()
        }
        Operation::Allocate { file, length } => opcode::Fallocate::new(Fd(file.raw), *length).build(),
        Operation::Open { path, flags } => opcode::OpenAt::new(CWD, path.as_ptr()).flags(*flags).mode(0o666).build(),
        Operation::Rename { from, to } => opcode::RenameAt::new(CWD, from.as_ptr(), CWD, to.as_ptr()).build(),
        Operation::Remove { path } => opcode::UnlinkAt::new(CWD, path.as_ptr()).build(),
        Operation::CreateDir { path } => opcode::MkDirAt::new(CWD, path.as_ptr()).mode(0o777).build(),
    };
    (entry, None)
}

pub(super) fn complete(mut operation: Operation, result: i32) -> Completion {
    let Ok(mut count) = usize::try_from(result) else {
        return Completion { result: Err(io::Error::from_raw_os_error(-result)), operation };
    };
    match &mut operation {
        // SAFETY: the kernel has filled that much of the spare capacity that it was given.
        Operation::Receive { buffer, .. } | Operation::Read { buffer, .. } => unsafe {
            buffer.set_len(buffer.len() + count);
        },
        // Zero is the sync's success: a write to a file moves at least a byte or fails.
        Operation::Write { bytes, sync: true, .. } if count == 0 => count = bytes.len(),
        _ => {}
    }
    Completion { result: Ok(count), operation }
}

/// Releases what a completed operation gained, when nobody waits for it.
pub(super) fn discard(operation: Operation, result: i32) {
    if matches!(operation, Operation::Accept { .. } | Operation::Open { .. }) && result >= 0 {
        // SAFETY: the result is a new descriptor that nothing else knows.
        drop(unsafe { OwnedFd::from_raw_fd(result) });
    }
}
