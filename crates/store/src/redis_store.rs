//! The store's entries in Redis or Valkey.
//!
//! All commands share one connection, and none waits for another's reply. A thread of its own
//! drives that connection, so that a command is completed even if its call is cancelled. While the
//! server cannot be reached, every command fails at once, and that thread connects again.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, UNIX_EPOCH};

use ravenclaws_config::fleet;
use ravenclaws_net::connect_to_store;
use ravenclaws_protocol::{lock, random};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, ToRedisArgs, cmd};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::{Count, IfExists};

const RECONNECT_AFTER: Duration = Duration::from_millis(250);
/// A lock whose holder was killed expires after this.
const LOCK_LIFE: Duration = Duration::from_secs(60);
const KEYS_PER_SCAN: u32 = 1000;

/// Deletes a lock if the caller still holds it.
const UNLOCK: &str = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end";
/// Adds one to a counter, and returns its value and the milliseconds that it has left.
const COUNT: &str = "local n = redis.call('incr', KEYS[1]) if n == 1 then redis.call('pexpire', KEYS[1], ARGV[1]) end \
                     return {n, redis.call('pttl', KEYS[1])}";
/// Sets fields of a hash, renews its life, and returns all of its fields.
const MERGE: &str = "for i = 2, #ARGV, 2 do redis.call('hset', KEYS[1], ARGV[i], ARGV[i + 1]) end \
                     redis.call('pexpire', KEYS[1], ARGV[1]) return redis.call('hgetall', KEYS[1])";
/// Adds members to a sorted set, drops all but the newest, and renews its life.
const ADD_NEWEST: &str = "for i = 4, #ARGV do redis.call('zadd', KEYS[1], ARGV[3], ARGV[i]) end \
                          redis.call('zremrangebyrank', KEYS[1], 0, -1 - ARGV[2]) redis.call('pexpire', KEYS[1], ARGV[1])";

pub(crate) struct RedisStore {
    config: fleet::StoreConfig,
    runtime: Handle,
    link: Mutex<ConnectionSlot>,
    /// Dropping this ends the connection's thread.
    _stop: oneshot::Sender<()>,
}

struct ConnectionSlot {
    /// The connection, or why there is none.
    connection: Result<MultiplexedConnection, String>,
    /// How many times the connection has been lost.
    outages: u64,
}

fn millis(life: Duration) -> u64 {
    life.as_millis().max(1) as u64
}

async fn reconnect(store: Weak<RedisStore>) {
    loop {
        tokio::time::sleep(RECONNECT_AFTER).await;
        let Some(store) = store.upgrade() else {
            return;
        };
        if let Ok(connection) = connect_to_store(&store.config.url).await {
            lock(&store.link).connection = Ok(connection);
            tracing::info!("the state store at {} is back", store.config.address());
            return;
        }
    }
}

impl RedisStore {
    pub fn open(config: &fleet::StoreConfig) -> io::Result<Arc<Self>> {
        let (stop, stopped) = oneshot::channel();
        let (report, reported) = mpsc::channel();
        let url = config.url.clone();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || {
                // If there is no runtime, `report` is dropped, which fails the wait below.
                let Ok(runtime) = Builder::new_current_thread().enable_all().build() else {
                    return;
                };
                let connection = runtime.block_on(connect_to_store(&url));
                let _ = report.send((runtime.handle().clone(), connection));
                let _ = runtime.block_on(stopped);
            })?;
        let (runtime, connection) = reported
            .recv()
            .map_err(|_| io::Error::other("the state store's thread could not start"))?;

