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

struct PackIndex {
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
            if pack.contains(object_id)? {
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
    fn open(path: &Path) -> io::Result<Self> {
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

    fn contains(&self, object_id: &[u8]) -> io::Result<bool> {
        let mut name = vec![0; object_id.len()];
        let mut low = 0;
        let mut high = self.count;
        while low < high {
            let middle = low.midpoint(high);
            let offset = NAMES_OFFSET + middle * name.len() as u64;
            self.file.read_exact_at(&mut name, offset)?;
            match name.as_slice().cmp(object_id) {
                Ordering::Equal => return Ok(true),
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
            }
        }
        Ok(false)
    }
}
