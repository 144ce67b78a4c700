//! The two Landlock layers of a jail.
//!
//! The outer layer holds the policy's grants, and binds the helper and the program alike. The inner
//! layer binds the program alone. It lets the program do no more by itself than execute what it was
//! given, since the broker does everything else for it.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{SFlag, fstat};
use ravenclaws_policy::paths::{Grant, GrantOrigin};
use ravenclaws_policy::profiles::SYSTEM;

use crate::spec::JailRules;

/// The newest Landlock version whose rights are all handled here.
const NEWEST_ABI: u32 = 10;

/// Whether a layer restricts the network.
#[derive(Clone, Copy, PartialEq)]
enum LayerNetwork {
    Unrestricted,
    Denied,
}

/// A ruleset under construction.
struct LandlockLayer {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl LandlockLayer {
    /// Starts a layer that denies every file access, and signals and abstract sockets that reach
    /// outside the jail, as far as the jail's Landlock version can.
    fn new(rules: &JailRules, network: LayerNetwork) -> Result<Self, RulesetError> {
        let abi = ABI::from(rules.landlock_abi.min(NEWEST_ABI) as i32);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;

        let network_rights = AccessNet::from_all(abi);
        if network == LayerNetwork::Denied && !network_rights.is_empty() {
            ruleset = ruleset.handle_access(network_rights)?;
        }

        let scopes = Scope::from_all(abi);
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes)?;
        }

        Ok(Self {
            abi,
            ruleset: ruleset.create()?,
        })
    }

    /// Grants those of `rights` that apply to the file or folder at `path`.
    ///
    /// A path that is missing, or has become a link since it was resolved, grants nothing.
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let Ok(file) = openat2(AT_FDCWD, path, how) else {
            return Ok(());
        };

        let is_folder = fstat(&file)?.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFDIR.bits();
        let applicable = if is_folder {
            AccessFs::from_all(self.abi)
        } else {
            AccessFs::from_file(self.abi)
        };
        let rights = rights & applicable;
        if rights.is_empty() {
            return Ok(());
        }

        (&mut self.ruleset)
            .add_rule(PathBeneath::new(file, rights))
            .map_err(io::Error::other)?;
        Ok(())
    }
}

/// Builds the layer that binds both the helper and the program.
///
/// `undo_store` and the records of provenance are for the helper alone. The inner layer keeps the
/// program out of them, and the path rules keep the broker from opening them for the program.
pub fn outer_layer(rules: &JailRules, undo_store: Option<&Path>) -> io::Result<RulesetCreated> {
    let mut layer =
        LandlockLayer::new(rules, LayerNetwork::Unrestricted).map_err(io::Error::other)?;

    let read = make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute});
    let write = AccessFs::from_all(layer.abi) & !make_bitflags!(AccessFs::{MakeChar | MakeBlock});
    for grant in &rules.paths.grants {
        let rights = if grant.write { write } else { read };
        layer.allow(path_to_allow(grant), rights)?;
    }

    // Landlock cannot tell whose a file is, so there the broker alone keeps the program to its own.
    if let Some(entries) = &rules.temp_entries {
        for folder in &entries.folders {
            layer.allow(folder, write)?;
        }
    }

    if let Some(folder) = undo_store {
        layer.allow(folder, write & !AccessFs::Execute)?;
    }

    layer.allow(rules.provenance.folder(), write & !AccessFs::Execute)?;

    // This covers all terminals, but the broker hands out only those that the jail itself has made.
    let terminal = make_bitflags!(AccessFs::{ReadFile | WriteFile | IoctlDev});
    layer.allow(Path::new("/dev/ptmx"), terminal)?;
    layer.allow(Path::new("/dev/pts"), terminal)?;

    for folder in &SYSTEM.listed {
        layer.allow(Path::new(folder), AccessFs::ReadDir.into())?;
    }
    for socket in &rules.sockets {
        layer.allow(socket, AccessFs::ResolveUnix.into())?;
    }
    Ok(layer.ruleset)
}

/// Returns the path that Landlock must allow for `grant` to work: its own, or its folder's.
///
/// Landlock can name only what exists, and a file is removed or replaced through its folder. The
/// broker still holds the program to the exact path.
fn path_to_allow(grant: &Grant) -> &Path {
    let path: &Path = &grant.path;
    if !grant.write {
        return path;
    }

    let needs_folder = match grant.origin {
        GrantOrigin::Named => path.symlink_metadata().is_err(),
        GrantOrigin::Approved => !path.symlink_metadata().is_ok_and(|file| file.is_dir()),
        GrantOrigin::Derived | GrantOrigin::Private => false,
    };
    if needs_folder && let Some(folder) = path.parent() {
        return folder;
    }
    path
}

/// Builds the layer that binds the program alone.
pub fn inner_layer(rules: &JailRules) -> io::Result<RulesetCreated> {
    let mut layer = LandlockLayer::new(rules, LayerNetwork::Denied).map_err(io::Error::other)?;
    for path in &rules.executable {
        layer.allow(path, make_bitflags!(AccessFs::{ReadFile | Execute}))?;
    }
    Ok(layer.ruleset)
}

/// Puts this thread, and all that it goes on to start, under `layer` for good.
pub fn enforce(layer: RulesetCreated) -> io::Result<()> {
    layer.restrict_self().map_err(io::Error::other)?;
    Ok(())
}
