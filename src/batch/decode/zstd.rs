//! Zstandard frames. A small one is decoded in one call, which needs no window and saves the copy out of it.

use super::{SLICE_BYTES, Scratch, WINDOW_BYTES_MAX, ensure};
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

/// Checked for each frame, since the library also reads formats from before 1.0 that consumers cannot.
const MAGIC: [u8; 4] = 0xfd2f_b528_u32.to_le_bytes();

const ONE_CALL_BYTES_MAX: usize = 4 * SLICE_BYTES;

pub(super) type Context = DCtx<'static>;

pub(super) fn context() -> Context {
    let mut context = DCtx::create();
    context.set_parameter(DParameter::WindowLogMax(WINDOW_BYTES_MAX.ilog2())).expect("the window is in zstd's range");
    context
}

#[derive(Default)]
pub(super) struct Stream {
    in_frame: bool,
}

impl Stream {
    pub fn is_between_frames(&self) -> bool {
        !self.in_frame
    }

    pub fn next<'s>(&mut self, input: &mut &[u8], context: &mut Context, scratch: &'s mut Scratch) -> Option<&'s [u8]> {
        let out = scratch.room(ONE_CALL_BYTES_MAX);
        if !self.in_frame {
            ensure(input.starts_with(&MAGIC))?;
            if let Some(size) = in_one_call(input, context, out) {
                return Some(&out[..size]);
            }
            context.reset(ResetDirective::SessionOnly).ok()?;
        }
        let mut source = InBuffer::around(&input[..input.len().min(SLICE_BYTES)]);
        let mut target = OutBuffer::around(&mut out[..SLICE_BYTES]);
        self.in_frame = context.decompress_stream(&mut target, &mut source).ok()? != 0;
        let (read, written) = (source.pos(), target.pos());
        ensure(read > 0 || written > 0)?;
        *input = &input[read..];
        Some(&out[..written])
    }
}

/// Fails without consuming anything if the frame is large or bad; streaming then tells which. Java's frames do not
/// state their size, so trying is the only way to know.
fn in_one_call(input: &mut &[u8], context: &mut Context, out: &mut [u8]) -> Option<usize> {
    let front = &input[..input.len().min(SLICE_BYTES)];
    ensure(zstd_safe::get_frame_content_size(front).ok()?.is_none_or(|size| size <= out.len() as u64))?;
    let (frame, rest) = input.split_at_checked(zstd_safe::find_frame_compressed_size(front).ok()?)?;
    let size = context.decompress(out, frame).ok()?;
    *input = rest;
    Some(size)
}