        let connection = connection.map_err(|error| error.to_string());
        let failure = connection.as_ref().err().cloned();
        let store = Arc::new(Self {
            config: config.clone(),
            runtime,
            link: Mutex::new(ConnectionSlot {
                connection,
                outages: 0,
            }),
            _stop: stop,
        });
        if let Some(why) = failure {
            store.begin_outage(0, &why);
        }
        Ok(store)
    }

    pub fn outages(&self) -> u64 {
        lock(&self.link).outages
    }

    fn unreachable(&self, why: &str) -> io::Error {
        let address = self.config.address();
        io::Error::other(format!(
            "the state store at {address} cannot be reached: {why}"
        ))
    }

    /// Gives up the connection that was current after `outages` earlier losses. All the commands
    /// in flight fail together, and only the first of them has anything to do here.
    fn begin_outage(self: &Arc<Self>, outages: u64, why: &str) {
        let mut link = lock(&self.link);
        if link.outages != outages {
            return;
        }
        link.outages += 1;
        link.connection = Err(why.to_owned());
        drop(link);

        tracing::warn!(
            "{}; calls that depend on it are denied until it is back",
            self.unreachable(why)
        );
        self.runtime.spawn(reconnect(Arc::downgrade(self)));
    }

    /// Sends a command. Commands reach the server in the order in which this is called.
    fn send<T: FromRedisValue + Send + 'static>(
        self: &Arc<Self>,
        command: Cmd,
    ) -> JoinHandle<io::Result<T>> {
        let store = self.clone();
        self.runtime.spawn(async move {
            let (connection, outages) = {
                let link = lock(&store.link);
                (link.connection.clone(), link.outages)
            };
            let mut connection = connection.map_err(|why| store.unreachable(&why))?;
            match command.query_async(&mut connection).await {
                Ok(reply) => Ok(reply),
                Err(error) => {
                    // After a failover, connecting again is also what finds the new primary.
                    let why = error.to_string();
                    store.begin_outage(outages, &why);
                    Err(store.unreachable(&why))
                }
            }
        })
    }

    async fn query<T: FromRedisValue + Send + 'static>(
        self: &Arc<Self>,
        command: Cmd,
    ) -> io::Result<T> {
        self.send(command).await?
    }

    /// The server's name for an entry.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.config.prefix)
    }

    fn command(&self, verb: &str, name: &str) -> Cmd {
        let mut command = cmd(verb);
        command.arg(self.key(name));
        command
    }

    fn script(&self, script: &str, name: &str, arguments: impl ToRedisArgs) -> Cmd {
        let mut command = cmd("EVAL");
        command
            .arg(script)
            .arg(1)
            .arg(self.key(name))
            .arg(arguments);
        command
    }

    pub async fn get(self: &Arc<Self>, name: &str) -> io::Result<Option<String>> {
        self.query(self.command("GET", name)).await
    }

    pub async fn take(self: &Arc<Self>, name: &str) -> io::Result<Option<String>> {
        self.query(self.command("GETDEL", name)).await
    }

    /// Returns whether the entry was stored.
    pub async fn set(
        self: &Arc<Self>,
        name: &str,
        text: &str,
        life: Option<Duration>,
        if_exists: IfExists,
    ) -> io::Result<bool> {
        let mut command = self.command("SET", name);
        command.arg(text);
        if let Some(life) = life {
            command.arg("PX").arg(millis(life));
        }
        if if_exists == IfExists::Keep {
            command.arg("NX");
        }
        let reply: Option<String> = self.query(command).await?;
        Ok(reply.is_some())
    }

    pub async fn remove(self: &Arc<Self>, name: &str) -> io::Result<()> {
        self.query(self.command("DEL", name)).await
    }

    pub async fn names(self: &Arc<Self>, folder: &str) -> io::Result<Vec<String>> {
        let pattern = self.key(&format!("{folder}/*"));
        let mut names = BTreeSet::new();
        let mut cursor = 0_u64;
        loop {
            let mut command = cmd("SCAN");
            command
                .arg(cursor)
                .arg("MATCH")
                .arg(&pattern)
                .arg("COUNT")
                .arg(KEYS_PER_SCAN);
            let (next, keys): (u64, Vec<String>) = self.query(command).await?;
            for key in keys {
                if let Some(name) = key.strip_prefix(&self.config.prefix) {
                    names.insert(name.to_owned());
                }
            }
            if next == 0 {
                return Ok(names.into_iter().collect());
            }
            cursor = next;
        }
    }

    pub async fn time_left(self: &Arc<Self>, name: &str) -> Option<Duration> {
        // The reply is negative for an entry that is missing or never expires.
        let millis: i64 = self.query(self.command("PTTL", name)).await.ok()?;
        Some(Duration::from_millis(millis.try_into().ok()?))
    }

    pub async fn count(
        self: &Arc<Self>,
        name: &str,
        limit: u64,
        window: Duration,
    ) -> io::Result<Count> {
        let command = self.script(COUNT, name, millis(window));
        let (count, millis_left): (u64, u64) = self.query(command).await?;
        if count > limit {
            return Ok(Count::OverLimit {
                retry_after: Duration::from_millis(millis_left),
            });
        }
        Ok(Count::WithinLimit)
    }

    /// Sets these fields of an entry, and returns all of its fields.
    pub async fn merge(
        self: &Arc<Self>,
        name: &str,
        fields: &[(String, String)],
        life: Duration,
    ) -> io::Result<Vec<(String, String)>> {
        let command = self.script(MERGE, name, (millis(life), fields));
        self.query(command).await
    }

    /// Adds `members` to a set, which keeps the newest `limit`.
    pub async fn add_newest(
        self: &Arc<Self>,
        name: &str,
        members: &[String],
        limit: usize,
        life: Duration,
    ) -> io::Result<()> {
        let now = millis(UNIX_EPOCH.elapsed().unwrap_or_default());
        let command = self.script(ADD_NEWEST, name, (millis(life), limit, now, members));
        self.query(command).await
    }

    /// Says for each of `members` whether such a set has it.
    pub async fn has_each(
        self: &Arc<Self>,
        name: &str,
        members: &[String],
    ) -> io::Result<Vec<bool>> {
        let mut command = self.command("ZMSCORE", name);
        command.arg(members);
        let scores: Vec<Option<f64>> = self.query(command).await?;
        Ok(scores.iter().map(Option::is_some).collect())
    }

    pub async fn try_lock(self: &Arc<Self>, name: &str) -> io::Result<Option<RedisLock>> {
        let holder = hex::encode(random::<16>()?);
        // The guard exists before the lock is asked for, so that a cancelled caller releases it too.
        let mut guard = RedisLock {
            store: self.clone(),
            unlock: Some(self.script(UNLOCK, name, &holder)),
        };
        if self
            .set(name, &holder, Some(LOCK_LIFE), IfExists::Keep)
            .await?
        {
            return Ok(Some(guard));
        }
        guard.unlock = None;
        Ok(None)
    }
}

pub(crate) struct RedisLock {
    store: Arc<RedisStore>,
    /// The command that releases the lock, until it is sent.
    unlock: Option<Cmd>,
}

impl RedisLock {
    /// A lock that cannot be released expires.
    pub async fn release(mut self) {
        if let Some(unlock) = self.unlock.take() {
            let _ = self.store.query::<()>(unlock).await;
        }
    }
}

impl Drop for RedisLock {
    fn drop(&mut self) {
        if let Some(unlock) = self.unlock.take() {
            drop(self.store.send::<()>(unlock));
        }
    }
}
