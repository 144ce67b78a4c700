//! Notices that a config has been edited, or that calls are paused. Polling sees every way of saving a file, through links too.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ravenclaws_protocol::lock;

use super::Instance;

const POLL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);

/// Each file that decides the policy, and what would differ after any change to it. `None` if it is missing, or a pipe.
#[derive(Clone, PartialEq)]
pub(super) struct Stamps(Vec<(PathBuf, Option<[i64; 4]>)>);

impl Stamps {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let stamp = |about: std::fs::Metadata| {
            [
                about.ino() as i64,
                about.size() as i64,
                about.ctime(),
                about.ctime_nsec(),
            ]
        };
        Self(
            paths
                .into_iter()
                .map(|path| {
                    (
                        path.clone(),
                        path.metadata()
                            .ok()
                            .filter(std::fs::Metadata::is_file)
                            .map(stamp),
                    )
                })
                .collect(),
        )
    }

    pub fn again(&self) -> Self {
        Self::of(self.0.iter().map(|(path, _)| path.clone()))
    }

    /// Whether `path` is the same file in both, and so was written in place if it has changed.
    pub fn has_same_inode(&self, other: &Self, path: &Path) -> bool {
        let inode = |stamps: &Self| {
            let (_, stamp) = stamps.0.iter().find(|(stamped, _)| stamped == path)?;
            stamp.map(|[inode, ..]| inode)
        };
        inode(self) == inode(other)
    }

    /// The stamps of `paths`, as they were when these were taken if they are among them.
    pub fn over(&self, paths: Vec<PathBuf>) -> Self {
        let earlier = |now: (PathBuf, _)| {
            self.0
                .iter()
                .find(|(path, _)| *path == now.0)
                .cloned()
                .unwrap_or(now)
        };
        Self(Self::of(paths).0.into_iter().map(earlier).collect())
    }
}

impl Instance {
    /// For a run that `pause` does not reach through a socket.
    pub async fn follow_pause(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(POLL).await;
            self.shared.refresh().await;
        }
    }

    /// Reloads after each change, once the files have been still for a moment, so that none is read half written.
    pub async fn follow_config(&self) -> std::convert::Infallible {
        let (mut last, mut tried) = (None, Instant::now());
        loop {
            tokio::time::sleep(POLL).await;
            let read = lock(&self.loaded).stamps.clone();
            let now = read.again();
            // What is broken may be a file that no good config has named yet.
            let is_due = self.config_error().is_some() && tried.elapsed() > RETRY;
            if (now != read || is_due) && last.as_ref() == Some(&now) {
                self.reload();
                tried = Instant::now();
            }
            last = Some(now);
        }
    }
}
