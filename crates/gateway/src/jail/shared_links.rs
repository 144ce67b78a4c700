//! Instances in different projects may use one home at once, each with links to its own grants. Each run lists its links
//! in its own folder, so that another does not take them away.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ravenclaws_store::key_for;

/// A link, and its target.
type Link = (PathBuf, PathBuf);

/// Notes that the `run` needs `links` in `home`, and returns those that the other runs need there.
pub(super) fn exchange(run: &Path, home: &Path, links: &[Link]) -> io::Result<Vec<Link>> {
    let name = format!("links-{}.json", key_for(home));
    let mut draft = tempfile::NamedTempFile::new_in(run)?;
    draft.write_all(&serde_json::to_vec(links)?)?;
    draft.persist(run.join(&name))?;

    let mut others = Vec::new();
    for entry in run.parent().unwrap_or(run).read_dir()?.flatten() {
        let other = entry.path();
        let Ok(bytes) = std::fs::read(other.join(&name)) else {
            continue;
        };
        if other != run && is_running(&other) {
            others.extend(serde_json::from_slice::<Vec<Link>>(&bytes).unwrap_or_default());
        }
    }
    Ok(others)
}

/// A run keeps its folder locked.
fn is_running(run: &Path) -> bool {
    File::open(run).is_ok_and(|folder| folder.try_lock_shared().is_err())
}
