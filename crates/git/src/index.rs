//! Just enough of git's index format, versions 2 to 4, to read entries and change their
//! skip-worktree bit.
//!
//! The format is described in `gitformat-index(5)`. All numbers are big-endian.
//!
//! ```text
//! index      header, entries, extensions, checksum
//! header     "DIRC", version (4 bytes), number of entries (4)
//! entry      stat data (40), object id (20 or 32), flags (2), extended flags (0 or 2), name
//! extension  signature (4), size (4), data
//! ```
//!
//! In versions 2 and 3, a name ends in NUL, and more NULs pad its entry to a multiple of 8 bytes.
//! In version 4, a name is the number of bytes to strip from the end of the previous name, and then
//! a suffix that ends in NUL.
//!
//! The bytes come from the jail, so every length in them is checked. The checksum is written, but
//! not verified.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::stat::FileStat;
use sha1::Sha1;
use sha2::{Digest, Sha256};

pub const MAX_INDEX_BYTES: u64 = 512 << 20;

// The header.
const SIGNATURE: &[u8] = b"DIRC";
const VERSION_OFFSET: usize = 4;
const ENTRY_COUNT_OFFSET: usize = 8;
pub const HEADER_BYTES: usize = 12;

const VERSION_BASIC: u32 = 2;
const VERSION_EXTENDED_FLAGS: u32 = 3;
const VERSION_COMPRESSED_NAMES: u32 = 4;

// An entry's stat data, which is ten fields of 32 bits.
const MTIME_SECONDS_OFFSET: usize = 8;
const MTIME_NANOSECONDS_OFFSET: usize = 12;
const MODE_OFFSET: usize = 24;
pub const FILE_SIZE_OFFSET: usize = 36;
const STAT_DATA_BYTES: usize = 40;

const SUBMODULE_MODE: u32 = 0o160_000;

// An entry's flags.
/// The user has run `git update-index --assume-unchanged`.
const ASSUME_VALID: u16 = 0x8000;
/// Extended flags follow.
pub const EXTENDED: u16 = 0x4000;
/// The length of the name, or all ones if it does not fit.
const NAME_LENGTH_MASK: u16 = 0x0fff;

// An entry's extended flags.
/// Git takes the file to be as the entry says, and does not look at the work tree.
pub const SKIP_WORKTREE: u16 = 0x4000;

pub const ENTRY_ALIGNMENT: usize = 8;

// An extension.
const EXTENSION_SIZE_OFFSET: usize = 4;
const EXTENSION_HEADER_BYTES: usize = 8;
/// "End of index entry" and "index entry offset table". They hold offsets into the file, which a
/// rewrite makes wrong. Git does without them.
const OFFSET_EXTENSIONS: [&[u8]; 2] = [b"EOIE", b"IEOT"];

/// The hash function of a repository, for both object ids and the index's checksum.
#[derive(Clone, Copy)]
pub enum ObjectFormat {
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub fn hash_bytes(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    /// The hash of `parts`, one after another.
    pub fn hash(self, parts: &[&[u8]]) -> Vec<u8> {
        match self {
            Self::Sha1 => hash_with::<Sha1>(parts),
            Self::Sha256 => hash_with::<Sha256>(parts),
        }
    }
}

fn hash_with<D: Digest>(parts: &[&[u8]]) -> Vec<u8> {
    let mut hasher = D::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().to_vec()
}

/// Whether `object_id` is the id of a blob with this content.
pub fn is_blob_id(object_id: &[u8], content: &[u8]) -> bool {
    is_object_id(object_id, "blob", content)
}

pub(crate) fn is_object_id(object_id: &[u8], kind: &str, content: &[u8]) -> bool {
    let format = if object_id.len() == ObjectFormat::Sha1.hash_bytes() {
        ObjectFormat::Sha1
    } else {
        ObjectFormat::Sha256
    };
    let header = format!("{kind} {}\0", content.len());
    format.hash(&[header.as_bytes(), content]) == object_id
}

pub struct IndexEntry<'a> {
    /// The path from the top of the work tree.
    pub name: &'a Path,
    pub object_id: &'a [u8],
    pub stat_data: &'a [u8],
    pub flags: u16,
    /// Zero if the entry has none.
    pub extended_flags: u16,
    /// The name as it is stored, with its NUL and without padding.
    encoded_name: &'a [u8],
}

/// What [`GitIndex::rewrite`] is to do with an entry.
#[derive(Clone, Copy)]
pub struct EntryUpdate {
    pub skip_worktree: bool,
    /// Sets the recorded size to zero, which makes git compare the file's content.
    pub smudge: bool,
}

