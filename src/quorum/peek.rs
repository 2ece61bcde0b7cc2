//! Reads a metadata log without changing or locking anything, for the tools that only want names from it.

use super::{contents::Contents, layout};
use crate::{metadata::Image, runtime::fs};
use std::path::Path;

/// The newest metadata in a node's directory, committed or not. `None` if it has none that can be read.
pub async fn peek_image(dir: &Path) -> Option<Image> {
    let parsed = layout::parse(&fs::read(&dir.join("metadata/log")).await.ok()?).ok()?;
    let (image, _) = Contents::from_items(parsed.items).ok()?.latest().ok()??;
    Some(image)
}
