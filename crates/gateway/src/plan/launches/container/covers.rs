//! Turns the guarded paths of a container's mounts into further mounts, which cover them.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ravenclaws_config::UserDirs;
use ravenclaws_config::container::ContainerRun;
use ravenclaws_protocol::Decision;
use ravenclaws_protocol::text::quoted;
use ravenclaws_store::make_private_folder;

use super::deny;
use crate::jail::container::{Cover, MountSurvey};

/// The mode of the folder that masks one. It can be listed, and so removed, but not entered.
const FOLDER_MODE: u32 = 0o444;

/// An empty file and an empty folder that no one may open. A container has no capabilities, so even
/// its root gets an error, and is not misled into taking a secret file for an empty one.
pub struct Masks {
    parent: PathBuf,
}

impl Masks {
    pub fn of(places: &UserDirs) -> Self {
        Self {
            parent: places.state.join("masks"),
        }
    }

    fn path(&self, is_folder: bool) -> PathBuf {
        self.parent.join(if is_folder { "folder" } else { "file" })
    }

    /// Makes those that are missing.
    pub fn create(&self) -> io::Result<()> {
        make_private_folder(&self.parent)?;
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o000)
            .open(self.path(false));
        if let Err(error) = file
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error);
        }

        let folder = self.path(true);
        DirBuilder::new()
            .recursive(true)
            .mode(FOLDER_MODE)
            .create(&folder)?;
        fs::set_permissions(folder, Permissions::from_mode(FOLDER_MODE))
    }
}

/// The options that cover what `surveys` found. There is one survey for each mount of `run`.
pub(super) fn options(
    run: &ContainerRun,
    surveys: &[MountSurvey],
    masks: &Masks,
) -> Result<Vec<String>, Decision> {
    let mut user_targets: Vec<&PathBuf> = run.mounts.iter().map(|mount| &mount.target).collect();
    user_targets.extend(&run.tmpfs_targets);

    let mut options = Vec::new();
    for (mount, survey) in run.mounts.iter().zip(surveys) {
        let mut add = |path: &Path, source: &Path, is_writable: bool| {
            let target = mount
                .target
                .join(path.strip_prefix(&survey.root).unwrap_or(path));
            let is_under_other_mount = user_targets
                .iter()
                .any(|other| target.starts_with(other) && !mount.target.starts_with(other));
            if !is_under_other_mount {
                options.push(
                    bind_option(source, &target, is_writable).ok_or_else(|| unmountable(path))?,
                );
            }
            Ok::<(), Decision>(())
        };

        // A mount point cannot be renamed.
        for folder in survey.renamable_folders() {
            add(folder, folder, true)?;
        }
        for (path, covered) in &survey.covered {
            match covered.cover {
                Cover::Mask => add(path, &masks.path(covered.is_folder), false)?,
                Cover::ReadOnly => add(path, path, false)?,
                Cover::Writable => add(path, path, true)?,
            }
        }
    }
    Ok(options)
}

/// Returns `None` if an engine could read one of the paths as more than a path.
fn bind_option(source: &Path, target: &Path, is_writable: bool) -> Option<String> {
    let source = source.to_str()?;
    let target = target.to_str()?;
    let has_any = |special: &[char]| {
        [source, target].iter().any(|path| {
            path.contains(special) || path.contains(char::is_control) || path.trim_end() != *path
        })
    };

    if !has_any(&[',', '"', '=']) {
        let mode = if is_writable { "" } else { ",readonly" };
        return Some(format!("--mount=type=bind,src={source},dst={target}{mode}"));
    }
    // This form would make a source that is missing, so it is the second choice.
    if !has_any(&[':']) {
        let mode = if is_writable { "rw" } else { "ro" };
        return Some(format!("--volume={source}:{target}:{mode}"));
    }
    None
}

fn unmountable(path: &Path) -> Decision {
    let path = quoted(path.display());
    deny(
        format!("{path} must be covered in the container, and no mount can spell its name"),
        "rename it, or mount a narrower folder",
    )
}
