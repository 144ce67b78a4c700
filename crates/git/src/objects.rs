//! Says whether a repository has an object, loose or in a pack.
//!
//! A pack's index is described in `gitformat-pack(5)`. In version 2 it starts with a header of
//! eight bytes and a table of 256 counts, whose last is the number of objects. Their sorted names
//! follow.

use std::cmp::Ordering;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::repository::open_regular_file;

const PACK_INDEX_HEADER: &[u8; 8] = b"\xfftOc\0\0\0\x02";
const NAMES_OFFSET: u64 = 8 + 256 * 4;

/// The names of a repository's objects.
pub struct ObjectNames {
    folder: PathBuf,
    packs: Vec<PackIndex>,
}

pub(crate) struct PackIndex {
    file: File,
    count: u64,
}

impl ObjectNames {
    /// Returns `None` if the repository may have objects that cannot be found here, as one that
    /// borrows them and a partial clone do.
    pub fn of(git_folder: &Path) -> Option<Self> {
        let folder = git_folder.join("objects");
        if folder.join("info/alternates").exists() {
            return None;
        }

        let mut packs = Vec::new();
        for entry in folder.join("pack").read_dir().ok()? {
            let path = entry.ok()?.path();
            let extension = path.extension().unwrap_or_default();
            if extension == "promisor" {
                return None;
            }
            if extension == "idx" {
                packs.push(PackIndex::open(&path).ok()?);
            }
        }
        Some(Self { folder, packs })
    }

    pub fn contains(&self, object_id: &[u8]) -> io::Result<bool> {
        for pack in &self.packs {
            if pack.position_of(object_id)?.is_some() {
                return Ok(true);
            }
        }
        let name = hex::encode(object_id);
        let Some((first_byte, rest)) = name.split_at_checked(2) else {
            return Ok(false);
        };
        self.folder.join(first_byte).join(rest).try_exists()
    }
}

impl PackIndex {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = open_regular_file(path)?;
        let mut header = [0; PACK_INDEX_HEADER.len()];
        file.read_exact_at(&mut header, 0)?;
        if header != *PACK_INDEX_HEADER {
            return Err(io::ErrorKind::InvalidData.into());
        }

        let mut count = [0; 4];
        file.read_exact_at(&mut count, NAMES_OFFSET - 4)?;
        Ok(Self {
            file,
            count: u32::from_be_bytes(count).into(),
        })
    }

    /// Where the object lies in its pack. After the names come a checksum and an offset for each,
    /// and then the offsets that need eight bytes.
    pub(crate) fn offset_of(&self, object_id: &[u8]) -> Option<u64> {
        const IS_LARGE: u32 = 1 << 31;

        let position = self.position_of(object_id).ok()??;
        let offsets = NAMES_OFFSET + self.count * (object_id.len() as u64 + 4);
        let mut small = [0; 4];
        self.file
            .read_exact_at(&mut small, offsets + position * 4)
            .ok()?;
        let small = u32::from_be_bytes(small);
        if small & IS_LARGE == 0 {
            return Some(small.into());
        }

        let mut large = [0; 8];
        let large_at = offsets + self.count * 4 + u64::from(small & !IS_LARGE) * 8;
        self.file.read_exact_at(&mut large, large_at).ok()?;
        Some(u64::from_be_bytes(large))
    }

    fn position_of(&self, object_id: &[u8]) -> io::Result<Option<u64>> {
        let mut name = vec![0; object_id.len()];
        let mut low = 0;
        let mut high = self.count;
        while low < high {
            let middle = low.midpoint(high);
            let offset = NAMES_OFFSET + middle * name.len() as u64;
            self.file.read_exact_at(&mut name, offset)?;
            match name.as_slice().cmp(object_id) {
                Ordering::Equal => return Ok(Some(middle)),
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
            }
        }
        Ok(None)
    }
}
