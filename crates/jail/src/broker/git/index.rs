//! Just enough of git's index format (versions 2 to 4) to change the "skip worktree" bit of some entries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::stat::FileStat;
use sha1::Sha1;
use sha2::{Digest, Sha256};

const HEADER_BYTES: usize = 12;
const STAT_BYTES: usize = 40;
/// The file's size is the last of an entry's stat data.
const SIZE_AT: usize = 36;
/// In the first byte of an entry's flags: two more bytes of flags follow.
const EXTENDED: u8 = 0x40;
/// In that byte too: the user has told git to assume that the file is unchanged.
const ASSUMED_UNCHANGED: u8 = 0x80;
/// In the first of the two more bytes.
const SKIPPED: u8 = 0x40;
/// Extensions that hold offsets into the file. Git does without them.
const OFFSET_TABLES: [&[u8]; 2] = [b"EOIE", b"IEOT"];

pub struct Entry<'a> {
    pub name: &'a Path,
    pub id: &'a [u8],
    /// The stat data and the id.
    head: &'a [u8],
    flags: [u8; 2],
    more_flags: [u8; 2],
    /// The name as it is stored, with its NUL and without padding.
    stored_name: &'a [u8],
}

impl Entry<'_> {
    pub fn is_skipped(&self) -> bool {
        self.more_flags[0] & SKIPPED != 0
    }

    pub fn is_ignored_by_user(&self) -> bool {
        self.is_skipped() || self.flags[0] & ASSUMED_UNCHANGED != 0
    }

    /// Whether `file` has the size and the time of change that git saw. Git keeps 32 bits of each.
    pub fn has_size_and_time_of(&self, file: &FileStat) -> bool {
        const SECONDS_AT: usize = 8;
        const NANOSECONDS_AT: usize = 12;
        let is = |at: usize, value: i64| self.head[at..].starts_with(&(value as u32).to_be_bytes());
        is(SECONDS_AT, file.st_mtime)
            && is(NANOSECONDS_AT, file.st_mtime_nsec)
            && is(SIZE_AT, file.st_size)
    }
}

pub struct Index {
    bytes: Vec<u8>,
    /// 20 in a SHA-1 repository, 32 in a SHA-256 one. The index does not say which.
    id_bytes: usize,
}

fn digest(id_bytes: usize, parts: [&[u8]; 2]) -> Vec<u8> {
    match id_bytes {
        20 => Sha1::new()
            .chain_update(parts[0])
            .chain_update(parts[1])
            .finalize()
            .to_vec(),
        _ => Sha256::new()
            .chain_update(parts[0])
            .chain_update(parts[1])
            .finalize()
            .to_vec(),
    }
}

/// Whether `id` is git's name for a file with these bytes.
pub fn is_blob(id: &[u8], bytes: &[u8]) -> bool {
    digest(
        id.len(),
        [format!("blob {}\0", bytes.len()).as_bytes(), bytes],
    ) == id
}

/// Git's own kind of variable-length number.
fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.get(*at)?;
        (*at, value) = (*at + 1, value.checked_add((byte & 0x7f).into())?);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

impl Index {
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let mut index = Self { bytes, id_bytes: 0 };
        [20, 32].into_iter().find(|id_bytes| {
            index.id_bytes = *id_bytes;
            index.walk(|_| {}).is_some()
        })?;
        Some(index)
    }

    /// Visits each entry, and returns the extensions that follow them. `None` if the bytes are no index.
    pub fn walk(&self, mut visit: impl FnMut(&Entry<'_>)) -> Option<&[u8]> {
        let bytes = &self.bytes[..self.bytes.len().checked_sub(self.id_bytes)?];
        let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let version =
            number(4).filter(|version| bytes.starts_with(b"DIRC") && (2..=4).contains(version))?;
        let (mut start, mut name) = (HEADER_BYTES, Vec::new());
        for _ in 0..number(8)? {
            let (head, rest) = bytes
                .get(start..)?
                .split_at_checked(STAT_BYTES + self.id_bytes)?;
            let flags = *rest.first_chunk::<2>()?;
            let more_flags = if flags[0] & EXTENDED == 0 {
                None
            } else {
                Some(*rest[2..].first_chunk::<2>()?)
            };
            let name_at = start + head.len() + if more_flags.is_some() { 4 } else { 2 };
            let mut at = name_at;
            // Version 4 says how much of the last name to drop.
            let dropped = if version == 4 {
                varint(bytes, &mut at)?
            } else {
                name.len()
            };
            let end = at + memchr::memchr(0, bytes.get(at..)?)?;
            name.truncate(name.len().checked_sub(dropped)?);
            name.extend_from_slice(&bytes[at..end]);
            if name.len().min(0xfff) != usize::from(u16::from_be_bytes(flags) & 0xfff)
                || name.len() > libc::PATH_MAX as usize
            {
                return None;
            }
            let (name, more_flags) = (
                Path::new(OsStr::from_bytes(&name)),
                more_flags.unwrap_or_default(),
            );
            visit(&Entry {
                name,
                id: &head[STAT_BYTES..],
                head,
                flags,
                more_flags,
                stored_name: &bytes[name_at..=end],
            });
            start = if version == 4 {
                end + 1
            } else {
                start + (end + 1 - start).next_multiple_of(8)
            };
        }
        bytes.get(start..)
    }

    /// The index again, with the entries that `skips` chooses marked and all others not. Those that are stale
    /// lose their size, which makes git compare their content.
    pub fn rewritten(
        &self,
        skips: impl Fn(&Entry<'_>) -> bool,
        is_stale: impl Fn(&Entry<'_>) -> bool,
    ) -> Option<Vec<u8>> {
        let (mut bytes, mut is_extended) = (self.bytes.get(..HEADER_BYTES)?.to_vec(), false);
        let is_padded = bytes[7] != 4;
        let mut extensions = self.walk(|entry| {
            let more_flags = [
                entry.more_flags[0] & !SKIPPED | if skips(entry) { SKIPPED } else { 0 },
                entry.more_flags[1],
            ];
            let (extends, start) = (more_flags != [0, 0], bytes.len());
            let flags = [
                entry.flags[0] & !EXTENDED | if extends { EXTENDED } else { 0 },
                entry.flags[1],
            ];
            bytes.extend(
                [
                    entry.head,
                    &flags,
                    &more_flags[..if extends { 2 } else { 0 }],
                    entry.stored_name,
                ]
                .concat(),
            );
            bytes.resize(
                if is_padded {
                    start + (bytes.len() - start).next_multiple_of(8)
                } else {
                    bytes.len()
                },
                0,
            );
            is_extended |= extends;
            if is_stale(entry) {
                bytes[start + SIZE_AT..start + STAT_BYTES].fill(0);
            }
        })?;
        if is_padded {
            bytes[7] = if is_extended { 3 } else { 2 };
        }
        while !extensions.is_empty() {
            let length = u32::from_be_bytes(*extensions.get(4..)?.first_chunk()?);
            let extension = extensions.split_off(..8 + length as usize)?;
            bytes.extend(if OFFSET_TABLES.contains(&&extension[..4]) {
                &[]
            } else {
                extension
            });
        }
        bytes.extend(digest(self.id_bytes, [&bytes, &[]]));
        Some(bytes)
    }
}
