//! Puts our files and links into a jail's private folders. A jail can change those folders, also while they are being
//! furnished, so each step is taken from a descriptor and none follows a link.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use ravenclaws_protocol::text::say;
use ravenclaws_sys::files::descriptor_path;
use serde::{Deserialize, Serialize};

/// A home with more entries than this is taken to hold data.
const MAX_ENTRIES_SEARCHED: usize = 10_000;

/// What a jail finds in its private folders when it starts.
#[derive(Default)]
pub struct HomeFiles {
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Each link, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// What was last put into a home that outlasts the run. It is kept beside that home, where no jail can reach it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Inventory {
    files: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

/// A name in a folder that is held open.
struct Slot {
    folder: File,
    name: PathBuf,
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)
}

impl Slot {
    /// `top` is a folder that the jail cannot replace. With `makes_way`, missing folders are made, and so is one in place
    /// of a link.
    fn find(top: &Path, path: &Path, makes_way: bool) -> io::Result<Self> {
        let inside = path.strip_prefix(top).map_err(io::Error::other)?;
        if !inside
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let mut folder = open_folder(top)?;
        for name in inside.parent().unwrap_or(inside) {
            let next = descriptor_path(&folder).join(name);
            if makes_way && next.is_symlink() {
                std::fs::remove_file(&next)?;
            }
            if makes_way && !next.exists() {
                ravenclaws_store::make_private_folder(&next)?;
            }
            folder = open_folder(&next)?;
        }
        Ok(Self {
            folder,
            name: inside.file_name().unwrap_or_default().into(),
        })
    }

    fn path(&self) -> PathBuf {
        descriptor_path(&self.folder).join(&self.name)
    }

    fn is_free(&self) -> bool {
        self.path().symlink_metadata().is_err()
    }

    /// A jail that is running sees the old file or the new, and never a part.
    fn write(&self, content: &mut impl Read) -> io::Result<File> {
        let mut draft = tempfile::NamedTempFile::new_in(descriptor_path(&self.folder))?;
        io::copy(content, &mut draft)?;
        Ok(draft.persist(self.path())?)
    }

    fn link(&self, target: &Path) -> io::Result<()> {
        if self.path().read_link().is_ok_and(|now| now == target) {
            return Ok(());
        }
        if self.path().is_symlink() {
            std::fs::remove_file(self.path())?;
        }
        std::os::unix::fs::symlink(target, self.path())
    }
}

/// What the jail keeps under a name that we would use is its own, and stays.
fn unless_taken(path: &Path, placed: io::Result<()>) -> io::Result<()> {
    use io::ErrorKind::{AlreadyExists, IsADirectory, NotADirectory};
    match placed {
        Err(error) if matches!(error.kind(), AlreadyExists | IsADirectory | NotADirectory) => {
            Ok(())
        }
        Err(error) => Err(io::Error::other(format!("{}: {error}", path.display()))),
        Ok(()) => Ok(()),
    }
}

impl HomeFiles {
    /// Leaves out each link that would hold another link, or one of the files.
    pub(super) fn without_overlaps(mut self) -> Self {
        self.links.sort();
        self.links
            .dedup_by(|inner, outer| inner.0.starts_with(&outer.0));
        self.links
            .retain(|(link, _)| !self.files.iter().any(|(file, _)| file.starts_with(link)));
        self
    }

    pub(super) fn is_in_place(&self) -> bool {
        let files = self.files.iter().map(|(path, _)| path);
        files
            .chain(self.links.iter().map(|(path, _)| path))
            .all(|path| path.symlink_metadata().is_ok())
    }

    /// Each path lies in one of the `tops`. Unless it `renews`, only what is missing is made.
    pub(super) fn place(&self, tops: &[&Path], renews: bool) -> io::Result<()> {
        let slot_for = |path: &Path| {
            let top = tops
                .iter()
                .find(|top| path.starts_with(top))
                .ok_or(io::ErrorKind::InvalidInput)?;
            Slot::find(top, path, true)
        };
        for (path, content) in &self.files {
            let placed = slot_for(path).and_then(|slot| {
                if renews || slot.is_free() {
                    slot.write(&mut content.as_slice())?;
                }
                Ok(())
            });
            unless_taken(path, placed)?;
        }
        for (path, target) in &self.links {
            let placed = slot_for(path).and_then(|slot| {
                if renews || slot.is_free() {
                    slot.link(target)
                } else {
                    Ok(())
                }
            });
            unless_taken(path, placed)?;
        }
        Ok(())
    }

