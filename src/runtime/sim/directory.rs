//! A directory: the names that a lookup sees, those on the medium, and the unsynced changes between the two.
//! A power cut keeps or undoes each change on its own. A rename within one directory is one change.

use super::{
    Fate,
    chance::Chance,
    file::{Cover, File, Stamp},
    filesystem::OpenFile,
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    mem,
    path::PathBuf,
    rc::{Rc, Weak},
};

/// A file or a directory.
pub(super) struct Node {
    /// Its latest name, by which faults are aimed.
    pub path: RefCell<PathBuf>,
    pub lock: RefCell<Weak<OpenFile>>,
    pub opens: Cell<usize>,
    pub kind: Kind,
}

pub(super) enum Kind {
    File(RefCell<File>),
    Directory(RefCell<Directory>),
}

impl Node {
    pub fn new(path: PathBuf, kind: Kind) -> Rc<Self> {
        Rc::new(Self { path: RefCell::new(path), lock: RefCell::default(), opens: Cell::new(0), kind })
    }
}

type Entries = BTreeMap<String, Rc<Node>>;
/// Names, each with what it leads to from now on.
type Change = Vec<(String, Option<Rc<Node>>)>;

#[derive(Default)]
pub(super) struct Directory {
    live: Entries,
    durable: Entries,
    unsynced: Vec<(Stamp, Change)>,
}

impl Directory {
    pub fn entries(&self) -> &Entries {
        &self.live
    }

    pub fn change(&mut self, stamp: Stamp, change: Change) {
        apply(&mut self.live, change.clone());
        self.unsynced.push((stamp, change));
    }

    pub fn sync(&mut self, cover: Cover) {
        cover.take(&mut self.unsynced).for_each(|change| apply(&mut self.durable, change));
    }

    /// Returns how many changes were unsynced.
    pub fn cut_power(&mut self, fates: &[Fate], chance: &Chance) -> usize {
        let count = self.unsynced.len();
        for (_, change) in mem::take(&mut self.unsynced) {
            // A node has one name, also when only the later of two renames is kept.
            if chance.pick(fates).keeps(chance) {
                for node in change.iter().filter_map(|(_, node)| node.as_ref()) {
                    self.durable.retain(|_, other| !Rc::ptr_eq(node, other));
                }
                apply(&mut self.durable, change);
            }
        }
        self.live = self.durable.clone();
        count
    }
}

fn apply(entries: &mut Entries, change: Change) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name, node),
            None => entries.remove(&name),
        };
    }
}
