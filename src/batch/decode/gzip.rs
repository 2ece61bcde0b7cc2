//! Gzip members (RFC 1952). The framing is read here because the library's readers allocate an inflater per stream.

use super::{SLICE_BYTES, Scratch, ensure, take};
use flate2::{Crc, Decompress, FlushDecompress, Status};

const HEADER_CRC: u8 = 1 << 1;
const EXTRA: u8 = 1 << 2;
const NAME: u8 = 1 << 3;
const COMMENT: u8 = 1 << 4;
const RESERVED: u8 = 0b1110_0000;

#[derive(Default)]
pub(super) struct Stream {
    /// The checksum and length of the open member's output.
    member: Option<Crc>,
}

impl Stream {
    pub fn is_between_members(&self) -> bool {
        self.member.is_none()
    }

    pub fn next<'s>(
        &mut self,
        input: &mut &[u8],
        inflater: &mut Decompress,
        scratch: &'s mut Scratch,
    ) -> Option<&'s [u8]> {
        if self.member.is_none() {
            skip_header(input)?;
            inflater.reset(false);
        }
        let crc = self.member.get_or_insert_with(Crc::new);
        let out = scratch.room(SLICE_BYTES);
        let (read_before, written_before) = (inflater.total_in(), inflater.total_out());
        let status = inflater.decompress(&input[..input.len().min(SLICE_BYTES)], out, FlushDecompress::None).ok()?;
        let read = (inflater.total_in() - read_before) as usize;
        let piece = &out[..(inflater.total_out() - written_before) as usize];
        *input = &input[read..];
        crc.update(piece);
        if status == Status::StreamEnd {
            ensure(take(input)? == crc.sum().to_le_bytes() && take(input)? == crc.amount().to_le_bytes())?;
            self.member = None;
        } else {
            ensure(read > 0 || !piece.is_empty())?;
        }
        Some(piece)
    }
}

fn skip_header(input: &mut &[u8]) -> Option<()> {
    let start = *input;
    let [0x1f, 0x8b, 8, flags, ..] = take::<10>(input)? else { return None };
    ensure(flags & RESERVED == 0)?;
    if flags & EXTRA != 0 {
        let length = u16::from_le_bytes(take(input)?);
        input.split_off(..usize::from(length))?;
    }
    for text in [NAME, COMMENT] {
        if flags & text != 0 {
            input.split_off(..=input.iter().position(|&byte| byte == 0)?)?;
        }
    }
    if flags & HEADER_CRC != 0 {
        let mut crc = Crc::new();
        crc.update(&start[..start.len() - input.len()]);
        ensure(take(input)? == (crc.sum() as u16).to_le_bytes())?;
    }
    Some(())
}
