//! Keeps runs that share a home from removing each other's links.
//!
//! Instances in different projects may use one home at once, each with links to its own grants.
//! Each run lists its links in its own folder, and keeps those that other live runs have listed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ravenclaws_store::key_for;
use tempfile::NamedTempFile;

/// The path and the target of a link.
type Link = (PathBuf, PathBuf);

/// Lists the `links` that the run with the folder `run` needs in `home`.
pub(super) fn publish(run: &Path, home: &Path, links: &[Link]) -> io::Result<()> {
    let mut temporary = NamedTempFile::new_in(run)?;
    temporary.write_all(&serde_json::to_vec(links)?)?;
    temporary.persist(run.join(list_name(home)))?;
    Ok(())
}

/// Returns the links that the live runs other than `run` need in `home`.
pub(super) fn of_other_runs(run: &Path, home: &Path) -> io::Result<Vec<Link>> {
    let list_name = list_name(home);
    let runs = run.parent().unwrap_or(run);

    let mut links = Vec::new();
    for entry in runs.read_dir()?.flatten() {
        let other_run = entry.path();
        let Ok(list) = fs::read(other_run.join(&list_name)) else {
            continue;
        };
        if other_run != run && is_running(&other_run) {
            let listed: Vec<Link> = serde_json::from_slice(&list).unwrap_or_default();
            links.extend(listed);
        }
    }
    Ok(links)
}

fn list_name(home: &Path) -> String {
    format!("links-{}.json", key_for(home))
}

/// A run keeps its folder locked for as long as it lasts.
fn is_running(run: &Path) -> bool {
    File::open(run).is_ok_and(|folder| folder.try_lock_shared().is_err())
}