impl IndexEntry<'_> {
    pub fn is_skip_worktree(&self) -> bool {
        self.extended_flags & SKIP_WORKTREE != 0
    }

    pub fn is_assume_valid(&self) -> bool {
        self.flags & ASSUME_VALID != 0
    }

    /// Whether `stat` has the size and the time of modification that git recorded.
    pub fn matches_stat(&self, stat: &FileStat) -> bool {
        self.has_size_and_time(stat.st_size, stat.st_mtime, stat.st_mtime_nsec)
    }

    pub fn has_size_and_time(&self, size: i64, seconds: i64, nanoseconds: i64) -> bool {
        self.has_stat_field(MTIME_SECONDS_OFFSET, seconds)
            && self.has_stat_field(MTIME_NANOSECONDS_OFFSET, nanoseconds)
            && self.has_stat_field(FILE_SIZE_OFFSET, size)
    }

    /// Git records a size of zero for a file whose content it has to look at again.
    pub fn may_have_size(&self, size: i64) -> bool {
        self.has_stat_field(FILE_SIZE_OFFSET, size) || self.has_stat_field(FILE_SIZE_OFFSET, 0)
    }

    /// Whether the entry names a submodule's commit, which lies in another repository.
    pub fn is_submodule(&self) -> bool {
        self.mode() == SUBMODULE_MODE
    }

    fn mode(&self) -> u32 {
        read_u32(self.stat_data, MODE_OFFSET).unwrap_or(0)
    }

    /// Git keeps the low 32 bits of each field.
    fn has_stat_field(&self, offset: usize, value: i64) -> bool {
        read_u32(self.stat_data, offset) == Some(value as u32)
    }

    /// The entry's stat data as it would be for `stat`. The mode stays, since it is what is staged.
    fn stat_data_for(&self, stat: &FileStat) -> Vec<u8> {
        let fields = [
            stat.st_ctime as u32,
            stat.st_ctime_nsec as u32,
            stat.st_mtime as u32,
            stat.st_mtime_nsec as u32,
            stat.st_dev as u32,
            stat.st_ino as u32,
            self.mode(),
            stat.st_uid,
            stat.st_gid,
            stat.st_size as u32,
        ];
        fields.into_iter().flat_map(u32::to_be_bytes).collect()
    }

    /// Appends the entry, without padding. Returns whether it has extended flags.
    fn write(&self, update: EntryUpdate, output: &mut Vec<u8>) -> bool {
        let extended_flags = with_flag(self.extended_flags, SKIP_WORKTREE, update.skip_worktree);
        let is_extended = extended_flags != 0;
        let flags = with_flag(self.flags, EXTENDED, is_extended);

        let start = output.len();
        output.extend_from_slice(self.stat_data);
        if update.smudge {
            output[start + FILE_SIZE_OFFSET..].fill(0);
        }
        output.extend_from_slice(self.object_id);
        output.extend_from_slice(&flags.to_be_bytes());
        if is_extended {
            output.extend_from_slice(&extended_flags.to_be_bytes());
        }
        output.extend_from_slice(self.encoded_name);
        is_extended
    }
}

/// An index whose header and entries are well formed.
pub struct GitIndex {
    bytes: Vec<u8>,
    format: ObjectFormat,
}

