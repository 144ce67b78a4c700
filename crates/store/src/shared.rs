//! The same entries in Valkey or Redis, for replicas. While it cannot be reached, every use fails at once, and a thread
//! connects anew.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ravenclaws_config::fleet::Store;
use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::say;
use redis::{Cmd, Connection, FromRedisValue, cmd};

const RECONNECT_AFTER: Duration = Duration::from_millis(250);
/// A lock whose holder was killed goes after this.
const LOCK_LIFE: Duration = Duration::from_secs(60);
const UNLOCK: &str = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end";
const COUNT: &str = "local n = redis.call('incr', KEYS[1]) if n == 1 then redis.call('pexpire', KEYS[1], ARGV[1]) end \
                     return {n, redis.call('pttl', KEYS[1])}";
const MERGE: &str = "for i = 2, #ARGV, 2 do redis.call('hset', KEYS[1], ARGV[i], ARGV[i + 1]) end \
                     redis.call('pexpire', KEYS[1], ARGV[1]) return redis.call('hgetall', KEYS[1])";

pub(super) struct Shared {
    store: Store,
    /// Or why there is none.
    connection: Mutex<Result<Connection, String>>,
    losses: AtomicU64,
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.store.address().fmt(f)
    }
}

fn millis(life: Duration) -> u64 {
    life.as_millis().max(1) as u64
}

fn reconnect(shared: &Weak<Shared>) {
    loop {
        std::thread::sleep(RECONNECT_AFTER);
        let Some(shared) = shared.upgrade() else {
            return;
        };
        if let Ok(connection) = ravenclaws_net::connect_to_store(&shared.store.url) {
            *lock(&shared.connection) = Ok(connection);
            return say(format!(
                "the state store at {} is back",
                shared.store.address()
            ));
        }
    }
}

impl Shared {
    pub fn open(store: &Store) -> Arc<Self> {
        let connection =
            ravenclaws_net::connect_to_store(&store.url).map_err(|error| error.to_string());
        let (failure, connection) = (connection.as_ref().err().cloned(), Mutex::new(connection));
        let shared = Arc::new(Self {
            store: store.clone(),
            connection,
            losses: AtomicU64::new(0),
        });
        failure.iter().for_each(|why| shared.lost(why));
        shared
    }

    fn unreachable(&self, why: &str) -> String {
        format!(
            "the state store at {} cannot be reached: {why}",
            self.store.address()
        )
    }

    pub fn losses(&self) -> u64 {
        self.losses.load(Ordering::Relaxed)
    }

    fn lost(self: &Arc<Self>, why: &str) {
        self.losses.fetch_add(1, Ordering::Relaxed);
        say(format!(
            "{}; calls that depend on it are denied until it is back",
            self.unreachable(why)
        ));
        let shared = Arc::downgrade(self);
        std::thread::spawn(move || reconnect(&shared));
    }

    fn ask<T: FromRedisValue>(self: &Arc<Self>, command: &Cmd) -> io::Result<T> {
        let mut held = lock(&self.connection);
        let error = match held.as_mut().map(|connection| command.query(connection)) {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.to_string(),
            Err(why) => return Err(io::Error::other(self.unreachable(why))),
        };
        // Whatever went wrong, a late answer must not be taken for the next one. After a failover this also finds the new primary.
        *held = Err(error.clone());
        self.lost(&error);
        Err(io::Error::other(self.unreachable(&error)))
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.store.prefix)
    }

    fn script<T: FromRedisValue>(
        self: &Arc<Self>,
        text: &str,
        name: &str,
        given: impl redis::ToRedisArgs,
    ) -> io::Result<T> {
        self.ask(cmd("EVAL").arg(text).arg(1).arg(self.key(name)).arg(given))
    }

    /// `verb` is GET or GETDEL.
    pub fn get(self: &Arc<Self>, verb: &str, name: &str) -> io::Result<Option<String>> {
        self.ask(cmd(verb).arg(self.key(name)))
    }

    /// Returns whether it was stored.
    pub fn set(
        self: &Arc<Self>,
        name: &str,
        text: &str,
        life: Option<Duration>,
        replace: bool,
    ) -> io::Result<bool> {
        let (expiry, only_new) = (
            life.map(|life| ("PX", millis(life))),
            (!replace).then_some("NX"),
        );
        Ok(self
            .ask::<Option<String>>(
                cmd("SET")
                    .arg(self.key(name))
                    .arg(text)
                    .arg(expiry)
                    .arg(only_new),
            )?
            .is_some())
    }

    pub fn remove(self: &Arc<Self>, name: &str) -> io::Result<()> {
        self.ask(cmd("DEL").arg(self.key(name)))
    }

    pub fn names(self: &Arc<Self>, folder: &str) -> io::Result<Vec<String>> {
        let (pattern, mut names, mut cursor) = (
            self.key(&format!("{folder}/*")),
            std::collections::BTreeSet::new(),
            0_u64,
        );
        loop {
            let keys: Vec<String>;
            (cursor, keys) = self.ask(
                cmd("SCAN")
                    .arg(cursor)
                    .arg("MATCH")
                    .arg(&pattern)
                    .arg("COUNT")
                    .arg(1000),
            )?;
            names.extend(
                keys.iter()
                    .filter_map(|key| key.strip_prefix(&self.store.prefix).map(String::from)),
            );
            if cursor == 0 {
                return Ok(names.into_iter().collect());
            }
        }
    }

    pub fn time_left(self: &Arc<Self>, name: &str) -> Option<Duration> {
        self.ask::<i64>(cmd("PTTL").arg(self.key(name)))
            .ok()?
            .try_into()
            .ok()
            .map(Duration::from_millis)
    }

    /// The count with this one, and how long its window stays open.
    pub fn count(self: &Arc<Self>, name: &str, window: Duration) -> io::Result<(u64, Duration)> {
        self.script(COUNT, name, millis(window))
            .map(|(count, left)| (count, Duration::from_millis(left)))
    }

    /// Sets these fields of an entry, and returns all of them.
    pub fn merge(
        self: &Arc<Self>,
        name: &str,
        fields: &[(String, String)],
        life: Duration,
    ) -> io::Result<Vec<(String, String)>> {
        self.script(MERGE, name, (millis(life), fields))
    }

    pub fn try_lock(self: &Arc<Self>, name: &str) -> io::Result<Option<Lock>> {
        let holder = hex::encode(ravenclaws_protocol::random::<16>()?);
        Ok(self
            .set(name, &holder, Some(LOCK_LIFE), false)?
            .then(|| Lock {
                shared: self.clone(),
                name: name.into(),
                holder,
            }))
    }
}

pub(super) struct Lock {
    shared: Arc<Shared>,
    name: String,
    holder: String,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.shared.script::<()>(UNLOCK, &self.name, &self.holder);
    }
}
