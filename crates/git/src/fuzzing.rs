//! The property that the `git_index` fuzz target checks.
//!
//! The parser does not verify an index's checksum, so mutated input reaches all of it.

use std::ffi::OsString;

use super::index::{
    EXTENDED, EntryUpdate, FILE_SIZE_OFFSET, GitIndex, IndexEntry, ObjectFormat, SKIP_WORKTREE,
    walk_entries,
};

/// Rewriting an index changes the skip-worktree bits and sizes that it is asked to, and nothing
/// else. The result parses again, keeps its extensions, and ends in a valid checksum.
pub fn git_index(bytes: &[u8]) {
    let Some(index) = GitIndex::parse(bytes.to_vec()) else {
        return;
    };

    // No change at all, then each bit inverted, then a mixture that the input chooses.
    assert_rewrite_is_exact(&index, bytes, |entry| EntryUpdate {
        skip_worktree: entry.is_skip_worktree(),
        smudge: false,
    });
    assert_rewrite_is_exact(&index, bytes, |entry| EntryUpdate {
        skip_worktree: !entry.is_skip_worktree(),
        smudge: false,
    });
    assert_rewrite_is_exact(&index, bytes, |entry| EntryUpdate {
        skip_worktree: entry.object_id[0] % 2 == 1,
        smudge: entry.object_id[1] % 2 == 1,
    });
}

/// What an entry says, apart from how it is encoded.
#[derive(Debug, PartialEq)]
struct DecodedEntry {
    name: OsString,
    object_id: Vec<u8>,
    stat_data: Vec<u8>,
    flags: u16,
    other_extended_flags: u16,
    skip_worktree: bool,
}

impl DecodedEntry {
    fn new(entry: &IndexEntry<'_>) -> Self {
        Self {
            name: entry.name.into(),
            object_id: entry.object_id.to_vec(),
            stat_data: entry.stat_data.to_vec(),
            flags: entry.flags & !EXTENDED,
            other_extended_flags: entry.extended_flags & !SKIP_WORKTREE,
            skip_worktree: entry.is_skip_worktree(),
        }
    }

    fn updated(mut self, update: EntryUpdate) -> Self {
        self.skip_worktree = update.skip_worktree;
        if update.smudge {
            self.stat_data[FILE_SIZE_OFFSET..].fill(0);
        }
        self
    }
}

fn assert_rewrite_is_exact(
    index: &GitIndex,
    original: &[u8],
    update: fn(&IndexEntry<'_>) -> EntryUpdate,
) {
    let format = index.format();
    let mut expected_entries = Vec::new();
    let original_extensions = walk_entries(original, format, |entry| {
        expected_entries.push(DecodedEntry::new(entry).updated(update(entry)));
    })
    .expect("an index that was parsed can be walked");

    let expected_extensions = without_offset_tables(original_extensions);
    let Some(rewritten) = index.rewrite(update) else {
        assert!(
            expected_extensions.is_none(),
            "refused to rewrite a sound index"
        );
        return;
    };

    // The format is given here, because some bytes parse in both, and git knows its repository's.
    let mut entries = Vec::new();
    let extensions = walk_entries(&rewritten, format, |entry| {
        entries.push(DecodedEntry::new(entry));
    })
    .expect("a rewritten index parses");

    assert_eq!(entries, expected_entries);
    assert_eq!(Some(extensions), expected_extensions.as_deref());
    assert_valid_checksum(&rewritten, format);
}

/// The extensions that a rewrite must keep, read without the parser's help. Returns `None` if one
/// is cut short.
fn without_offset_tables(mut extensions: &[u8]) -> Option<Vec<u8>> {
    let mut kept = Vec::new();
    while !extensions.is_empty() {
        let (signature, rest) = extensions.split_first_chunk::<4>()?;
        let (size, rest) = rest.split_first_chunk::<4>()?;
        let (data, rest) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)?;
        if !matches!(signature, b"EOIE" | b"IEOT") {
            kept.extend([signature, size, data].concat());
        }
        extensions = rest;
    }
    Some(kept)
}

fn assert_valid_checksum(index: &[u8], format: ObjectFormat) {
    let (content, checksum) = index.split_at(index.len() - format.hash_bytes());
    assert_eq!(checksum, format.hash(&[content]));
}
