//! Appends to the log, with one write for each turn at its lock, and rotates it.

mod aside;
mod compose;
mod disk;
mod resume;
mod runs;
mod torn;

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use aside::Aside;
pub use disk::Disk;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::text::say;
use ravenclaws_store::State;
use runs::Run;
use torn::Torn;

use super::chain::{Chain, LINE_BYTES};
use super::files::{Place, Source, segment_path};
use super::kept::Kept;
use super::key::Keys;
use super::record::now;

/// While the log cannot be written, no more records than this wait for it. The rest are counted.
const MAX_WAITING: usize = 1 << 16;

/// A record, but for its head and its tag.
pub struct Draft {
    pub kind: &'static str,
    pub members: String,
    /// The origin of the log that holds the record to which it points.
    pub about: Option<Arc<str>>,
}

/// A record that something waits for.
pub struct Due {
    draft: Draft,
    pub written: OnceLock<Written>,
}

#[derive(Clone)]
pub struct Written {
    pub seq: u64,
    pub origin: Arc<str>,
    pub disk: Arc<Disk>,
    /// The file's count of failed syncs before this write.
    pub failures: u64,
}

/// A checkpoint that is written, and may be kept once its file is synced.
pub struct Sealed {
    pub disk: Arc<Disk>,
    pub kept: Kept,
}

pub enum Locked<T> {
    Done(T),
    /// Another process has the lock.
    Busy,
}

/// A time in which the log could not be written.
struct Outage {
    since: String,
    cause: String,
    refused: u64,
}

pub struct Writer {
    source: Source,
    state: State,
    pub keys: Keys,
    /// Which of the keys the log's last line is under.
    generation: usize,
    disk: Option<Arc<Disk>>,
    pub chain: Chain,
    /// The end of the chain, which counts only while `is_placed`.
    pub place: Place,
    is_placed: bool,
    run: String,
    /// The members of this run's `start` record, and the origin and segment of the last file that has it.
    pub start: String,
    started_in: Option<(Arc<str>, u64)>,
    pub screen: Arc<Redactor>,
    pub segment_bytes: u64,
    pub tap: Option<super::Tap>,
    /// How many lines lead up to the last of ours that a witness needs to see.
    pub news: u64,
    /// Records that ride with the next write, and what is owed a `recovery` record in it.
    waiting: Vec<Draft>,
    due: VecDeque<Weak<Due>>,
    dropped: u64,
    outage: Option<Outage>,
    aside: Option<Aside>,
    torn: Torn,
    dead: Vec<Run>,
    alive: Option<Run>,
    is_rotation_failing: bool,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn new(source: Source, state: State, keys: Keys, run: &str, screen: Arc<Redactor>) -> Self {
        let (alive, dead) =
            Run::begin(&state, &source.path, run).map(|(own, dead)| (Some(own), dead)).unwrap_or_else(|error| {
                say(format!(
                    "if this run is killed, the audit log will not say so: the state folder cannot be written: {error}"
                ));
                (None, Vec::new())
            });
        let mut writer = Self {
            source,
            state,
            keys,
            screen,
            alive,
            run: run.into(),
            generation: 0,
            disk: None,
            chain: Chain::default(),
            place: Place::default(),
            is_placed: false,
            start: String::new(),
            started_in: None,
            segment_bytes: u64::MAX,
            tap: None,
            news: 0,
            waiting: Vec::new(),
            due: VecDeque::new(),
            dropped: 0,
            outage: None,
            aside: None,
            torn: Torn::default(),
            dead: Vec::new(),
            is_rotation_failing: false,
            buffer: Vec::new(),
        };
        dead.iter().for_each(|run| writer.recover(&run.obituary()));
        Self { dead, ..writer }
    }

    /// Queues a record for the next write.
    pub fn queue(&mut self, draft: Draft) {
        if self.waiting.len() < MAX_WAITING && fits(&draft) {
            self.waiting.push(draft)
        } else {
            self.dropped += 1
        }
    }

    /// Notes that a write has failed, and how many calls or connections were refused for it.
    pub fn failed(&mut self, cause: &io::Error, refused: u64) {
        let outage = self.outage.get_or_insert_with(|| {
            self.alive
                .iter()
                .for_each(|run| run.leave_word(&cause.to_string()));
            Outage {
                since: now(),
                cause: cause.to_string(),
                refused: 0,
            }
        });
        outage.refused += refused;
    }

    /// Says that this run has sealed the log for the last time.
    pub fn end(&mut self) {
        self.alive.take().into_iter().for_each(Run::forget);
    }

    /// Gives a record a place in the next append, for as long as its `Due` is held.
    pub fn expect(&mut self, draft: Draft) -> io::Result<Arc<Due>> {
        let due = Arc::new(Due {
            draft,
            written: OnceLock::new(),
        });
        if !fits(&due.draft) {
            return Err(io::Error::other("the record is too large"));
        }
        while self
            .due
            .pop_front_if(|due| due.strong_count() == 0)
            .is_some()
        {}
        self.due.push_back(Arc::downgrade(&due));
        Ok(due)
    }

