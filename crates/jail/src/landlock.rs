//! The two Landlock layers of a jail.
//!
//! The outer one holds the policy's grants, and binds the helper and the program alike. The inner one binds the
//! program alone: by itself it may only execute what it was given, since the broker does all else for it.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{SFlag, fstat};
use ravenclaws_policy::paths::Origin;
use ravenclaws_policy::profiles::SYSTEM;

use super::spec::JailRules;

/// The newest version whose rights are all handled here.
const NEWEST_ABI: u32 = 10;

struct Layer {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl Layer {
    /// Denies every file access, signals to the outside and abstract sockets there, as far as this version can.
    fn new(walls: &JailRules, denies_network: bool) -> Result<Self, RulesetError> {
        let abi = ABI::from(walls.landlock_abi.min(NEWEST_ABI) as i32);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if denies_network && !AccessNet::from_all(abi).is_empty() {
            ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
        }
        if !Scope::from_all(abi).is_empty() {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        Ok(Self {
            abi,
            ruleset: ruleset.create()?,
        })
    }

    /// A path that is missing, or has become a link since it was resolved, grants nothing.
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let Ok(file) = openat2(nix::fcntl::AT_FDCWD, path, how) else {
            return Ok(());
        };
        let is_folder = fstat(&file)?.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFDIR.bits();
        let rights = rights
            & if is_folder {
                AccessFs::from_all(self.abi)
            } else {
                AccessFs::from_file(self.abi)
            };
        if !rights.is_empty() {
            (&mut self.ruleset)
                .add_rule(PathBeneath::new(file, rights))
                .map_err(io::Error::other)?;
        }
        Ok(())
    }
}

pub fn outer(walls: &JailRules) -> io::Result<RulesetCreated> {
    let mut layer = Layer::new(walls, false).map_err(io::Error::other)?;
    let read = make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute});
    let write = AccessFs::from_all(layer.abi) & !make_bitflags!(AccessFs::{MakeChar | MakeBlock});
    for grant in &walls.paths.grants {
        // Landlock can name only what exists, and a file is removed or replaced through its folder. The broker still
        // holds the exact path.
        let about = || grant.path.symlink_metadata();
        let needs_folder = grant.write
            && match grant.origin {
                Origin::Named => about().is_err(),
                Origin::Approved => !about().is_ok_and(|about| about.is_dir()),
                Origin::Derived | Origin::Private => false,
            };
        let path = grant
            .path
            .parent()
            .filter(|_| needs_folder)
            .unwrap_or(&grant.path);
        layer.allow(path, if grant.write { write } else { read })?;
    }
    // The broker hands out only the terminals that the jail itself has made.
    ["/dev/ptmx", "/dev/pts"].iter().try_for_each(|path| {
        layer.allow(
            Path::new(path),
            make_bitflags!(AccessFs::{ReadFile | WriteFile | IoctlDev}),
        )
    })?;
    SYSTEM
        .listed
        .iter()
        .try_for_each(|folder| layer.allow(Path::new(folder), AccessFs::ReadDir.into()))?;
    walls
        .sockets
        .iter()
        .try_for_each(|socket| layer.allow(socket, AccessFs::ResolveUnix.into()))?;
    Ok(layer.ruleset)
}

pub fn inner(walls: &JailRules) -> io::Result<RulesetCreated> {
    let mut layer = Layer::new(walls, true).map_err(io::Error::other)?;
    for path in &walls.executable {
        layer.allow(path, make_bitflags!(AccessFs::{ReadFile | Execute}))?;
    }
    Ok(layer.ruleset)
}

pub fn enforce(ruleset: RulesetCreated) -> io::Result<()> {
    ruleset.restrict_self().map(drop).map_err(io::Error::other)
}
