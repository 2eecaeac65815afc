//! The two ways to run the campaign, and the gateways' settings in each.

use std::sync::LazyLock;
use std::time::Duration;

use crate::callers::{DEAD_LETTERS, ORDERS, SCRATCH};
use crate::support::TIMEOUT;
use crate::{errands, events, redrives};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Times and budgets are cut, so that a fault of a few seconds outlasts them and many faults fit in a run.
    Short,
    /// No time or size is changed. Some faults last a minute, and each meets a burst of writes.
    Defaults,
}

pub fn mode() -> Mode {
    static MODE: LazyLock<Mode> = LazyLock::new(|| {
        if std::env::var_os("POSTERN_CAMPAIGN_DEFAULTS").is_some() { Mode::Defaults } else { Mode::Short }
    });
    *MODE
}

impl Mode {
    pub fn pick<T>(self, short: T, defaults: T) -> T {
        if self == Self::Short { short } else { defaults }
    }

    pub fn lease(self) -> Duration {
        Duration::from_secs(self.pick(4, 30))
    }

    /// The short mode's is its budget, its idempotency keys, what groups may fetch ahead, and 80 MiB for a debug build.
    pub fn memory_cap(self) -> u64 {
        self.pick(16 + 8 + 32 + 80, 192) << 20
    }

    /// How long after a fault all must work again. A join that is never answered is awaited for `max_poll_interval`.
    pub fn patience(self) -> Duration {
        TIMEOUT * self.pick(2, 4)
    }

    pub fn config(self, gateway: usize, push_address: &str, database: &str) -> String {
        let cut = self.pick(
            "memory_budget = '16MiB'
            kafka = { 'socket.timeout.ms' = 10000, 'request.timeout.ms' = 8000 }
            producer = { delivery_timeout = '8s', idempotency_memory = '8MiB', idempotency_ttl = '2m' }
            transactions.timeout = '8s'
            consumer = { lease = '4s', drain_timeout = '4s', max_poll_interval = '45s' }",
            "",
        );
        let session = self.pick("session_timeout = '6s'\nheartbeat_interval = '1s'", "");
        let (attempts, timeout) = self.pick(("max_attempts = 1000", ", timeout = '3s'"), ("", ""));
        let orders = format!("topics = ['{ORDERS}']");
        let (claims, events, replay) = (redrives::SETTINGS, events::SETTINGS, errands::settings(gateway));
        format!(
            "{cut}
            postgres.url = '{database}'
            outbox = {{}}
            [groups.rest]\n{orders}\n{session}\ncommit = 'sync'\ndead_letter_topic = '{DEAD_LETTERS}'\n{attempts}
            [groups.grpc]\n{orders}\n{session}\nassignor = 'range'
            [groups.stream]\n{orders}\nprotocol = 'consumer'\ncommit = 'sync'
            [groups.push]\n{orders}\n{session}\ncommit = 'async'
            push = {{ url = 'http://{push_address}/', max_records = 1000, concurrency = 2{timeout} }}
            [groups.relay]\n{orders}\n{session}
            [groups.bank]\n{orders}\n{session}\noffsets = 'postgres'
            [groups.claims]\n{session}\n{claims}
            [groups.events]\n{session}\n{events}
            [groups.scratch]\n{session}\ntopics = ['{SCRATCH}']
            {replay}\n{session}"
        )
    }
}
