//! Finds one entry of an index without reading the rest, which in a large repository would take
//! longer than a small call does.
//!
//! Entries are sorted by name, and in versions 2 and 3 each starts at a multiple of eight bytes after
//! the header. So the file is bisected, and from each probe the next well-formed entry is looked
//! for. Bytes inside an entry could pass for one, so the answer must not decide what is kept.

use std::cmp::Ordering;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::index::{
    ENTRY_ALIGNMENT, HEADER_BYTES, IndexEntry, ObjectFormat, is_padded, with_entry_at,
};

/// This holds the rest of one entry and all of the next, even with the longest names.
const WINDOW_BYTES: usize = 3 * libc::PATH_MAX as usize;

pub struct IndexSearch<'a> {
    file: &'a File,
    size: u64,
    format: ObjectFormat,
}

impl<'a> IndexSearch<'a> {
    /// Returns `None` if this index has to be read whole.
    pub fn new(file: &'a File) -> Option<Self> {
        let start = read_window(file, 0)?;
        if !is_padded(&start) {
            return None;
        }
        let formats = [ObjectFormat::Sha1, ObjectFormat::Sha256];
        let fits =
            |format: &ObjectFormat| with_entry_at(&start, HEADER_BYTES, *format, |_| ()).is_some();
        Some(Self {
            file,
            size: file.metadata().ok()?.len(),
            format: formats.into_iter().find(fits)?,
        })
    }

    /// Whether there is an entry for `name` that satisfies `test`.
    pub fn has(&self, name: &Path, test: impl Fn(&IndexEntry<'_>) -> bool) -> bool {
        let name = name.as_os_str().as_bytes();
        // These count the places at which an entry could start.
        let mut low = 0;
        let mut high = self.size / ENTRY_ALIGNMENT as u64;
        while low < high {
            let middle = low.midpoint(high);
            let compare = |entry: &IndexEntry<'_>| {
                let order = entry.name.as_os_str().as_bytes().cmp(name);
                (order, order.is_eq() && test(entry))
            };
            match self.first_entry_from(middle, compare) {
                Some((_, (Ordering::Equal, satisfies))) => return satisfies,
                Some((place, (Ordering::Less, _))) => low = place + 1,
                // Past the last entry come the extensions.
                Some((_, (Ordering::Greater, _))) | None => high = middle,
            }
        }
        false
    }

    /// The first place from `start` on that holds an entry, and what `look` makes of that entry.
    fn first_entry_from<T>(
        &self,
        start: u64,
        look: impl Fn(&IndexEntry<'_>) -> T,
    ) -> Option<(u64, T)> {
        let window = read_window(
            self.file,
            HEADER_BYTES as u64 + start * ENTRY_ALIGNMENT as u64,
        )?;
        for step in 0..window.len() / ENTRY_ALIGNMENT {
            if let Some(seen) = with_entry_at(&window, step * ENTRY_ALIGNMENT, self.format, &look) {
                return Some((start + step as u64, seen));
            }
        }
        None
    }
}

fn read_window(file: &File, offset: u64) -> Option<Vec<u8>> {
    let mut window = vec![0; WINDOW_BYTES];
    let length = file.read_at(&mut window, offset).ok()?;
    window.truncate(length);
    Some(window)
}
