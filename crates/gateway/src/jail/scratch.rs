//! The private folders of jails.
//!
//! They lie in folders that every grant leaves out, so no jail reaches another's, not even a jail
//! that is granted `/tmp`. Any of them may be deleted during a run, and is then made again.

use std::collections::HashMap;
use std::fs::{self, DirEntry, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{io, thread};

use nix::unistd::geteuid;
use ravenclaws_protocol::{lock, random};
use ravenclaws_store::{key_for, make_private_folder};
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::paths::same_file;

use super::caches::{CacheLabel, cache_folder};
use super::home_files::{HomeFiles, Populate};
use super::{lasting_home, renewal, shared_links};

/// A run's folder that is this old, and that nobody has locked, belongs to a run that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// What `cache list` calls the shell's lasting home.
pub const SHELL_HOME_NAME: &str = "home";
const RUN_NAME_BYTES: usize = 4;
const HOME_NAME_LENGTH: usize = 8;
const ROOT_NAME_LENGTH: usize = 8;
const GROUP_AND_OTHER_PERMISSIONS: u32 = 0o077;

/// Where one jail keeps its own files.
#[derive(Clone, Debug)]
pub struct PrivateFolders {
    /// Holds `tmp`, `shm`, and the home unless that is a lasting one. It lasts for this run.
    pub root: PathBuf,
    /// Lasts between runs. Each project and each server has a separate one.
    pub cache: PathBuf,
    /// Says to a person whose cache that is.
    pub label: CacheLabel,
    pub lasting_home: Option<LastingHome>,
}

/// A home that outlasts the run.
#[derive(Clone, Debug)]
pub enum LastingHome {
    /// A server's or a hook's. It holds their data, so it is in the state folder.
    Program(PathBuf),
    /// The shell's. It is listed and emptied as one of the project's caches.
    Shell(PathBuf),
}

impl PrivateFolders {
    pub fn home(&self) -> PathBuf {
        match &self.lasting_home {
            Some(LastingHome::Program(home) | LastingHome::Shell(home)) => home.clone(),
            None => self.root.join("home"),
        }
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn shared_memory(&self) -> PathBuf {
        self.root.join("shm")
    }

    fn make_missing(&self) -> io::Result<()> {
        make_folder(&self.cache).map_err(|error| {
            io::Error::other(format!("{error}; set XDG_CACHE_HOME to a writable folder"))
        })?;
        for folder in [self.home(), self.tmp(), self.shared_memory()] {
            make_folder(&folder)?;
        }
        Ok(())
    }
}

/// The private folders of all jails of one run.
pub struct ScratchFolders {
    cache: PathBuf,
    /// This run's folder. It is not made until a jail needs it.
    run: PathBuf,
    /// The run's folder once it is made, held open and locked while the run lasts.
    locked_run: Mutex<Option<File>>,
    /// What each jail that has started was given, by the jail's root.
    populated: Mutex<HashMap<PathBuf, HomeFiles>>,
}

impl ScratchFolders {
    /// The folder that holds the folders of all runs of this user. Its path is short, because the
    /// path of a Unix socket in `TMPDIR` may have at most 107 bytes.
    pub fn temporary_folder() -> PathBuf {
        let tmp = fs::canonicalize("/tmp").unwrap_or_else(|_| "/tmp".into());
        tmp.join(format!("ravenclaws-{}", geteuid()))
    }

    /// Chooses this run's folder. It is under `cache` if the temporary folder cannot be used.
    pub fn new(cache: &Path) -> io::Result<Self> {
        let temporary = Self::temporary_folder();
        let runs = if make_user_only_folder(&temporary).is_ok() {
            temporary
        } else {
            cache.join("run")
        };

        Ok(Self {
            cache: cache.into(),
            run: runs.join(hex::encode(random::<RUN_NAME_BYTES>()?)),
            locked_run: Mutex::default(),
            populated: Mutex::default(),
        })
    }

    /// Names the folders of a server's jail, or of the shell's if there is no `server`. Each
    /// `fingerprint` of the jail's grants gets another root. `title` is for the cache's label.
    pub fn folders_for(
        &self,
        project: &Path,
        server: Option<&str>,
        title: String,
        fingerprint: &str,
    ) -> PrivateFolders {
        let cache = cache_folder(&self.cache, project, server);
        let root_key = key_for(&cache.join(fingerprint));

        PrivateFolders {
            root: self.run.join(&root_key[..ROOT_NAME_LENGTH]),
            cache,
            label: CacheLabel {
                project: project.to_string_lossy().into(),
                name: title,
            },
            lasting_home: None,
        }
    }

    /// Names the shell's lasting home in `project`. Its path is shorter than a cache's, since gpg and
    /// others have Unix sockets there.
    pub fn shell_home(&self, project: &Path, owner: &str) -> LastingHome {
        let digest = key_for(&project.join(owner));
        let (outer, inner) = digest[..2 * HOME_NAME_LENGTH].split_at(HOME_NAME_LENGTH);
        LastingHome::Shell(self.cache.join(outer).join(inner))
    }

    /// Makes a jail's folders, and populates them with what `build_contents` returns.
    ///
    /// The home of a server or a hook is populated anew each time. For any other jail the contents are
    /// built once, and later calls only put back what is missing.
    pub fn prepare(
        &self,
        folders: &PrivateFolders,
        build_contents: impl FnOnce() -> HomeFiles,
    ) -> io::Result<()> {
        let mut populated = lock(&self.populated);
        self.lock_run_folder()?;
        folders.make_missing()?;

        let home = folders.home();
        let is_lasting = folders.lasting_home.is_some();
        let bases = [folders.root.as_path(), &folders.cache, &home];

        let is_program = matches!(folders.lasting_home, Some(LastingHome::Program(_)));
        let is_shell = matches!(folders.lasting_home, Some(LastingHome::Shell(_)));

        if !is_program && let Some(contents) = populated.get(&folders.root) {
            if !contents.is_in_place() {
                contents.populate(&bases, Populate::OnlyMissing)?;
            }
            return contents.update_targets(&bases);
        }

        folders.label.write_beside(&folders.cache);
        let mut contents = build_contents();
        let _turn = is_shell
            .then(|| lasting_home::take_turn(&home))
            .transpose()?;
        if is_lasting {
            shared_links::publish(&self.run, &home, &contents.links)?;
            let mut other_links = shared_links::of_other_runs(&self.run, &home)?;
            // This run's own target for a link is the newer.
            other_links.retain(|(other, _)| !contents.links.iter().any(|(own, _)| own == other));
            contents.links.extend(other_links);
        }
        contents.remove_overlaps();
        if is_shell {
            let label = CacheLabel {
                name: SHELL_HOME_NAME.into(),
                ..folders.label.clone()
            };
            label.write_beside(&home);
            renewal::clear_settings(&contents, &home, &folders.cache)?;
            lasting_home::make_room_for_all_links(&contents, &home)?;
            // A reload may come back to an earlier config, whose contents are then no longer there.
            populated.retain(|_, earlier| !earlier.has_file_in(&home));
        }
        if is_lasting {
            lasting_home::make_room_for(&contents, &home)?;
        }
        contents.populate(&bases, Populate::All)?;

        populated.insert(folders.root.clone(), contents);
        Ok(())
    }

    /// Makes and locks the run's folder, unless the one that was locked is still in its place.
    fn lock_run_folder(&self) -> io::Result<()> {
        let mut locked_run = lock(&self.locked_run);
        if let Some(folder) = &*locked_run
            && same_file(&descriptor_path(folder), &self.run)
        {
            return Ok(());
        }

        let runs = self.run.parent().unwrap_or(&self.run).to_owned();
        make_user_only_folder(&runs)?;
        make_folder(&self.run)?;
        let folder = locked_run.insert(File::open(&self.run)?);
        folder.try_lock()?;

        thread::spawn(move || remove_abandoned_runs(&runs));
        Ok(())
    }

    /// Removes the run's folder, if it was ever made. Caches and lasting homes stay.
    pub fn remove(&self) {
        let was_made = lock(&self.locked_run).take().is_some();
        if was_made {
            let _ = fs::remove_dir_all(&self.run);
        }
    }
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_private_folder(folder)
        .map_err(|error| io::Error::other(format!("{}: {error}", folder.display())))
}

/// Makes a folder, and checks that it belongs to this user alone. Under `/tmp`, another user could
/// have taken the name first.
fn make_user_only_folder(folder: &Path) -> io::Result<()> {
    make_folder(folder)?;

    let metadata = folder.symlink_metadata()?;
    let is_user_only = metadata.is_dir()
        && metadata.uid() == geteuid().as_raw()
        && metadata.mode() & GROUP_AND_OTHER_PERMISSIONS == 0;
    if !is_user_only {
        return Err(io::Error::other(format!(
            "{} is not for this user alone; remove it, or start ravenclaws again",
            folder.display()
        )));
    }
    Ok(())
}

fn remove_abandoned_runs(runs: &Path) {
    let Ok(entries) = fs::read_dir(runs) else {
        return;
    };
    for entry in entries.flatten() {
        if is_abandoned(&entry) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(run: &DirEntry) -> bool {
    let Ok(modified) = run.metadata().and_then(|metadata| metadata.modified()) else {
        return false;
    };
    let is_old = modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
    is_old && File::open(run.path()).is_ok_and(|folder| folder.try_lock().is_ok())
}
