//! Reads the content of a small object, loose or in a pack.
//!
//! Packs and their deltas are described in `gitformat-pack(5)`. What is read is checked against the
//! object's name, so a damaged or forged object gives nothing.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flate2::bufread::ZlibDecoder;

use crate::Repository;
use crate::index::{ObjectFormat, is_object_id};
use crate::objects::PackIndex;
use crate::repository::open_regular_file;

const MAX_OBJECT_BYTES: usize = 8 << 20;
/// Each takes a descriptor. Git's upkeep leaves at most 50, unless it is told otherwise.
const MAX_PACKS: usize = 256;
/// Git's own chains have at most 50 deltas, unless it is told otherwise.
const MAX_DELTAS: usize = 256;

const OFFSET_DELTA: u8 = 6;
const REFERENCE_DELTA: u8 = 7;
/// In a number of several bytes, this bit says that another byte follows.
const MORE: u8 = 0x80;
/// A delta's instruction to copy stands for this size if it gives none.
const DEFAULT_COPY_BYTES: usize = 0x10000;

#[derive(Clone, Copy)]
pub enum ObjectKind {
    Blob,
    Tree,
    Commit,
}

/// A repository's objects, with its packs as they were when it was opened.
pub struct ObjectStore {
    folder: PathBuf,
    /// Each pack's index, and the pack's own path.
    packs: Vec<(PackIndex, PathBuf)>,
}

impl ObjectStore {
    pub fn open(common_folder: &Path) -> Self {
        let folder = common_folder.join("objects");
        let mut packs = Vec::new();
        for entry in folder
            .join("pack")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            let path = entry.path();
            if packs.len() < MAX_PACKS
                && path.extension().is_some_and(|extension| extension == "idx")
                && let Ok(index) = PackIndex::open(&path)
            {
                packs.push((index, path.with_extension("pack")));
            }
        }
        Self { folder, packs }
    }

    /// The content of an object, if the repository has it, it is of this kind and it is small.
    pub fn read(&self, kind: ObjectKind, object_id: &[u8]) -> Option<Vec<u8>> {
        let content =
            read_loose(&self.folder, object_id).or_else(|| self.read_packed(object_id))?;
        let kind = match kind {
            ObjectKind::Blob => "blob",
            ObjectKind::Tree => "tree",
            ObjectKind::Commit => "commit",
        };
        is_object_id(object_id, kind, &content).then_some(content)
    }

    /// Whether the repository has a blob with this content.
    pub fn has_blob_with(&self, content: &[u8]) -> bool {
        let header = format!("blob {}\0", content.len());
        [ObjectFormat::Sha1, ObjectFormat::Sha256]
            .iter()
            .any(|format| {
                let object_id = format.hash(&[header.as_bytes(), content]);
                self.read(ObjectKind::Blob, &object_id).is_some()
            })
    }

    fn read_packed(&self, object_id: &[u8]) -> Option<Vec<u8>> {
        for (index, path) in &self.packs {
            if let Some(offset) = index.offset_of(object_id) {
                let pack = open_regular_file(path).ok()?;
                return read_from_pack(BufReader::new(pack), index, offset, object_id.len());
            }
        }
        None
    }
}

/// The content of the blob `object_id`, if the repository has it and it is small.
pub fn read_blob(repository: &Repository, object_id: &[u8]) -> Option<Vec<u8>> {
    ObjectStore::open(&repository.common_folder()).read(ObjectKind::Blob, object_id)
}

fn read_loose(objects: &Path, object_id: &[u8]) -> Option<Vec<u8>> {
    let name = hex::encode(object_id);
    let (first_byte, rest) = name.split_at_checked(2)?;
    let file = open_regular_file(&objects.join(first_byte).join(rest)).ok()?;
    let mut object = inflate(BufReader::new(file))?;
    let header_end = memchr::memchr(0, &object)?;
    Some(object.split_off(header_end + 1))
}

