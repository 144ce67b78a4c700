//! What goes into one write, in order: what opens a file, a key or a run; what was found amiss; the records that
//! waited; and those that are due. It all reaches the file, or none of it does.

use std::io::{self, Write};

use ravenclaws_protocol::text::quoted;
use serde_json::{Value, json};

use super::{Aside, Disk, Draft, Outage, Run, Writer};
use crate::chain::{FORMAT, is_bookkeeping};
use crate::record::{members, now};

/// A buffer that one large record has stretched past this is given back.
const BUFFER_BYTES: usize = 1 << 20;

impl Writer {
    /// With `needs_policy`, the run's `start` is repeated in a segment that lacks it, so that pruning never parts them.
    pub(super) fn write<T>(
        &mut self,
        disk: &Disk,
        needs_policy: bool,
        last: impl FnOnce(&mut Self) -> T,
    ) -> io::Result<T> {
        let before = (
            self.chain.clone(),
            self.generation,
            self.news,
            self.started_in.clone(),
        );
        self.buffer.clear();
        self.add_opening(needs_policy)?;
        self.add_findings();
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.iter().for_each(|draft| self.add(draft));
        let added = last(self);
        if let Err(error) = (&disk.file).write_all(&self.buffer) {
            // Take back a part of a line, as a full disk leaves. If that fails too, the next writer finds it torn.
            let _ = disk.file.set_len(self.place.offset);
            (
                (self.chain, self.generation, self.news, self.started_in),
                self.waiting,
            ) = (before, waiting);
            return Err(error);
        }
        self.place.offset += self.buffer.len() as u64;
        self.tap.iter().for_each(|tap| tap.add(&self.buffer));
        self.buffer.clear();
        self.buffer.shrink_to(BUFFER_BYTES);
        waiting.clear();
        (self.waiting, self.dropped) = (waiting, 0);
        self.outage
            .take()
            .and(self.alive.as_ref())
            .iter()
            .for_each(|run| run.leave_word(""));
        self.aside
            .take()
            .iter()
            .for_each(|_| Aside::forget(&self.state, &self.source.path));
        self.torn.forget(&self.state, &self.source.path);
        self.dead.drain(..).for_each(Run::forget);
        Ok(added)
    }

    /// What must come first: the head of a new segment, the change to a new key, and this run's `start`.
    fn add_opening(&mut self, needs_policy: bool) -> io::Result<()> {
        let (is_new, newest) = (self.chain.len() == 0, self.keys.handovers.len());
        if is_new {
            let name = &self.keys.current().verifier.name;
            self.chain.origin = format!(
                "{name}/{}",
                hex::encode(ravenclaws_protocol::random::<8>()?)
            )
            .into();
            self.generation = newest;
        } else if self.place.offset == 0 {
            let (peaks, handovers) = (
                self.chain.tree.hex_peaks(),
                &self.keys.handovers[..self.generation],
            );
            let segment = json!({"format": FORMAT, "origin": self.chain.origin, "peaks": peaks, "handovers": handovers});
            self.add(&self.stamped("segment", &members(&segment)));
        }
        if self.generation < newest {
            self.generation = newest;
            let key = json!({"key": self.keys.current().verifier.to_string(), "handovers": self.keys.handovers});
            self.add(&self.stamped("key", &members(&key)));
        }
        let started_in = self
            .started_in
            .as_ref()
            .filter(|(origin, _)| *origin == self.chain.origin);
        if started_in.is_none_or(|(_, segment)| needs_policy && *segment != self.place.segment) {
            let mut head = json!({"format": FORMAT, "origin": self.chain.origin});
            if started_in.is_some() {
                head["repeated"] = true.into();
            } else if is_new && newest > 0 {
                head["handovers"] = json!(self.keys.handovers);
            }
            self.add(&self.stamped("start", &format!("{},{}", members(&head), self.start)));
            self.started_in = Some((self.chain.origin.clone(), self.place.segment));
        }
        Ok(())
    }

    fn add_findings(&mut self) {
        let outage = self.outage.as_ref().map(|Outage { since, cause, refused }| {
            json!({"found": "a log that could not be written", "since": since, "cause": cause, "refused": refused})
        });
        let dropped = (self.dropped > 0)
            .then(|| json!({"found": "records that could not wait", "dropped": self.dropped}));
        let aside = self
            .aside
            .as_ref()
            .map(|aside| aside.finding(&self.source.path));
        aside
            .iter()
            .chain(&outage)
            .chain(&dropped)
            .for_each(|finding| self.add(&self.recovery(finding)));
        self.torn
            .0
            .clone()
            .iter()
            .for_each(|finding| self.add(&self.stamped("recovery", finding)));
    }

    pub(super) fn add(
        &mut self,
        Draft {
            kind,
            members,
            about,
        }: &Draft,
    ) {
        let key = &self.keys.generations[self.generation];
        match about
            .as_ref()
            .filter(|origin| **origin != self.chain.origin)
        {
            // What it points to has been set aside, and its number means another record here.
            Some(origin) => self.chain.add_record(
                key,
                kind,
                &format!("{members},\"in_log\":{}", quoted(origin)),
                &mut self.buffer,
            ),
            None => self.chain.add_record(key, kind, members, &mut self.buffer),
        }
        if !is_bookkeeping(kind) {
            self.news = self.chain.len();
        }
    }

    fn stamped(&self, kind: &'static str, members: &str) -> Draft {
        Draft {
            kind,
            members: format!("\"time\":\"{}\",\"run\":\"{}\",{members}", now(), self.run),
            about: None,
        }
    }

    fn recovery(&self, finding: &Value) -> Draft {
        self.stamped("recovery", &self.screen.json(members(finding)))
    }

    /// Queues a `recovery` record.
    pub(super) fn recover(&mut self, finding: &Value) {
        self.waiting.push(self.recovery(finding));
    }
}