    /// Takes out of a lasting `home` what was furnished before and is not wanted any more, and makes room for new links.
    pub(super) fn clear_out(&self, home: &Path) -> io::Result<()> {
        let record = home.with_added_extension("json");
        let earlier = Inventory::of(home);
        let inside = |path: &PathBuf| path.strip_prefix(home).ok().map(PathBuf::from);
        let wanted = Inventory {
            files: self
                .files
                .iter()
                .filter_map(|(path, _)| inside(path))
                .collect(),
            links: self
                .links
                .iter()
                .filter_map(|(path, _)| inside(path))
                .collect(),
        };
        if wanted == earlier {
            return Ok(());
        }
        for file in earlier
            .files
            .iter()
            .filter(|file| !wanted.files.contains(file))
        {
            if let Ok(slot) = Slot::find(home, &home.join(file), false) {
                let _ = std::fs::remove_file(slot.path());
            }
        }
        for link in earlier
            .links
            .iter()
            .filter(|link| !wanted.links.contains(link))
        {
            if let Ok(slot) = Slot::find(home, &home.join(link), false)
                && slot.path().is_symlink()
            {
                std::fs::remove_file(slot.path())?;
                remove_empty_folders_above(home, link);
            }
        }
        for link in wanted
            .links
            .iter()
            .filter(|link| !earlier.links.contains(link))
        {
            set_aside(home, &home.join(link))?;
        }
        let mut draft = tempfile::NamedTempFile::new_in(home.parent().unwrap_or(home))?;
        draft.write_all(&serde_json::to_vec(&wanted)?)?;
        draft.persist(record)?;
        Ok(())
    }
}

impl Inventory {
    fn of(home: &Path) -> Self {
        let bytes = std::fs::read(home.with_added_extension("json")).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }
}

/// Whether `path`, which starts at a lasting `home`, is one of our files or links there, or a folder that leads to one.
pub fn is_furnished(home: &Path, path: &Path) -> bool {
    let Inventory { files, links } = Inventory::of(home);
    files
        .iter()
        .chain(&links)
        .any(|furnished| furnished.starts_with(path))
}

/// Whether a lasting `home` holds a regular file that we did not put there.
pub fn has_own_files(home: &Path) -> bool {
    let furnished: Vec<PathBuf> = Inventory::of(home)
        .files
        .iter()
        .map(|file| home.join(file))
        .collect();
    let mut folders = vec![home.to_owned()];
    let mut seen = 0;
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            seen += 1;
            if seen > MAX_ENTRIES_SEARCHED || (kind.is_file() && !furnished.contains(&entry.path()))
            {
                return true;
            }
            if kind.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    false
}

/// Removes the folders that led only to `link`, so that they are not taken for the jail's own.
fn remove_empty_folders_above(home: &Path, link: &Path) {
    for folder in link
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != Path::new(""))
    {
        if Slot::find(home, &home.join(folder), false)
            .and_then(|slot| std::fs::remove_dir(slot.path()))
            .is_err()
        {
            return;
        }
    }
}

/// The user has granted their own file or folder of this name, which the jail's must not hide.
fn set_aside(home: &Path, path: &Path) -> io::Result<()> {
    let Ok(slot) = Slot::find(home, path, false) else {
        return Ok(());
    };
    if slot.is_free() || slot.path().is_symlink() || std::fs::remove_dir(slot.path()).is_ok() {
        return Ok(());
    }
    let ending = format!(
        "before-grant-{}",
        hex::encode(ravenclaws_protocol::random::<4>()?)
    );
    std::fs::rename(slot.path(), slot.path().with_added_extension(&ending))?;
    let path = path.display();
    say(format!(
        "{path} leads to the path that you have granted; what was there is kept as {path}.{ending}"
    ));
    Ok(())
}

/// Copies the regular file `source` to `target`, unless that is there. Each lies at the top of a private folder.
pub fn copy_file(source: &Path, target: &Path) -> io::Result<()> {
    if !source.symlink_metadata().is_ok_and(|about| about.is_file()) {
        return Ok(());
    }
    let target = Slot::find(target.parent().unwrap_or(target), target, false)?;
    if !target.is_free() {
        return Ok(());
    }
    let mut file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(source)?;
    target.write(&mut file)?.sync_all()?;
    target.folder.sync_all()
}
