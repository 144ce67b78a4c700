//! Describes what a launcher has installed, so that it can be pinned.
//!
//! Each package gets one line: its name, its version and the digest of its files. Files that
//! differ from one installation of the same package to the next are left out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The files in a `.dist-info` folder that describe one installation, and differ each time.
const PYTHON_INSTALL_RECORDS: [&str; 6] = [
    "RECORD",
    "INSTALLER",
    "REQUESTED",
    "direct_url.json",
    "uv_cache.json",
    "uv_build.json",
];
/// How much of a `package.json` is read to find the version.
const MAX_MANIFEST_BYTES: u64 = 1024 * 1024;
const READ_BUFFER_BYTES: usize = 32 * 1024;

/// One line for each package under `folder`, in the order of their paths.
pub fn describe_packages(folder: &Path) -> io::Result<String> {
    let mut lines = Vec::new();
    for (package, hasher) in hash_packages(folder)? {
        let name = package_name(&package, folder);
        let digest = hex::encode(hasher.finalize());
        let line = match npm_version(&package) {
            Some(version) => format!("{name}@{version} sha256:{digest}"),
            None => format!("{name} sha256:{digest}"),
        };
        lines.push(line);
    }
    Ok(lines.join("\n"))
}

/// Hashes the files and the symbolic links of each package, in the order of their names.
fn hash_packages(folder: &Path) -> io::Result<BTreeMap<PathBuf, Sha256>> {
    let walk = WalkBuilder::new(folder)
        .standard_filters(false)
        .sort_by_file_name(Ord::cmp)
        .build();

    let mut hashers: BTreeMap<PathBuf, Sha256> = BTreeMap::new();
    for entry in walk {
        let entry = entry.map_err(io::Error::other)?;
        let path = entry.path();
        let Some(file_type) = entry.file_type() else {
            continue;
        };
        let is_link = file_type.is_symlink();
        if !file_type.is_file() && !is_link {
            continue;
        }
        let Some(package) = package_of(path) else {
            continue;
        };

        let path_in_package = path.strip_prefix(&package).unwrap_or(path);
        let digest = if is_link {
            link_digest(path)?
        } else {
            file_digest(path)?
        };

        // No path contains a zero byte, so that byte marks where the path ends.
        let hasher = hashers.entry(package).or_default();
        hasher.update(path_in_package.as_os_str().as_bytes());
        hasher.update([0, u8::from(is_link)]);
        hasher.update(digest);
    }
    Ok(hashers)
}

/// The path of the package that `file` belongs to. The installer's own files belong to none.
fn package_of(file: &Path) -> Option<PathBuf> {
    let components: Vec<_> = file.iter().map(|part| part.to_string_lossy()).collect();
    let (file_name, folders) = components.split_last()?;

    // Packages can be nested, and a file belongs to the innermost.
    let container_index = folders
        .iter()
        .rposition(|folder| folder == "node_modules" || folder == "site-packages")?;
    let name_index = container_index + 1;
    let name: &str = &components[name_index];

    let is_install_record =
        name.ends_with(".dist-info") && PYTHON_INSTALL_RECORDS.contains(&file_name.as_ref());
    let is_generated = matches!(name, ".bin" | ".package-lock.json")
        || components.iter().any(|part| part == "__pycache__");
    if is_install_record || is_generated {
        return None;
    }

    // The name of a scoped npm package, `@scope/name`, has two components.
    let name_components = if name.starts_with('@') { 2 } else { 1 };
    Some(file.iter().take(name_index + name_components).collect())
}

/// The digest of the path that a link holds. The link is not followed.
fn link_digest(link: &Path) -> io::Result<[u8; 32]> {
    let target = link.read_link()?;
    Ok(Sha256::digest(target.as_os_str().as_bytes()).into())
}

fn file_digest(path: &Path) -> io::Result<[u8; 32]> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = [0; READ_BUFFER_BYTES];
    loop {
        let count = file.read(&mut buffer)?;
        if count == 0 {
            return Ok(hasher.finalize().into());
        }
        hasher.update(&buffer[..count]);
    }
}

/// The path of `package` below the outermost `site-packages`, or else the outermost `node_modules`.
fn package_name(package: &Path, folder: &Path) -> String {
    let path = match package.strip_prefix(folder) {
        Ok(relative) if relative != Path::new("") => relative,
        _ => package,
    };
    let path = path.to_string_lossy();

    for container in ["site-packages/", "node_modules/"] {
        if let Some((_before, name)) = path.split_once(container) {
            return name.to_owned();
        }
    }
    path.into_owned()
}

/// The version in a package's `package.json`. A Python package needs no such lookup, because its
/// version is in the name of a folder.
fn npm_version(package: &Path) -> Option<String> {
    let path = package.join("package.json");
    if !path.is_file() {
        return None;
    }

    let file = File::open(path).ok()?;
    let reader = BufReader::new(file.take(MAX_MANIFEST_BYTES));
    let manifest: Value = serde_json::from_reader(reader).ok()?;
    Some(manifest["version"].as_str()?.to_owned())
}