impl GitIndex {
    /// An index does not say which object format it has. This takes the first in which its entries
    /// parse, unless only a later one also fits its extensions. An index with no entries needs that.
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let mut chosen = None;
        for format in [ObjectFormat::Sha1, ObjectFormat::Sha256] {
            let Some(extensions) = walk_entries(&bytes, format, |_| {}) else {
                continue;
            };
            if copy_extensions(extensions, &mut Vec::new()).is_some() {
                return Some(Self { bytes, format });
            }
            chosen.get_or_insert(format);
        }
        Some(Self {
            bytes,
            format: chosen?,
        })
    }

    /// Reads a whole file, whatever its position. Returns `None` if it is no index.
    pub fn read(file: &File) -> Option<Self> {
        let size = file.metadata().ok()?.len();
        if size > MAX_INDEX_BYTES {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, 0).ok()?;
        Self::parse(bytes)
    }

    /// A digest of what is staged. It stays the same when git only refreshes the stat data, as
    /// `git status` does.
    pub fn staged_digest(&self) -> String {
        let mut hasher = Sha256::new();
        self.visit_entries(|entry| {
            hasher.update(entry.mode().to_be_bytes());
            hasher.update(entry.flags.to_be_bytes());
            hasher.update(entry.extended_flags.to_be_bytes());
            hasher.update(entry.object_id);
            hasher.update(entry.name.as_os_str().as_bytes());
            hasher.update([0]);
        });
        hex::encode(hasher.finalize())
    }

    pub fn format(&self) -> ObjectFormat {
        self.format
    }

    pub fn visit_entries(&self, visit: impl FnMut(&IndexEntry<'_>)) {
        walk_entries(&self.bytes, self.format, visit);
    }

    /// The bytes of this index with each entry changed as `update` says, and with a new checksum.
    /// Returns `None` if the extensions are malformed.
    pub fn rewrite(
        &self,
        mut update: impl FnMut(&IndexEntry<'_>) -> EntryUpdate,
    ) -> Option<Vec<u8>> {
        self.write_entries(|entry, output| entry.write(update(entry), output))
    }

    /// Like [`Self::rewrite`], but gives each entry the stat data that `stat_for` finds for it, if any.
    pub fn with_stat_data(
        &self,
        stat_for: impl Fn(&IndexEntry<'_>) -> Option<FileStat>,
    ) -> Option<Vec<u8>> {
        self.write_entries(|entry, output| {
            let stat_data = stat_for(entry).map(|stat| entry.stat_data_for(&stat));
            let updated = IndexEntry {
                stat_data: stat_data.as_deref().unwrap_or(entry.stat_data),
                ..*entry
            };
            let update = EntryUpdate {
                skip_worktree: entry.is_skip_worktree(),
                smudge: false,
            };
            updated.write(update, output)
        })
    }

    /// `write` appends one entry, and returns whether that has extended flags.
    fn write_entries(
        &self,
        mut write: impl FnMut(&IndexEntry<'_>, &mut Vec<u8>) -> bool,
    ) -> Option<Vec<u8>> {
        let mut output = self.bytes.get(..HEADER_BYTES)?.to_vec();
        let is_padded = read_u32(&output, VERSION_OFFSET)? != VERSION_COMPRESSED_NAMES;

        let mut has_extended_flags = false;
        let extensions = walk_entries(&self.bytes, self.format, |entry| {
            let start = output.len();
            has_extended_flags |= write(entry, &mut output);
            if is_padded {
                output.resize(padded_end(start, output.len()), 0);
            }
        })?;

        // Like git, use version 3 only if some entry needs it.
        if is_padded {
            let version = if has_extended_flags {
                VERSION_EXTENDED_FLAGS
            } else {
                VERSION_BASIC
            };
            output[VERSION_OFFSET..ENTRY_COUNT_OFFSET].copy_from_slice(&version.to_be_bytes());
        }

        copy_extensions(extensions, &mut output)?;
        let checksum = self.format.hash(&[&output]);
        output.extend(checksum);
        Some(output)
    }
}

/// Visits each entry of `index`, and returns the extensions that follow them. Returns `None` if the
/// bytes are not an index in this object format.
pub fn walk_entries(
    index: &[u8],
    format: ObjectFormat,
    mut visit: impl FnMut(&IndexEntry<'_>),
) -> Option<&[u8]> {
    let checksum_offset = index.len().checked_sub(format.hash_bytes())?;
    let bytes = &index[..checksum_offset];

    let version = read_u32(bytes, VERSION_OFFSET)?;
    let is_known_version = (VERSION_BASIC..=VERSION_COMPRESSED_NAMES).contains(&version);
    if !bytes.starts_with(SIGNATURE) || !is_known_version {
        return None;
    }
    let entry_count = read_u32(bytes, ENTRY_COUNT_OFFSET)?;

    let mut reader = EntryReader {
        bytes,
        position: HEADER_BYTES,
        format,
        has_compressed_names: version == VERSION_COMPRESSED_NAMES,
        name: Vec::new(),
    };
    for _ in 0..entry_count {
        visit(&reader.read_entry()?);
    }
    bytes.get(reader.position..)
}

/// Whether `start` is that of an index whose entries can each be read alone.
pub fn is_padded(start: &[u8]) -> bool {
    let version = read_u32(start, VERSION_OFFSET);
    start.starts_with(SIGNATURE) && matches!(version, Some(VERSION_BASIC | VERSION_EXTENDED_FLAGS))
}

/// What `look` makes of the padded entry at `position`, if there is one.
pub fn with_entry_at<T>(
    bytes: &[u8],
    position: usize,
    format: ObjectFormat,
    look: impl Fn(&IndexEntry<'_>) -> T,
) -> Option<T> {
    const MODES: [u32; 5] = [0o100_644, 0o100_755, 0o120_000, 0o040_000, SUBMODULE_MODE];
    if !MODES.contains(&read_u32(bytes, position + MODE_OFFSET)?) {
        return None;
    }

    let mut reader = EntryReader {
        bytes,
        position,
        format,
        has_compressed_names: false,
        name: Vec::new(),
    };
    let entry = reader.read_entry()?;
    (!entry.name.as_os_str().is_empty()).then(|| look(&entry))
}

/// Reads entries one after another. Each method returns `None` for malformed input.
struct EntryReader<'a> {
    bytes: &'a [u8],
    position: usize,
    format: ObjectFormat,
    has_compressed_names: bool,
    /// The name of the entry that was read last.
    name: Vec<u8>,
}

impl<'a> EntryReader<'a> {
    fn read_entry(&mut self) -> Option<IndexEntry<'_>> {
        let start = self.position;
        let stat_data = self.read_bytes(STAT_DATA_BYTES)?;
        let object_id = self.read_bytes(self.format.hash_bytes())?;
        let flags = self.read_u16()?;
        let extended_flags = if flags & EXTENDED == 0 {
            0
        } else {
            self.read_u16()?
        };
        let encoded_name = self.read_name()?;

        let declared_length = usize::from(flags & NAME_LENGTH_MASK);
        if self.name.len().min(NAME_LENGTH_MASK.into()) != declared_length
            || self.name.len() > libc::PATH_MAX as usize
        {
            return None;
        }

        if !self.has_compressed_names {
            self.position = padded_end(start, self.position);
        }
        Some(IndexEntry {
            name: Path::new(OsStr::from_bytes(&self.name)),
            object_id,
            stat_data,
            flags,
            extended_flags,
            encoded_name,
        })
    }

    /// Updates `self.name`, and returns the bytes that encoded it.
    fn read_name(&mut self) -> Option<&'a [u8]> {
        let start = self.position;
        let prefix_length = if self.has_compressed_names {
            let stripped = self.read_varint()?;
            self.name.len().checked_sub(stripped)?
        } else {
            0
        };

        let suffix_length = memchr::memchr(0, self.bytes.get(self.position..)?)?;
        let suffix_with_nul = self.read_bytes(suffix_length + 1)?;

        self.name.truncate(prefix_length);
        self.name
            .extend_from_slice(&suffix_with_nul[..suffix_length]);
        Some(&self.bytes[start..self.position])
    }

    /// Reads git's variable-length number, as in the offsets of a pack. It has seven bits a byte,
    /// the highest first, and one is added before each shift.
    fn read_varint(&mut self) -> Option<usize> {
        const CONTINUES: u8 = 0x80;
        const VALUE_MASK: u8 = 0x7f;
        const RADIX: usize = 128;

        let mut value = 0_usize;
        loop {
            let byte = self.read_bytes(1)?[0];
            value = value.checked_add((byte & VALUE_MASK).into())?;
            if byte & CONTINUES == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(RADIX)?;
        }
    }

    fn read_u16(&mut self) -> Option<u16> {
        let bytes = self.read_bytes(size_of::<u16>())?;
        Some(u16::from_be_bytes(*bytes.first_chunk()?))
    }

    fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        let bytes = self.bytes.get(self.position..)?.get(..length)?;
        self.position += length;
        Some(bytes)
    }
}

/// Appends all but the [`OFFSET_EXTENSIONS`]. Returns `None` if an extension is cut short.
fn copy_extensions(mut extensions: &[u8], output: &mut Vec<u8>) -> Option<()> {
    while !extensions.is_empty() {
        let size = read_u32(extensions, EXTENSION_SIZE_OFFSET)? as usize;
        let extension = extensions.split_off(..EXTENSION_HEADER_BYTES + size)?;
        let signature = &extension[..EXTENSION_SIZE_OFFSET];
        if !OFFSET_EXTENSIONS.contains(&signature) {
            output.extend_from_slice(extension);
        }
    }
    Some(())
}

/// Where the entry that spans `start..end` ends once it is padded.
fn padded_end(start: usize, end: usize) -> usize {
    start + (end - start).next_multiple_of(ENTRY_ALIGNMENT)
}

fn read_u32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn with_flag(flags: u16, flag: u16, is_set: bool) -> u16 {
    if is_set { flags | flag } else { flags & !flag }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_index_keeps_its_object_format() {
        let header = b"DIRC\0\0\0\x02\0\0\0\0";
        for format in [ObjectFormat::Sha1, ObjectFormat::Sha256] {
            let bytes = [&header[..], &format.hash(&[header])].concat();
            let index = GitIndex::parse(bytes.clone()).unwrap();
            let rewritten = index.rewrite(|_| unreachable!("it has no entries"));
            assert_eq!(rewritten, Some(bytes));
        }
    }
}
