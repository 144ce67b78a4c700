//! The entries that replicas must agree on: approvals, pins, grants, logins, counts and the pause.
//!
//! A call that waits for a shared store holds up no other call. With the state folder in its
//! place, each operation is done at once.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ravenclaws_config::fleet;
use ravenclaws_protocol::random;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::folder::{LOCK_POLL, LOCK_WAIT, parse};
use crate::redis_store::{RedisLock, RedisStore};
use crate::{Count, FileLock, IfExists, StateFolder};

/// The entry that changes whenever a person has changed pins, grants or logins.
const VERSION_ENTRY: &str = "news";

/// A Redis or Valkey server if the config names one, and otherwise the state folder.
#[derive(Clone)]
pub struct Store {
    folder: StateFolder,
    redis: Option<Arc<RedisStore>>,
}

/// Changes when an instance should look again at pins, grants and logins.
#[derive(Clone, Default, PartialEq)]
pub struct StoreVersion {
    announced: Option<String>,
    /// A server that was held back during an outage must be looked at again, even if the store
    /// came back before anyone noticed that it was gone.
    outages: u64,
}

/// A lock that orders work between processes and replicas.
pub struct StoreLock(HeldLock);

enum HeldLock {
    File(FileLock),
    Redis(RedisLock),
}

impl StoreLock {
    /// Releases the lock, and waits until that is done. Dropping it releases it in the background,
    /// which a process that is about to exit cannot rely on.
    pub async fn release(self) {
        match self.0 {
            HeldLock::File(lock) => drop(lock),
            HeldLock::Redis(lock) => lock.release().await,
        }
    }
}

impl Store {
    /// A store in the state folder.
    pub fn local(folder: &StateFolder) -> Self {
        Self {
            folder: folder.clone(),
            redis: None,
        }
    }

    /// The store that a config's `[state]` names, if it names one. This blocks for the first
    /// attempt to connect. If that fails, each use fails until a later attempt succeeds.
    pub fn open(folder: &StateFolder, shared: Option<&fleet::StoreConfig>) -> io::Result<Self> {
        let redis = shared.map(RedisStore::open).transpose()?;
        Ok(Self {
            folder: folder.clone(),
            redis,
        })
    }

    /// Whether other replicas use it too.
    pub fn is_shared(&self) -> bool {
        self.redis.is_some()
    }

    pub(crate) fn redis(&self) -> Option<&Arc<RedisStore>> {
        self.redis.as_ref()
    }

    /// Where an entry is, or would be, in the state folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path(name)
    }

    /// Tells the other replicas to look again at pins, grants and logins.
    pub async fn announce(&self) -> io::Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        let version = hex::encode(random::<8>()?);
        self.write(VERSION_ENTRY, &version, IfExists::Replace).await
    }

    pub async fn version(&self) -> io::Result<StoreVersion> {
        let outages = self.redis.as_ref().map_or(0, |redis| redis.outages());
        let announced = self.read(VERSION_ENTRY).await?;
        Ok(StoreVersion { announced, outages })
    }

    /// Returns `None` if there is no such entry.
    pub async fn read(&self, name: &str) -> io::Result<Option<String>> {
        match &self.redis {
            Some(redis) => redis.get(name).await,
            None => self.folder.read(name),
        }
    }

    /// Reads a lasting entry that holds JSON.
    pub async fn read_json<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let Some(redis) = &self.redis else {
            return self.folder.read_json(name);
        };
        match redis.get(name).await? {
            Some(text) => parse(&text, redis.key(name)).map(Some),
            None => Ok(None),
        }
    }

    /// Stores a lasting entry.
    pub async fn write(&self, name: &str, text: &str, if_exists: IfExists) -> io::Result<()> {
        let Some(redis) = &self.redis else {
            return self.folder.write(name, text, if_exists);
        };
        redis.set(name, text, None, if_exists).await?;
        Ok(())
    }

    /// Removes an entry, if it exists.
    pub async fn remove(&self, name: &str) -> io::Result<()> {
        match &self.redis {
            Some(redis) => redis.remove(name).await,
            None => self.folder.remove(name),
        }
    }

    /// The names of the lasting entries in `folder`, in order.
    pub async fn names(&self, folder: &str) -> io::Result<Vec<String>> {
        match &self.redis {
            Some(redis) => redis.names(folder).await,
            None => self.folder.names(folder),
        }
    }

    /// Stores an entry that expires after `life`. Returns false if an existing one was kept.
    pub async fn put(
        &self,
        name: &str,
        value: &impl Serialize,
        life: Duration,
        if_exists: IfExists,
    ) -> io::Result<bool> {
        let Some(redis) = &self.redis else {
            return self.folder.expiring().put(name, value, life, if_exists);
        };
        let text = serde_json::to_string(value)?;
        redis.set(name, &text, Some(life), if_exists).await
    }

    /// Reads an entry that [`Self::put`] stored, unless it has expired.
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let Some(redis) = &self.redis else {
            return self.folder.expiring().get(name);
        };
        match redis.get(name).await? {
            Some(text) if !text.is_empty() => parse(&text, redis.key(name)).map(Some),
            _ => Ok(None),
        }
    }

    /// Reads an expiring entry and removes it. Of all who try at once, one gets it.
    pub async fn take<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let Some(redis) = &self.redis else {
            return self.folder.expiring().take(name);
        };
        match redis.take(name).await? {
            Some(text) => parse(&text, redis.key(name)).map(Some),
            None => Ok(None),
        }
    }

    /// How long an entry has left. Returns `None` if it is missing, has expired or cannot be read.
    pub async fn time_left(&self, name: &str) -> Option<Duration> {
        match &self.redis {
            Some(redis) => redis.time_left(name).await,
            None => self.folder.expiring().time_left(name),
        }
    }

    /// Removes the expired entries of `folder`, and returns the names of the others.
    pub async fn sweep(&self, folder: &str) -> io::Result<Vec<String>> {
        match &self.redis {
            Some(redis) => redis.names(folder).await,
            None => self.folder.expiring().sweep(folder),
        }
    }

    /// Counts one more event in a window that opens with the first.
    pub async fn count(&self, name: &str, limit: u64, window: Duration) -> io::Result<Count> {
        match &self.redis {
            Some(redis) => redis.count(name, limit, window).await,
            None => self.folder.expiring().count(name, limit, window),
        }
    }

    /// Takes a lock, or returns `None` if someone else holds it.
    pub async fn try_lock(&self, name: &str) -> io::Result<Option<StoreLock>> {
        let held = match &self.redis {
            Some(redis) => redis.try_lock(name).await?.map(HeldLock::Redis),
            None => self.folder.try_lock(name)?.map(HeldLock::File),
        };
        Ok(held.map(StoreLock))
    }

    /// Takes a lock, and waits for a few seconds at most while someone else holds it.
    pub async fn lock(&self, name: &str) -> io::Result<StoreLock> {
        let since = Instant::now();
        while since.elapsed() < LOCK_WAIT {
            if let Some(lock) = self.try_lock(name).await? {
                return Ok(lock);
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
        Err(self.folder.lock_timed_out(name))
    }
}