    /// Writes the waiting records, then all that are due, unless an earlier append has taken this one along.
    pub fn append(&mut self, own: &Due) -> io::Result<Locked<Written>> {
        if own.written.get().is_none() {
            self.locked(|writer, disk| {
                let all: Vec<_> = writer.due.iter().filter_map(Weak::upgrade).collect();
                let needs_policy = all
                    .iter()
                    .any(|due| matches!(due.draft.kind, "call" | "launch"));
                let failures = disk.failures();
                writer.write(disk, needs_policy, |writer| {
                    all.iter().for_each(|due| writer.add(&due.draft))
                })?;
                writer.due.clear();
                for (due, seq) in all.iter().zip(writer.chain.len() - all.len() as u64..) {
                    let _ = due.written.set(Written {
                        seq,
                        origin: writer.chain.origin.clone(),
                        disk: disk.clone(),
                        failures,
                    });
                }
                Ok(())
            })?;
        }
        Ok(own
            .written
            .get()
            .cloned()
            .map_or(Locked::Busy, Locked::Done))
    }

    /// Writes the waiting records, then a checkpoint if any line lacks one. A file that is full ends with it.
    pub fn seal(&mut self) -> io::Result<Locked<Option<Sealed>>> {
        // If the key's file cannot be read just now, the key in hand still signs.
        let _ = self.refresh_keys();
        let sealed = self.locked(|writer, disk| {
            let sealed = writer.write_checkpoint(disk)?;
            Ok((
                sealed.is_some()
                    && writer.place.offset >= writer.segment_bytes
                    && writer.rotate(disk),
                sealed,
            ))
        })?;
        Ok(match sealed {
            Locked::Busy => Locked::Busy,
            Locked::Done((false, sealed)) => Locked::Done(sealed),
            // Whoever has the lock first begins the next file.
            Locked::Done((true, sealed)) => match self.locked(Self::write_checkpoint)? {
                Locked::Done(later) => Locked::Done(later.or(sealed)),
                Locked::Busy => Locked::Done(sealed),
            },
        })
    }

    fn write_checkpoint(&mut self, disk: &Arc<Disk>) -> io::Result<Option<Sealed>> {
        self.write(disk, false, |writer| {
            let before = Some(writer.chain.clone()).filter(|chain| !chain.is_sealed())?;
            let place = Place {
                offset: writer.place.offset + writer.buffer.len() as u64,
                ..writer.place
            };
            let note = writer
                .chain
                .add_checkpoint(&writer.keys, &mut writer.buffer);
            Some(Sealed {
                disk: disk.clone(),
                kept: Kept::new(note, &writer.source.path, place, &before),
            })
        })
    }

    /// The file is on disk before it gives up its name, so that a power cut never leaves a later segment without it.
    fn rotate(&mut self, disk: &Disk) -> bool {
        let (log, full): (&Path, _) = (
            &self.source.path,
            segment_path(&self.source.path, self.place.segment),
        );
        let rotated = disk.sync().and_then(|()| disk::rename_new(log, &full));
        if let Some(error) = rotated.as_ref().err().filter(|_| !self.is_rotation_failing) {
            say(format!(
                "{} goes on growing, since it cannot become {}: {error}",
                log.display(),
                full.display()
            ));
        }
        self.is_rotation_failing = rotated.is_err();
        rotated.is_ok()
    }

    fn refresh_keys(&mut self) -> io::Result<()> {
        self.keys
            .rotated_since(&self.state)
            .map(|rotated| rotated.into_iter().for_each(|keys| self.keys = keys))
    }

    fn locked<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &Arc<Disk>) -> io::Result<T>,
    ) -> io::Result<Locked<T>> {
        let Locked::Done(disk) = self.lock_at_end()? else {
            return Ok(Locked::Busy);
        };
        let done = work(self, &disk);
        disk.file.unlock()?;
        done.map(Locked::Done)
    }
}

fn fits(draft: &Draft) -> bool {
    draft.members.len() + 1024 <= LINE_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_past_those_that_may_wait_are_counted() {
        let folder = tempfile::tempdir().unwrap();
        let (state, log) = (State::new(folder.path()), folder.path().join("audit.jsonl"));
        let (keys, screen) = (
            Keys::load_or_make(&state).unwrap(),
            Arc::new(Redactor::new(Vec::new())),
        );
        let mut writer = Writer::new(Source::new(&log), state, keys, "run", screen);
        (0..65_536 + 3).for_each(|_| {
            writer.queue(Draft {
                kind: "pin",
                members: "\"n\":1".into(),
                about: None,
            })
        });
        assert!(matches!(writer.seal(), Ok(Locked::Done(Some(_)))));
        let text = std::fs::read_to_string(log).unwrap();
        assert_eq!(
            (
                text.matches("\"pin\"").count(),
                text.matches("\"dropped\":3,").count()
            ),
            (65_536, 1)
        );
    }
}
