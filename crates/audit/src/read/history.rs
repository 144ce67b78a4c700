//! Gathers all that a log says of one call.

use std::{io, iter};

use memchr::memmem::Finder;

use super::LogLine;
use crate::chain::LineHead;
use crate::files::LogFiles;
use crate::record::RecordKind;

const MAX_RELATED_BYTES: usize = 192 << 20;

/// One call or launch, with the records that explain it.
pub struct CallHistory {
    /// A call or a launch, or any record that is about neither.
    pub subject: LogLine,
    /// The `start` or `reload` that holds the policy that decided the subject.
    pub policy: Option<LogLine>,
    /// The start of the server that the call went to.
    pub launch: Option<LogLine>,
    /// Every record that points to the subject: its approval, connections, result and so on.
    pub related: Vec<LogLine>,
}

fn unavailable(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason)
}

impl LogLine {
    /// Reads line `seq`. The error's kind is `InvalidInput` if the log has no such line.
    pub fn at(files: &LogFiles, seq: u64) -> io::Result<Self> {
        let mut lines = files.lines_near(seq)?;
        let mut last_seq = None;
        while lines.advance()? {
            let Some(head) = LineHead::parse(&lines.line) else {
                continue;
            };
            if head.seq > seq && last_seq.is_none() {
                return Err(unavailable(format!(
                    "record {seq} was pruned: the log now starts at {}",
                    head.seq
                )));
            }
            if head.seq == seq
                && let Some(line) = Self::parse(&lines.line)
            {
                return Ok(line);
            }
            last_seq = Some(head.seq);
        }

        let end = match last_seq {
            Some(last) => format!("its last is {last}"),
            None => "it is empty".into(),
        };
        Err(unavailable(format!("it has no record {seq}: {end}")))
    }
}

impl CallHistory {
    /// The history of the call that record `seq` is, or is about. `each_line` is shown the whole
    /// log on the way.
    pub fn read(
        files: &LogFiles,
        seq: u64,
        mut each_line: impl FnMut(LineHead<'_>, &[u8]),
    ) -> io::Result<Self> {
        let mut subject = LogLine::at(files, seq)?;
        if subject.kind() != RecordKind::Call
            && let Some(seq) = subject.subject()
        {
            subject = LogLine::at(files, seq)?;
        }
        let launch_seq = subject.member_value("jail")["launch"].as_u64();

        // Only a line with this text can point to the subject, so no other line is parsed.
        let pointer_text = format!("\":{}", subject.seq);
        let pointer = Finder::new(&pointer_text);

        let mut history = Self {
            subject,
            policy: None,
            launch: None,
            related: Vec::new(),
        };
        let mut related_bytes = 0;
        let mut lines = files.lines()?;
        while lines.advance()? {
            let Some(head) = LineHead::parse(&lines.line) else {
                continue;
            };
            each_line(head, &lines.line);

            if Some(head.seq) == launch_seq {
                history.launch =
                    LogLine::parse(&lines.line).filter(|line| line.kind() == RecordKind::Launch);
            } else if head.kind.holds_policy() {
                history.consider_policy(&lines.line);
            } else if head.seq > history.subject.seq
                && pointer.find(&lines.line).is_some()
                && let Some(line) = LogLine::parse(&lines.line)
                && line.subject() == Some(history.subject.seq)
            {
                related_bytes += line.line.len();
                history.related.push(line);
            }

            if related_bytes > MAX_RELATED_BYTES {
                return Err(unavailable(format!(
                    "the records about {seq} pass {} MiB; use `audit export`",
                    MAX_RELATED_BYTES >> 20
                )));
            }
        }
        Ok(history)
    }

    /// Keeps the best of the lines that hold the subject's policy. A line before the subject is
    /// best, then one of the subject's own run, then the latest.
    fn consider_policy(&mut self, line: &[u8]) {
        let Some(candidate) = LogLine::parse(line) else {
            return;
        };
        if !candidate.holds_policy_of(&self.subject) {
            return;
        }

        let rank = |policy: &LogLine| {
            let is_earlier = policy.seq < self.subject.seq;
            let is_same_run = policy.member_json("run") == self.subject.member_json("run");
            (is_earlier, is_same_run)
        };
        if self
            .policy
            .as_ref()
            .is_none_or(|best| rank(&candidate) >= rank(best))
        {
            self.policy = Some(candidate);
        }
    }

    /// Every line of the history, the subject first.
    pub fn records(&self) -> impl Iterator<Item = &LogLine> {
        iter::once(&self.subject)
            .chain(&self.related)
            .chain(&self.launch)
            .chain(&self.policy)
    }

    pub fn result(&self) -> Option<&LogLine> {
        self.related
            .iter()
            .find(|line| line.kind() == RecordKind::Result)
    }
}
