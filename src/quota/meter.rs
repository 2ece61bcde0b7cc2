//! One connection's use of its client's quotas.
//!
//! A connection is held until the charges up to its own last one are paid. What other connections are charged after that
//! does not hold it longer, so they take turns, and a client that has waited as it was told is served at once.

use super::account::Account;
use super::rates::{Client, Quotas};
use crate::metadata::QuotaKey;
use crate::runtime::Instant;
use std::{sync::Arc, time::Duration};

const KEYS: [QuotaKey; 4] =
    [QuotaKey::ProducedBytes, QuotaKey::FetchedBytes, QuotaKey::RequestTime, QuotaKey::Mutations];
/// A smaller debt is not worth a timer, and no response could state it. It stays on the account.
const DELAY_MIN: Duration = Duration::from_millis(1);

/// It reads the clock that it is given only if it has a use for the time.
#[derive(Default)]
pub struct Meter {
    /// `None` until it has had a request while the broker had quotas.
    client: Option<Client>,
    revision: u64,
    /// In the order of `KEYS`.
    tabs: [Option<Tab>; KEYS.len()],
}

struct Tab {
    account: Arc<Account>,
    held_until: Option<Instant>,
    has_charged: bool,
}

impl Meter {
    /// Notes who sent a request. True if that is news.
    #[inline]
    pub fn identify(&mut self, quotas: &Quotas, clock: impl Fn() -> Instant, user: &str, client_id: &[u8]) -> bool {
        let client = quotas.limits_requests.then(|| quotas.client(user, client_id));
        let is_new = client != self.client;
        if is_new {
            self.client = client;
            self.find_accounts(quotas, clock());
        }
        self.follow(quotas, clock);
        is_new
    }

    /// Takes up changed quotas. One that has changed holds the connection no longer.
    #[inline]
    pub fn follow(&mut self, quotas: &Quotas, clock: impl Fn() -> Instant) {
        if self.revision != quotas.revision {
            self.find_accounts(quotas, clock());
        }
    }

    /// Before its first charge to an account, holds the connection for the debt that is there already. Otherwise a client
    /// that connected anew for each request would never wait.
    #[inline]
    pub fn join_queue(&mut self, key: QuotaKey, clock: impl Fn() -> Instant) {
        if let Some(tab) = self.tab_mut(key).filter(|tab| !tab.has_charged) {
            tab.hold(clock(), tab.account.paid_at());
        }
    }

    /// Charges `amount`, and holds the connection until it is paid.
    #[inline]
    pub fn charge(&mut self, key: QuotaKey, clock: impl Fn() -> Instant, amount: u64) {
        if let Some(tab) = self.tab_mut(key) {
            let now = clock();
            tab.hold(now, tab.account.charge(now, amount));
            tab.has_charged = true;
        }
    }

    /// Charges `amount`, and leaves the wait to later requests.
    pub fn charge_without_delay(&self, key: QuotaKey, now: Instant, amount: u64) {
        if let Some(tab) = self.tab(key) {
            tab.account.charge(now, amount);
        }
    }

    /// How much longer the connection is held.
    #[inline]
    pub fn delay(&mut self, clock: impl Fn() -> Instant) -> Option<Duration> {
        let until = self.tabs.iter().flatten().filter_map(|tab| tab.held_until).max()?;
        let delay = until - clock();
        if delay.is_zero() {
            self.tabs.iter_mut().flatten().for_each(|tab| tab.held_until = None);
        }
        Some(delay).filter(|delay| !delay.is_zero())
    }

    #[inline]
    pub fn per_second(&self, key: QuotaKey) -> Option<f64> {
        self.tab(key).map(|tab| tab.account.rate.per_second)
    }

    /// What may be charged without a debt. Negative if there is one.
    pub fn balance(&self, key: QuotaKey, now: Instant) -> Option<f64> {
        self.tab(key).map(|tab| tab.account.balance(now))
    }

    #[inline]
    fn tab(&self, key: QuotaKey) -> Option<&Tab> {
        self.tabs.get(key as usize)?.as_ref()
    }

    #[inline]
    fn tab_mut(&mut self, key: QuotaKey) -> Option<&mut Tab> {
        self.tabs.get_mut(key as usize)?.as_mut()
    }

    #[cold]
    fn find_accounts(&mut self, quotas: &Quotas, now: Instant) {
        self.revision = quotas.revision;
        for key in KEYS {
            let account = self.client.and_then(|client| quotas.account(now, key, client));
            let tab = &mut self.tabs[key as usize];
            if account.as_ref().map(Arc::as_ptr) != tab.as_ref().map(|tab| Arc::as_ptr(&tab.account)) {
                *tab = account.map(|account| Tab { account, held_until: None, has_charged: false });
            }
        }
    }
}

impl Tab {
    fn hold(&mut self, now: Instant, until: Instant) {
        self.held_until = (until - now >= DELAY_MIN).then_some(until);
    }
}
