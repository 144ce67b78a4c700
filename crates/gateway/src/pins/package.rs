//! What a launcher installed, as a line for each package: its name, its version and the digest of its files.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Python's own notes on an installation, which differ each time.
const NOTES: [&str; 6] = [
    "RECORD",
    "INSTALLER",
    "REQUESTED",
    "direct_url.json",
    "uv_cache.json",
    "uv_build.json",
];

/// The package that a file belongs to. The installer's own files belong to none.
fn package_of(file: &Path) -> Option<PathBuf> {
    let parts: Vec<_> = file.iter().map(|part| part.to_string_lossy()).collect();
    let store = parts[..parts.len() - 1]
        .iter()
        .rposition(|part| part == "node_modules" || part == "site-packages")?;
    let (name, last) = (&parts[store + 1], parts.last()?);
    let is_note = name.ends_with(".dist-info") && NOTES.contains(&&**last);
    let is_made = matches!(&**name, ".bin" | ".package-lock.json")
        || parts.iter().any(|part| part == "__pycache__");
    (!is_note && !is_made).then(|| {
        file.iter()
            .take(store + if name.starts_with('@') { 3 } else { 2 })
            .collect()
    })
}

fn digest_of(file: &Path, is_link: bool) -> io::Result<[u8; 32]> {
    if is_link {
        return Ok(Sha256::digest(file.read_link()?.as_os_str().as_encoded_bytes()).into());
    }
    let (mut file, mut hasher, mut block) =
        (std::fs::File::open(file)?, Sha256::new(), [0; 32 * 1024]);
    loop {
        match file.read(&mut block)? {
            0 => return Ok(hasher.finalize().into()),
            read => hasher.update(&block[..read]),
        }
    }
}

/// A Python package has its version in the name of a folder.
fn version_of(package: &Path) -> Option<String> {
    let manifest =
        std::fs::File::open(Some(package.join("package.json")).filter(|path| path.is_file())?)
            .ok()?;
    let manifest: serde_json::Value =
        serde_json::from_reader(io::BufReader::new(manifest.take(1 << 20))).ok()?;
    Some(format!("@{}", manifest["version"].as_str()?))
}

pub fn contents(folder: &Path) -> io::Result<String> {
    let mut packages: BTreeMap<PathBuf, Sha256> = BTreeMap::new();
    for entry in ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .sort_by_file_name(Ord::cmp)
        .build()
    {
        let entry = entry.map_err(io::Error::other)?;
        let kind = entry
            .file_type()
            .filter(|kind| kind.is_file() || kind.is_symlink());
        let Some((kind, package)) = kind.zip(package_of(entry.path())) else {
            continue;
        };
        let inside = entry
            .path()
            .strip_prefix(&package)
            .unwrap_or(entry.path())
            .as_os_str()
            .as_encoded_bytes();
        let digest = digest_of(entry.path(), kind.is_symlink())?;
        packages
            .entry(package)
            .or_default()
            .update([inside, &[0, kind.is_symlink().into()], &digest].concat());
    }
    let lines = packages.into_iter().map(|(package, hasher)| {
        let path = package
            .strip_prefix(folder)
            .ok()
            .filter(|path| *path != Path::new(""))
            .unwrap_or(&package)
            .to_string_lossy();
        let name = path
            .split_once("site-packages/")
            .or(path.split_once("node_modules/"))
            .map_or(&*path, |(_, name)| name);
        format!(
            "{name}{} sha256:{}",
            version_of(&package).unwrap_or_default(),
            hex::encode(hasher.finalize())
        )
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}
