//! All that a log says of one call.

use std::io;

use super::Record;
use crate::chain::Head;
use crate::files::Source;

const MAX_BYTES: usize = 192 << 20;

pub struct Story {
    /// A call or a launch, or any record that is about neither.
    pub subject: Record,
    /// The `start` or `reload` that holds the policy that decided it.
    pub policy: Option<Record>,
    /// The start of the server that it went to.
    pub launch: Option<Record>,
    /// Every record that points to it: its approval, connections, result and so on.
    pub related: Vec<Record>,
}

fn missing(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

impl Record {
    pub fn at(source: &Source, seq: u64) -> io::Result<Self> {
        let (mut lines, mut last) = (source.lines_near(seq)?, None);
        while lines.advance()? {
            let Some(head) = Head::of(&lines.line) else {
                continue;
            };
            if head.seq > seq && last.is_none() {
                return Err(missing(format!(
                    "record {seq} was pruned: the log now starts at {}",
                    head.seq
                )));
            }
            if let Some(record) = (head.seq == seq)
                .then(|| Self::parse(&lines.line))
                .flatten()
            {
                return Ok(record);
            }
            last = Some(head.seq);
        }
        let end = last.map_or("it is empty".into(), |last| format!("its last is {last}"));
        Err(missing(format!("it has no record {seq}: {end}")))
    }
}

impl Story {
    /// The story of the call that record `seq` is, or is about. `each_line` is shown the whole log on the way.
    pub fn read(
        source: &Source,
        seq: u64,
        mut each_line: impl FnMut(Head<'_>, &[u8]),
    ) -> io::Result<Self> {
        let mut subject = Record::at(source, seq)?;
        if let Some(seq) = subject.subject().filter(|_| subject.kind != "call") {
            subject = Record::at(source, seq)?;
        }
        let (launch, number) = (
            subject.value("jail")["launch"].as_u64(),
            format!("\":{}", subject.seq),
        );
        let (may_point, mut bytes) = (memchr::memmem::Finder::new(&number), 0);
        let (mut story, mut lines) = (
            Self {
                subject,
                policy: None,
                launch: None,
                related: Vec::new(),
            },
            source.lines()?,
        );
        while lines.advance()? {
            let Some(head) = Head::of(&lines.line) else {
                continue;
            };
            each_line(head, &lines.line);
            let record = || Record::parse(&lines.line);
            if Some(head.seq) == launch {
                story.launch = record().filter(|record| record.kind == "launch");
            } else if matches!(head.kind, "start" | "reload") {
                // The last before the call is best, and one of its own run is better than another's.
                let rank = |policy: &Record| {
                    (
                        policy.seq < story.subject.seq,
                        policy.raw("run") == story.subject.raw("run"),
                    )
                };
                let is_better = |new: &Record| {
                    story
                        .policy
                        .as_ref()
                        .is_none_or(|old| rank(new) >= rank(old))
                };
                story.policy = record()
                    .filter(|new| new.decided(&story.subject) && is_better(new))
                    .or(story.policy);
            } else if head.seq > story.subject.seq && may_point.find(&lines.line).is_some() {
                let related = record().filter(|record| record.subject() == Some(story.subject.seq));
                bytes += related.as_ref().map_or(0, |record| record.line.len());
                story.related.extend(related);
            }
            if bytes > MAX_BYTES {
                return Err(missing(format!(
                    "the records about {seq} pass {} MiB; use `audit export`",
                    MAX_BYTES >> 20
                )));
            }
        }
        Ok(story)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        [&self.subject]
            .into_iter()
            .chain(&self.related)
            .chain(&self.launch)
            .chain(&self.policy)
    }

    pub fn result(&self) -> Option<&Record> {
        self.related.iter().find(|record| record.kind == "result")
    }
}
