//! A socket of our runtime, as hyper reads and writes one.

use crate::runtime::net::{Gather, Socket};
use bytes::BytesMut;
use futures_util::{FutureExt, future::LocalBoxFuture};
use hyper::rt::{Read, ReadBufCursor, Write};
use std::{
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

const RECEIVE_BYTES: usize = 4 << 10;
const SEND_BYTES_MAX: usize = 64 << 10;

/// An operation owns its buffer until it completes, so bytes are copied both ways.
pub(super) struct Stream {
    socket: Rc<Socket>,
    unread: BytesMut,
    receiving: Option<LocalBoxFuture<'static, io::Result<BytesMut>>>,
    sending: Option<LocalBoxFuture<'static, io::Result<()>>>,
}

impl Stream {
    pub fn new(socket: Socket) -> Self {
        Self { socket: Rc::new(socket), unread: BytesMut::new(), receiving: None, sending: None }
    }
}

impl Read for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, mut out: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        let Self { socket, unread, receiving, .. } = self.get_mut();
        if unread.is_empty() {
            let receive = receiving.get_or_insert_with(|| {
                let (socket, mut buffer) = (socket.clone(), BytesMut::with_capacity(RECEIVE_BYTES));
                Box::pin(async move { socket.receive(&mut buffer).await.map(|_| buffer) })
            });
            let received = ready!(receive.poll_unpin(context));
            *receiving = None;
            *unread = received?;
        }
        let length = unread.len().min(out.remaining());
        out.put_slice(&unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let length = bytes.len().min(SEND_BYTES_MAX);
        let (socket, mut gather) = (self.socket.clone(), Gather::from(bytes[..length].to_vec()));
        self.sending = Some(Box::pin(async move { socket.send_all(&mut gather).await }));
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(send) = &mut self.sending else { return Poll::Ready(Ok(())) };
        let sent = ready!(send.poll_unpin(context));
        self.sending = None;
        Poll::Ready(sent)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
