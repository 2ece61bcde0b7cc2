//! The bytes of the journal: a seal in the first block, then batches of items, each padded to whole blocks.
//!
//! - A batch is synced before the next is written, and no synced batch is written again. So only the last can be torn.
//! - The seal says how much of the file was synced. It tells a torn batch, which nobody relied on, from a damaged one.
//!   It is written after their sync, so a crash may leave it old or unreadable, but never too high.

use super::contents::Item;
use crate::runtime::{self, BLOCK};
use crate::store::envelope;
use bytes::Bytes;
use rkyv::{Archive, Deserialize, Serialize};

pub const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"PSTKMLOG";

/// The same in every version.
#[derive(Archive, Serialize, Deserialize)]
struct BatchHead {
    version: u32,
    position: u64,
    items: u64,
}

pub enum Unreadable {
    Damaged { at: usize },
    Version(u32),
}

pub struct Parsed {
    pub items: Vec<Item>,
    /// Where the last whole batch ends.
    pub end: usize,
    /// Whether all of the file is known to have been synced.
    pub is_sealed: bool,
}

pub fn seal(synced_bytes: u64) -> Vec<u8> {
    let mut block = Vec::with_capacity(BLOCK);
    envelope::encode(&synced_bytes, &mut block);
    block.resize(BLOCK, 0);
    block
}

pub async fn batch(position: u64, items: &[Item]) -> Bytes {
    encode(Vec::new(), position, items).await.into()
}

pub async fn whole_file(items: &[Item]) -> Bytes {
    let mut file = encode(vec![0; BLOCK], BLOCK as u64, items).await;
    let seal = seal(file.len() as u64);
    file[..BLOCK].copy_from_slice(&seal);
    file.into()
}

async fn encode(mut out: Vec<u8>, position: u64, items: &[Item]) -> Vec<u8> {
    out.extend(MAGIC);
    envelope::encode(&BatchHead { version: VERSION, position, items: items.len() as u64 }, &mut out);
    for item in items {
        envelope::encode(item, &mut out);
        if let Item::Piece(_) = item {
            runtime::pace().await;
        }
    }
    out.resize(out.len().next_multiple_of(BLOCK), 0);
    out
}

pub fn parse(file: &[u8]) -> Result<Parsed, Unreadable> {
    let sealed = envelope::decode::<u64>(&mut &*file).unwrap_or(0);
    let (mut items, mut end) = (Vec::new(), BLOCK);
    while let Some((head, mut rest)) = head_at(file, end) {
        if head.version != VERSION {
            return Err(Unreadable::Version(head.version));
        }
        let batch: Result<Vec<Item>, _> = (0..head.items).map(|_| envelope::decode(&mut rest)).collect();
        let Ok(batch) = batch else { break };
        items.extend(batch);
        end = (file.len() - rest.len()).next_multiple_of(BLOCK);
    }
    let has_later_batch = (end + BLOCK..file.len()).step_by(BLOCK).any(|at| head_at(file, at).is_some());
    if items.is_empty() || (end as u64) < sealed || has_later_batch {
        return Err(Unreadable::Damaged { at: end });
    }
    Ok(Parsed { items, end, is_sealed: sealed == end as u64 && end == file.len() })
}

fn head_at(file: &[u8], position: usize) -> Option<(BatchHead, &[u8])> {
    let mut rest = file.get(position..)?.strip_prefix(MAGIC)?;
    let head: BatchHead = envelope::decode(&mut rest).ok()?;
    (head.position == position as u64).then_some((head, rest))
}
