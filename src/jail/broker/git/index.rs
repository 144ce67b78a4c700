//! Just enough of git's index format (versions 2 to 4) to set the "assume unchanged" bit of some entries in place.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha1::Sha1;
use sha2::{Digest, Sha256};

const HEADER_BYTES: usize = 12;
const STAT_BYTES: usize = 40;
/// In the first byte of an entry's flags.
const UNCHANGED: u8 = 0x80;
const EXTENDED: u8 = 0x40;

pub struct Entry {
    pub name: PathBuf,
    pub id: Vec<u8>,
    pub is_unchanged: bool,
    flags_at: usize,
}

pub struct Index {
    bytes: Vec<u8>,
    /// 20 in a SHA-1 repository, 32 in a SHA-256 one. The index does not say which.
    id_bytes: usize,
}

fn digest(id_bytes: usize, parts: [&[u8]; 2]) -> Vec<u8> {
    match id_bytes {
        20 => Sha1::new().chain_update(parts[0]).chain_update(parts[1]).finalize().to_vec(),
        _ => Sha256::new().chain_update(parts[0]).chain_update(parts[1]).finalize().to_vec(),
    }
}

/// Whether `id` is git's name for a file with these bytes.
pub fn is_blob(id: &[u8], bytes: &[u8]) -> bool {
    digest(id.len(), [format!("blob {}\0", bytes.len()).as_bytes(), bytes]) == id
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
            index.walk(|_, _| {}).is_some()
        })?;
        Some(index)
    }

    /// Gives each entry's name and the place of its flags. `None` if the bytes are no index.
    fn walk(&self, mut visit: impl FnMut(&[u8], usize)) -> Option<()> {
        let bytes = &self.bytes[..self.bytes.len().checked_sub(self.id_bytes)?];
        let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let version = number(4).filter(|version| bytes.starts_with(b"DIRC") && (2..=4).contains(version))?;
        let (mut start, mut name) = (HEADER_BYTES, Vec::new());
        for _ in 0..number(8)? {
            let flags_at = start + STAT_BYTES + self.id_bytes;
            let flags = *bytes.get(flags_at..)?.first_chunk::<2>()?;
            let mut at = flags_at + if flags[0] & EXTENDED == 0 { 2 } else { 4 };
            // Version 4 says how much of the last name to drop.
            let dropped = if version == 4 { varint(bytes, &mut at)? } else { name.len() };
            let end = at + memchr::memchr(0, bytes.get(at..)?)?;
            name.truncate(name.len().checked_sub(dropped)?);
            name.extend_from_slice(&bytes[at..end]);
            if name.len().min(0xfff) != usize::from(u16::from_be_bytes(flags) & 0xfff)
                || name.len() > libc::PATH_MAX as usize
            {
                return None;
            }
            visit(&name, flags_at);
            start = if version == 4 { end + 1 } else { start + (end + 1 - start).next_multiple_of(8) };
        }
        Some(())
    }

    pub fn entries(&self, wanted: impl Fn(&Path) -> bool) -> Vec<Entry> {
        let mut entries = Vec::new();
        self.walk(|name, flags_at| {
            let name = Path::new(OsStr::from_bytes(name));
            if wanted(name) {
                let id = self.bytes[flags_at - self.id_bytes..flags_at].into();
                entries.push(Entry {
                    name: name.into(),
                    id,
                    is_unchanged: self.bytes[flags_at] & UNCHANGED != 0,
                    flags_at,
                });
            }
        });
        entries
    }

    pub fn set_unchanged(&mut self, entry: &Entry, on: bool) {
        self.bytes[entry.flags_at] = self.bytes[entry.flags_at] & !UNCHANGED | if on { UNCHANGED } else { 0 };
    }

    /// The bytes, with their checksum made right.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.truncate(self.bytes.len() - self.id_bytes);
        let checksum = digest(self.id_bytes, [&self.bytes, &[]]);
        self.bytes.extend(checksum);
        self.bytes
    }
}