/// The text of the loose object in `file`, with its header, if it is a commit or a tag.
pub fn read_loose_commit_or_tag(file: File) -> Option<Vec<u8>> {
    let mut decoder = ZlibDecoder::new(BufReader::new(file));
    let mut kind = [0; 3];
    decoder.read_exact(&mut kind).ok()?;
    if &kind != b"com" && &kind != b"tag" {
        return None;
    }
    let mut text = kind.to_vec();
    let mut rest = decoder.take(MAX_OBJECT_BYTES as u64);
    rest.read_to_end(&mut text).ok()?;
    Some(text)
}

fn read_from_pack(
    mut pack: BufReader<File>,
    index: &PackIndex,
    mut offset: u64,
    id_bytes: usize,
) -> Option<Vec<u8>> {
    let mut deltas: Vec<Vec<u8>> = Vec::new();
    while deltas.len() < MAX_DELTAS && deltas.iter().map(Vec::len).sum::<usize>() < MAX_OBJECT_BYTES
    {
        pack.seek(SeekFrom::Start(offset)).ok()?;
        let first = read_byte(&mut pack)?;
        if first & MORE != 0 {
            skip_number(&mut pack)?;
        }

        match (first >> 4) & 0b111 {
            OFFSET_DELTA => offset = offset.checked_sub(read_distance(&mut pack)?)?,
            REFERENCE_DELTA => {
                let mut base_id = vec![0; id_bytes];
                pack.read_exact(&mut base_id).ok()?;
                offset = index.offset_of(&base_id)?;
            }
            _ => {
                let mut content = inflate(&mut pack)?;
                for delta in deltas.iter().rev() {
                    content = apply_delta(&content, delta)?;
                }
                return Some(content);
            }
        }
        deltas.push(inflate(&mut pack)?);
    }
    None
}

fn apply_delta(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    // The sizes of the base and of the result.
    skip_number(&mut delta)?;
    skip_number(&mut delta)?;

    let mut content = Vec::new();
    while let Some(instruction) = read_byte(&mut delta) {
        if instruction & MORE == 0 {
            content.extend(delta.split_off(..usize::from(instruction))?);
        } else {
            let start = read_sparse(&mut delta, instruction & 0b1111)?;
            let size = match read_sparse(&mut delta, (instruction >> 4) & 0b111)? {
                0 => DEFAULT_COPY_BYTES,
                size => size,
            };
            content.extend(base.get(start..start + size)?);
        }
        if content.len() > MAX_OBJECT_BYTES {
            return None;
        }
    }
    Some(content)
}

/// A little-endian number of which only the bytes that have a bit in `present` are stored.
fn read_sparse(source: &mut impl Read, present: u8) -> Option<usize> {
    let mut number = 0;
    for place in 0..4 {
        if present & (1 << place) != 0 {
            number |= usize::from(read_byte(source)?) << (8 * place);
        }
    }
    Some(number)
}

/// How far before a delta its base lies.
fn read_distance(source: &mut impl Read) -> Option<u64> {
    let mut byte = read_byte(source)?;
    let mut distance = u64::from(byte & !MORE);
    while byte & MORE != 0 {
        byte = read_byte(source)?;
        distance = distance.checked_add(1)?.checked_mul(128)? | u64::from(byte & !MORE);
    }
    Some(distance)
}

fn skip_number(source: &mut impl Read) -> Option<()> {
    const MAX_NUMBER_BYTES: usize = 10;
    for _ in 0..MAX_NUMBER_BYTES {
        if read_byte(source)? & MORE == 0 {
            return Some(());
        }
    }
    None
}

fn read_byte(source: &mut impl Read) -> Option<u8> {
    let mut byte = [0];
    source.read_exact(&mut byte).ok()?;
    Some(byte[0])
}

fn inflate(source: impl BufRead) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut decoder = ZlibDecoder::new(source).take(MAX_OBJECT_BYTES as u64);
    decoder.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
