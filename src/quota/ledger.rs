//! A broker's accounts. It keeps those that connections hold, and a bounded number of others, so that a client
//! does not lose its debt by connecting again.

use super::account::{Account, Rate};
use crate::runtime::Instant;
use rustc_hash::FxHashMap;
use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, Mutex},
};

/// How many accounts that no connection holds outlast a sweep, and how many are opened between two sweeps.
pub(super) const UNHELD_MAX: usize = 4096;

/// Stands for a name. Its key is secret, so a client cannot choose a name that collides with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(u64);

#[derive(Default)]
pub(super) struct Ledger {
    hasher: RandomState,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    accounts: FxHashMap<Fingerprint, Arc<Account>>,
    opened_since_sweep: usize,
}

impl Ledger {
    pub fn fingerprint(&self, name: impl Hash) -> Fingerprint {
        Fingerprint(self.hasher.hash_one(name))
    }

    /// Another rate gives another account, so a changed quota does not inherit a debt that was reckoned at the old one.
    pub fn account(&self, now: Instant, holder: impl Hash, rate: Rate) -> Arc<Account> {
        let name = self.fingerprint((holder, rate.per_second.to_bits()));
        let mut book = self.book.lock().expect("a panic ends the process");
        if let Some(account) = book.accounts.get(&name) {
            return account.clone();
        }
        if book.opened_since_sweep == UNHELD_MAX {
            book.sweep(now);
        }
        book.opened_since_sweep += 1;
        book.accounts.entry(name).or_insert(Arc::new(Account::new(rate))).clone()
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.book.lock().unwrap().accounts.len()
    }
}

impl Book {
    /// Of the accounts that nobody holds, drops the full ones, and then those that are nearest to full.
    fn sweep(&mut self, now: Instant) {
        let is_held = |account: &Arc<Account>| Arc::strong_count(account) > 1;
        let unheld = self.accounts.values().filter(|account| !is_held(account));
        let mut full_at: Vec<_> = unheld.map(|account| account.full_at()).collect();
        let last_dropped = full_at.len().checked_sub(UNHELD_MAX + 1);
        let cutoff = last_dropped.map_or(now, |at| now.max(*full_at.select_nth_unstable(at).1));
        self.accounts.retain(|_, account| is_held(account) || account.full_at() > cutoff);
        self.opened_since_sweep = 0;
    }
}
