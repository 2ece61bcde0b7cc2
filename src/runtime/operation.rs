//! I/O operations. Each owns its buffers and descriptors from submission to completion, so dropping its future is safe.

use super::{
    gather::Gather,
    platform::{self, Platform},
};
use bytes::{Bytes, BytesMut};
use std::{
    ffi::CString,
    io,
    net::SocketAddr,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

pub(super) enum Operation {
    /// Completes with the new socket's descriptor.
    Accept {
        listener: Rc<Descriptor>,
    },
    Connect {
        socket: Rc<Descriptor>,
        peer: SocketAddr,
    },
    /// Appends to `buffer`, up to its capacity. Completes with 0 at the end of the stream.
    Receive {
        socket: Rc<Descriptor>,
        buffer: BytesMut,
    },
    /// Sends what the socket takes at once, or fails with `WouldBlock`. The caller advances `gather`.
    /// With `zero_copy` the kernel reads `gather` after the completion too, so the platform may not give it back.
    Send {
        socket: Rc<Descriptor>,
        gather: Gather,
        zero_copy: bool,
    },
    Await {
        descriptor: Rc<Descriptor>,
        readiness: Readiness,
    },
    /// Appends up to `length` bytes to `buffer`.
    Read {
        file: Rc<Descriptor>,
        buffer: BytesMut,
        length: usize,
        position: u64,
    },
    /// With `sync`, a whole write is followed by `fdatasync`, whose failure is the operation's.
    Write {
        file: Rc<Descriptor>,
        bytes: Bytes,
        position: u64,
        sync: bool,
    },
    /// `fsync`, or with `data_only`, `fdatasync`.
    Sync {
        file: Rc<Descriptor>,
        data_only: bool,
    },
    Allocate {
        file: Rc<Descriptor>,
        length: u64,
    },
    /// Takes the flags of `open(2)`, and completes with the descriptor.
    Open {
        path: CString,
        flags: i32,
    },
    Rename {
        from: CString,
        to: CString,
    },
    Remove {
        path: CString,
    },
    CreateDir {
        path: CString,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Readable,
    Writable,
    /// The peer has closed its end.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OperationId(pub u64);

pub(super) struct Completion {
    pub result: io::Result<usize>,
    pub operation: Operation,
}

impl Operation {
    pub fn submit(self) -> InFlight {
        InFlight(Some(platform::with(|platform| platform.submit(self))))
    }

    pub async fn run(self) -> io::Result<usize> {
        self.submit().await.result
    }
}

pub(super) struct InFlight(Option<OperationId>);

impl InFlight {
    pub fn id(&self) -> Option<OperationId> {
        self.0
    }
}

impl Future for InFlight {
    type Output = Completion;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Completion> {
        let id = self.0.expect("polled after completion");
        let completion = platform::with(|platform| platform.poll(id, context.waker()));
        completion.map_or(Poll::Pending, |completion| {
            self.0 = None;
            Poll::Ready(completion)
        })
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            platform::if_running(|platform| platform.abandon(id));
        }
    }
}

/// An open file or socket, closed when the last operation on it is over.
pub(super) struct Descriptor {
    pub raw: i32,
    is_file: bool,
    platform: Rc<dyn Platform>,
}

impl Descriptor {
    pub fn adopt(raw: i32) -> Rc<Self> {
        Rc::new(Self { raw, is_file: false, platform: platform::current() })
    }

    pub fn adopt_file(raw: i32) -> Rc<Self> {
        Rc::new(Self { raw, is_file: true, platform: platform::current() })
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.is_file { self.platform.close_file(self.raw) } else { self.platform.close(self.raw) }
    }
}
