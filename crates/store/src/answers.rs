//! Replies that a `cache` hook keeps. They may be private, so they are never on disk.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ravenclaws_protocol::{Reply, lock};

/// Past either, the oldest are dropped.
const MAX_ANSWERS: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

struct Answer {
    key: String,
    until: Instant,
    /// The record of the call that it came from.
    call: u64,
    reply: Reply,
}

#[derive(Default)]
pub struct Answers(Mutex<VecDeque<Answer>>);

impl Answers {
    pub fn get(&self, key: &str) -> Option<(u64, Reply)> {
        let (answers, now) = (lock(&self.0), Instant::now());
        answers
            .iter()
            .find(|it| it.key == key && it.until > now)
            .map(|it| (it.call, it.reply.clone()))
    }

    pub fn keep(&self, key: String, call: u64, reply: &Reply, life: Duration) {
        // A copy, since the body may be a part of a larger frame.
        let reply = reply.with_body(ravenclaws_protocol::Raw::new(reply.body().as_str().into()));
        let (mut answers, now, mut bytes) = (lock(&self.0), Instant::now(), 0);
        answers.truncate(MAX_ANSWERS - 1);
        answers.push_front(Answer {
            key,
            until: now + life,
            call,
            reply,
        });
        answers.retain(|answer| {
            let fits =
                answer.until > now && bytes + answer.reply.body().as_str().len() <= MAX_BYTES;
            bytes += if fits {
                answer.reply.body().as_str().len()
            } else {
                0
            };
            fits
        });
    }

    pub fn forget(&self, start_of_key: &str) {
        lock(&self.0).retain(|answer| !answer.key.starts_with(start_of_key));
    }
}
