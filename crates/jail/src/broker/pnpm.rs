//! Lets the jail's pnpm and the user's own share one `node_modules`.
//!
//! pnpm records its store in `node_modules/.modules.yaml`, and refuses to work there with another.
//! A jail has its own store, since the user's tools run code from theirs. So the file on disk always
//! names the user's store, and a jailed program reads it with the jail's.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use ravenclaws_policy::paths::Access;
use ravenclaws_protocol::lock;
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::lease::has_writer;

use super::policy::JailPolicy;
use super::resolve::ResolvedPath;
use super::stand_in;

/// Some versions write the file under this name with a number after it, and then rename it.
const MANIFEST_NAME: &str = ".modules.yaml";
const MAX_MANIFEST_BYTES: u64 = 32 << 20;
/// How many manifests may be open for writing at once. A further one keeps the jail's store.
const MAX_WRITTEN: usize = 64;

/// The manifests that a jail is writing.
#[derive(Default)]
pub struct PnpmManifests {
    /// The user's store, as the last manifest that was read has it.
    users_store: Mutex<Option<PathBuf>>,
    /// Each is open only for reading.
    written: Mutex<Vec<File>>,
}

impl PnpmManifests {
    /// The file to read in place of `target`, if that is a manifest with the user's store.
    pub fn stand_in_for(
        &self,
        policy: &JailPolicy,
        target: &ResolvedPath,
    ) -> nix::Result<Option<OwnedFd>> {
        let Some(stores) = &policy.rules.pnpm_stores else {
            return Ok(None);
        };
        if !target.is_regular_file() || !is_manifest(&target.path) {
            return Ok(None);
        }
        let content = super::git::read_file(target, MAX_MANIFEST_BYTES)?;
        let text = String::from_utf8_lossy(&content);
        let Some(recorded) = RecordedStore::find(&text) else {
            return Ok(None);
        };
        // A project may keep a store of its own, which both can use.
        if policy.allows(&recorded.folder, Access::WriteFolder) {
            return Ok(None);
        }

        if recorded.folder.is_dir() {
            *lock(&self.users_store) = Some(recorded.folder.clone());
        }
        let shown = recorded.replaced(&text, &stores.jails);
        stand_in::imitating(target, shown.as_bytes()).map(Some)
    }

    /// Call this with each `file` that has been opened for writing.
    pub fn note_write(&self, path: &Path, file: impl AsFd) {
        if !is_manifest(path) {
            return;
        }
        let mut written = lock(&self.written);
        let by_descriptor = descriptor_path(&file);
        if written.len() < MAX_WRITTEN
            && by_descriptor.is_file()
            && let Ok(file) = File::open(by_descriptor)
        {
            written.push(file);
        }
    }

    /// Puts the user's store in each manifest that has been closed.
    pub fn mend_closed(&self, policy: &JailPolicy) {
        self.mend(policy, |file| has_writer(file) == Some(false));
    }

    /// Call this once every process of the jail has ended.
    pub fn mend_all(&self, policy: &JailPolicy) {
        self.mend(policy, |_| true);
    }

    fn mend(&self, policy: &JailPolicy, is_due: impl Fn(&File) -> bool) {
        let Some(stores) = &policy.rules.pnpm_stores else {
            return;
        };
        for file in lock(&self.written).extract_if(.., |file| is_due(file)) {
            let users_store = lock(&self.users_store).clone();
            let users_store = users_store.as_ref().unwrap_or(&stores.users);
            // If this fails, the user's pnpm says that the store differs, and offers to install again.
            let _ = replace_store(&file, &stores.jails, users_store);
        }
    }
}

fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_bytes().starts_with(MANIFEST_NAME.as_bytes())
        && path.parent().is_some_and(|it| it.ends_with("node_modules"))
}

fn replace_store(file: &File, old_store: &Path, new_store: &Path) -> io::Result<()> {
    if file.metadata()?.len() > MAX_MANIFEST_BYTES {
        return Ok(());
    }
    let mut text = String::new();
    file.take(MAX_MANIFEST_BYTES).read_to_string(&mut text)?;
    if let Some(recorded) = RecordedStore::find(&text)
        && recorded.folder == old_store
    {
        let mended = recorded.replaced(&text, new_store);
        let mut options = fs::OpenOptions::new();
        let writable = options.write(true).open(descriptor_path(file))?;
        writable.write_all_at(mended.as_bytes(), 0)?;
        writable.set_len(mended.len() as u64)?;
    }
    Ok(())
}

/// The `storeDir` of a manifest, which is YAML or JSON with one setting to a line.
struct RecordedStore {
    /// Where its value is in the manifest, with any quotes.
    place: Range<usize>,
    folder: PathBuf,
    /// The last part of the path, such as `v10`.
    version: PathBuf,
}

impl RecordedStore {
    fn find(manifest: &str) -> Option<Self> {
        let keys = ["\nstoreDir: ", "\n  \"storeDir\": "];
        let start = keys
            .iter()
            .find_map(|key| Some(manifest.find(key)? + key.len()))?;
        let value = manifest[start..].lines().next()?.trim_end_matches(',');

        let path = match value.strip_prefix('\'') {
            Some(quoted) => quoted.strip_suffix('\'')?.replace("''", "'"),
            None if value.starts_with('"') => serde_json::from_str(value).ok()?,
            None => value.to_owned(),
        };
        let path = Path::new(&path);
        if !path.is_absolute() {
            return None;
        }
        Some(Self {
            place: start..start + value.len(),
            folder: path.parent()?.into(),
            version: path.file_name()?.into(),
        })
    }

    /// A JSON string is also a YAML one.
    fn replaced(&self, manifest: &str, store: &Path) -> String {
        let path = store.join(&self.version);
        let value = serde_json::Value::from(path.to_string_lossy());
        let mut text = manifest.to_owned();
        text.replace_range(self.place.clone(), &value.to_string());
        text
    }
}
