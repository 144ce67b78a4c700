//! Keeps the files that we make in a project out of git's way, through the repository's
//! `info/exclude`. That file is the user's alone, so nothing that they share changes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ravenclaws_git::{GitIndex, IgnoreFiles, Repository, gitignore_line, is_git_folder};
use ravenclaws_sys::paths;

/// Has git ignore `file`, unless it lies in no repository or is tracked. Returns whether git now
/// ignores it.
pub fn exclude_from_git(file: &Path) -> io::Result<bool> {
    let file = paths::real_path_no_follow(file)?;
    let Some(repository) = file.parent().and_then(Repository::around) else {
        return Ok(false);
    };
    let name = file.strip_prefix(&repository.work_tree).unwrap_or(&file);
    if !is_git_folder(&repository.common_folder()) || is_tracked(&repository, name) {
        return Ok(false);
    }
    if IgnoreFiles::default().ignores_file(&repository, &file) {
        return Ok(true);
    }

    // A repository that came in an archive could have a link there, to any file of the user's.
    let folder = repository.common_folder().join("info");
    if folder.is_symlink() {
        return Ok(false);
    }
    fs::create_dir_all(&folder)?;
    let mut exclude = File::options()
        .append(true)
        .create(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(folder.join("exclude"))?;
    writeln!(exclude, "{}", gitignore_line("/", name))?;
    Ok(IgnoreFiles::default().ignores_file(&repository, &file))
}

fn is_tracked(repository: &Repository, name: &Path) -> bool {
    let mut is_tracked = false;
    if let Some(index) = repository
        .open_index()
        .ok()
        .as_ref()
        .and_then(GitIndex::read)
    {
        index.visit_entries(|entry| is_tracked |= entry.name == name);
    }
    is_tracked
}
