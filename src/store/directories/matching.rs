//! Matches the paths that a node has now with the directories that it is known to have had. It does no I/O.
//! - A directory is lost only if no path that is offline could be hiding it.

use crate::{store::directory::Sibling, types::DirectoryId};
use std::path::Path;

/// What was seen at a path.
pub(super) struct Sight {
    pub path: String,
    /// `None` if the path cannot be used.
    pub mount_point: Option<String>,
    pub id: Option<DirectoryId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Present,
    /// A new disk, or a replacement.
    Empty,
    Unmounted,
    Unusable,
}

/// Says what each path is and which directory it stands for, and then which directories are lost.
pub(super) fn judge(
    sights: &[Sight],
    known: &[Sibling],
    mut new_id: impl FnMut() -> DirectoryId,
) -> (Vec<(Verdict, Sibling)>, Vec<Sibling>) {
    let mut missing: Vec<_> = known.iter().filter(|it| sights.iter().all(|sight| sight.id != Some(it.id))).collect();
    let mut judge = |sight: &Sight| {
        let (verdict, mount_point) = match (&sight.mount_point, sight.id) {
            (None, _) => (Verdict::Unusable, known.iter().find(|it| it.path == sight.path).map(|it| &it.mount_point)),
            (Some(now), Some(_)) => (Verdict::Present, Some(now)),
            (Some(now), None) => match known.iter().find(|it| is_unmounted(it, &sight.path, now)) {
                Some(before) => (Verdict::Unmounted, Some(&before.mount_point)),
                None => (Verdict::Empty, Some(now)),
            },
        };
        let (path, mount_point) = (sight.path.clone(), mount_point.map_or("/", String::as_str).into());
        (verdict, Sibling { id: sight.id.unwrap_or_else(&mut new_id), path, mount_point })
    };
    let mut verdicts: Vec<_> = sights.iter().map(&mut judge).collect();

    let replaced =
        |it: &Sibling| verdicts.iter().any(|(verdict, now)| *verdict == Verdict::Empty && now.path == it.path);
    let mut lost: Vec<_> = missing.extract_if(.., |it| replaced(it)).cloned().collect();
    let is_offline = |verdict: &Verdict| matches!(verdict, Verdict::Unmounted | Verdict::Unusable);
    let mut unmatched = Vec::new();
    for (_, offline) in verdicts.iter_mut().filter(|(verdict, _)| is_offline(verdict)) {
        match missing.iter().position(|it| it.path == offline.path) {
            Some(at) => offline.id = missing.remove(at).id,
            None => unmatched.push(offline),
        }
    }
    // Disks may have changed places.
    let displaced = missing.drain(..unmatched.len().min(missing.len()));
    unmatched.into_iter().zip(displaced).for_each(|(offline, displaced)| offline.id = displaced.id);
    lost.extend(missing.into_iter().cloned());
    (verdicts, lost)
}

/// Whether `path`, which is on the mount `now`, would be on the mount of `before` if that were there.
fn is_unmounted(before: &Sibling, path: &str, now: &str) -> bool {
    let was_below = before.path == path || Path::new(path).starts_with(&before.mount_point);
    was_below && before.mount_point != now && Path::new(&before.mount_point).starts_with(now)
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    const NEW: u128 = 9;
    type Seen<'a> = (&'a str, Option<&'a str>, Option<u128>);

    /// The node had directory 1 on the mount /var/a, and 2 on /var/b.
    #[track_caller]
    fn check(seen: &[Seen<'_>], verdicts: &[(Verdict, u128)], lost: &[u128]) -> Vec<Sibling> {
        let sibling = |(id, mount): (u128, &str)| Sibling {
            id: DirectoryId(id),
            path: format!("{mount}/data"),
            mount_point: mount.into(),
        };
        let sight = |&(path, mount_point, id): &Seen<'_>| Sight {
            path: path.into(),
            mount_point: mount_point.map(Into::into),
            id: id.map(DirectoryId),
        };
        let known = [(1, "/var/a"), (2, "/var/b")].map(sibling);
        let found = judge(&Vec::from_iter(seen.iter().map(sight)), &known, || DirectoryId(NEW));
        assert_eq!(Vec::from_iter(found.0.iter().map(|(verdict, it)| (*verdict, it.id.0))), verdicts);
        assert_eq!(Vec::from_iter(found.1.iter().map(|it| it.id.0)), lost);
        found.0.into_iter().map(|(_, sibling)| sibling).collect()
    }

    const A: Seen<'_> = ("/var/a/data", Some("/var/a"), Some(1));

    #[test]
    fn an_empty_mount_is_a_replacement_and_a_missing_one_is_offline() {
        check(&[A, ("/var/b/data", Some("/var/b"), None)], &[(Present, 1), (Empty, NEW)], &[2]);
        check(&[A, ("/var/b/data", None, None)], &[(Present, 1), (Unusable, 2)], &[]);
        for (path, below) in [("/var/b/data", "/"), ("/var/b/data", "/var"), ("/var/b/renamed", "/")] {
            let now = check(&[A, (path, Some(below), None)], &[(Present, 1), (Unmounted, 2)], &[]);
            assert_eq!(now[1].mount_point, "/var/b");
        }
    }

    #[test]
    fn disks_may_change_places_even_while_one_is_missing() {
        let b_for_a = ("/var/a/data", Some("/var/a"), Some(2));
        check(&[b_for_a, ("/var/b/data", Some("/var/b"), Some(1))], &[(Present, 2), (Present, 1)], &[]);
        check(&[b_for_a, ("/var/b/data", Some("/"), None)], &[(Present, 2), (Unmounted, 1)], &[]);
    }

    #[test]
    fn a_directory_that_is_no_longer_listed_is_lost() {
        check(&[A], &[(Present, 1)], &[2]);
        check(&[A, ("/srv/data", Some("/"), None)], &[(Present, 1), (Empty, NEW)], &[2]);
    }
}
