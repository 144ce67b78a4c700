//! Reads a push: the refs that it would change, and the commits at the start of its pack.

use std::io::Read;
use std::path::Path;

use flate2::bufread::ZlibDecoder;
use ravenclaws_git::{ObjectStore, is_known_ancestor};

use super::{MAX_LISTED, listed};

const LENGTH_DIGITS: usize = 4;
const SHORT_ID_DIGITS: usize = 10;
const PACK_SIGNATURE: &[u8] = b"PACK";
const PACK_HEADER_BYTES: usize = 12;
const COMMIT_TYPE: u8 = 1;
const MORE_BYTES_FOLLOW: u8 = 0x80;
const MAX_SEARCHED_MOVES: usize = 8;
const MAX_COMMIT_BYTES: u64 = 64 * 1024;

pub(super) struct Push<'a> {
    /// The packets that name the refs and their old and new commits.
    pub commands: &'a [u8],
    /// The commands, without their lengths.
    packets: Vec<String>,
    /// What follows the commands.
    rest: &'a [u8],
}

impl<'a> Push<'a> {
    /// Returns `None` unless every command can be read.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let mut packets = Vec::new();
        let mut position = 0;
        loop {
            let digits = str::from_utf8(body.get(position..position + LENGTH_DIGITS)?).ok()?;
            let length = usize::from_str_radix(digits, 16).ok()?;
            if length == 0 {
                let (commands, rest) = body.split_at(position + LENGTH_DIGITS);
                return Some(Self {
                    commands,
                    packets,
                    rest,
                });
            }
            let packet = body.get(position + LENGTH_DIGITS..position + length)?;
            packets.push(String::from_utf8_lossy(packet).into_owned());
            position += length;
        }
    }

    /// `repository` is the project's git folder, whose history shows what a move would discard.
    pub fn describe(&self, repository: Option<&Path>) -> Vec<String> {
        let objects = repository.map(ObjectStore::open);
        let mut updates = Vec::new();
        for packet in &self.packets {
            // Each search of the history is slow, so only the first few moves are looked into.
            let objects = if updates.len() < MAX_SEARCHED_MOVES {
                objects.as_ref()
            } else {
                None
            };
            updates.extend(describe_update(packet, objects));
        }

        let mut lines = listed("It would", &updates);
        let Some(start) = memchr::memmem::find(self.rest, PACK_SIGNATURE) else {
            return lines;
        };
        let objects = self.rest.get(start + PACK_HEADER_BYTES..);
        let subjects = commit_subjects(objects.unwrap_or_default());
        lines.extend(listed("Among its commits are", &subjects));
        lines
    }
}

/// A command is an old id, a new id and a ref. Other packets, such as `shallow`, change nothing.
fn describe_update(packet: &str, objects: Option<&ObjectStore>) -> Option<String> {
    let command = packet.split('\0').next()?.trim_end();
    let (old, rest) = command.split_once(' ')?;
    let (new, name) = rest.split_once(' ')?;
    let is_none = |id: &str| id.bytes().all(|digit| digit == b'0');
    let short = |id: &str| id.chars().take(SHORT_ID_DIGITS).collect::<String>();

    if is_none(new) {
        return Some(format!("DELETE {name}"));
    }
    if is_none(old) {
        return Some(format!("create {name} at {}", short(new)));
    }

    let span = format!("from {} to {}", short(old), short(new));
    if let Some(objects) = objects
        && let (Ok(old), Ok(new)) = (hex::decode(old), hex::decode(new))
        && is_known_ancestor(objects, &old, &new)
    {
        return Some(format!("move {name} forward, {span}"));
    }
    Some(format!("perhaps DISCARD commits, by moving {name} {span}"))
}

/// Git puts the commits first in a pack. Reading ends at the first object that is not a whole one.
fn commit_subjects(mut objects: &[u8]) -> Vec<String> {
    let mut subjects = Vec::new();
    while subjects.len() < MAX_LISTED
        && let Some(first) = objects.first()
        && (first >> 4) & 0b111 == COMMIT_TYPE
        && let Some(last) = objects
            .iter()
            .position(|byte| byte & MORE_BYTES_FOLLOW == 0)
    {
        objects = &objects[last + 1..];
        let mut commit = Vec::new();
        let mut inflated = ZlibDecoder::new(&mut objects).take(MAX_COMMIT_BYTES);
        if inflated.read_to_end(&mut commit).is_err() {
            break;
        }
        let commit = String::from_utf8_lossy(&commit);
        let (_, message) = commit.split_once("\n\n").unwrap_or_default();
        subjects.push(message.lines().next().unwrap_or_default().to_owned());
    }
    subjects
}
