//! Jails' private folders. They lie in folders that every grant leaves out, so that no jail reaches another's, not even
//! one that is granted `/tmp`. Any of them may be deleted during a run, and is then made again.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use ravenclaws_protocol::lock;
use ravenclaws_store::{key_for, make_private_folder};
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::paths;

use super::{HomeFiles, shared_links};

/// A run's folder that nobody has locked by this age belongs to a run that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// Where one jail keeps its own files.
#[derive(Clone, Debug)]
pub struct Private {
    /// Holds `tmp`, `shm` and a home that does not last, and is there for this run.
    pub root: PathBuf,
    /// Lasts between runs, apart for each project and server.
    pub cache: PathBuf,
    /// The home of a server or a hook. It holds their data, so it is in the state folder.
    pub lasting_home: Option<PathBuf>,
}

impl Private {
    pub fn home(&self) -> PathBuf {
        self.lasting_home
            .clone()
            .unwrap_or_else(|| self.root.join("home"))
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn shared_memory(&self) -> PathBuf {
        self.root.join("shm")
    }
}

/// The folders of one run, removed when it ends.
pub struct Scratch {
    cache: PathBuf,
    run: PathBuf,
    /// Locked while the run lasts. Nothing is made until a jail needs it.
    held: Mutex<Option<File>>,
    /// By the root of each jail that has started.
    prepared: Mutex<HashMap<PathBuf, HomeFiles>>,
}

impl Scratch {
    /// Holds every run's folders. It is short, since the path of a Unix socket in `TMPDIR` has 107 bytes at most.
    pub fn temporary_folder() -> PathBuf {
        Path::new("/tmp")
            .canonicalize()
            .unwrap_or_else(|_| "/tmp".into())
            .join(format!("ravenclaws-{}", nix::unistd::geteuid()))
    }

    pub fn new(cache: &Path) -> io::Result<Self> {
        let temporary = Self::temporary_folder();
        let runs = if make_own_folder(&temporary).is_ok() {
            temporary
        } else {
            cache.join("run")
        };
        let run = runs.join(hex::encode(ravenclaws_protocol::random::<4>()?));
        Ok(Self {
            cache: cache.into(),
            run,
            held: Mutex::default(),
            prepared: Mutex::default(),
        })
    }

    /// The folders of a server's jail, or with no `server`, of the shell's. Each `edition` of its grants gets another root.
    pub fn private(&self, project: &Path, server: Option<&str>, edition: &str) -> Private {
        let cache = self
            .cache
            .join(key_for(project))
            .join(server.map_or("shell".into(), |server| key_for(Path::new(server))));
        Private {
            root: self.run.join(&key_for(&cache.join(edition))[..8]),
            cache,
            lasting_home: None,
        }
    }

    /// Sees to it that the folders and their furniture are there. A lasting home is furnished anew each time.
    pub fn prepare(
        &self,
        private: &Private,
        furnish: impl FnOnce() -> io::Result<HomeFiles>,
    ) -> io::Result<()> {
        let mut prepared = lock(&self.prepared);
        self.hold()?;
        for folder in [private.home(), private.tmp(), private.shared_memory()] {
            make_folder(&folder)?;
        }
        make_folder(&private.cache).map_err(|error| {
            io::Error::other(format!("{error}; set XDG_CACHE_HOME to a writable folder"))
        })?;
        let home = private.home();
        let tops = [private.root.as_path(), &private.cache, &home];
        if private.lasting_home.is_none()
            && let Some(furniture) = prepared.get(&private.root)
        {
            return if furniture.is_in_place() {
                Ok(())
            } else {
                furniture.place(&tops, false)
            };
        }
        let mut furniture = furnish()?;
        if private.lasting_home.is_some() {
            let of_others = shared_links::exchange(&self.run, &home, &furniture.links)?;
            furniture.links.extend(of_others);
        }
        let furniture = furniture.without_overlaps();
        if private.lasting_home.is_some() {
            furniture.clear_out(&home)?;
        }
        furniture.place(&tops, true)?;
        prepared.insert(private.root.clone(), furniture);
        Ok(())
    }

    /// Makes and locks the run's folder, unless the one that was locked is still in its place.
    fn hold(&self) -> io::Result<()> {
        let mut held = lock(&self.held);
        if held
            .as_ref()
            .is_some_and(|folder| paths::same_file(&descriptor_path(folder), &self.run))
        {
            return Ok(());
        }
        let runs = self.run.parent().unwrap_or(&self.run).to_owned();
        make_own_folder(&runs)?;
        make_folder(&self.run)?;
        held.insert(File::open(&self.run)?).try_lock()?;
        std::thread::spawn(move || remove_abandoned(&runs));
        Ok(())
    }

    pub fn remove(&self) {
        if lock(&self.held).take().is_some() {
            let _ = std::fs::remove_dir_all(&self.run);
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

/// Under `/tmp`, another user could have taken the name first.
fn make_own_folder(folder: &Path) -> io::Result<()> {
    make_folder(folder)?;
    let about = folder.symlink_metadata()?;
    if about.is_dir() && about.uid() == nix::unistd::geteuid().as_raw() && about.mode() & 0o077 == 0
    {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{} is not for this user alone; remove it, or start ravenclaws again",
        folder.display()
    )))
}

fn remove_abandoned(runs: &Path) {
    for entry in std::fs::read_dir(runs).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|about| about.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age > Some(ABANDONED_AFTER)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
