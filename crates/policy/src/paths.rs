//! Which files may be read and written. The same rules decide a tool's arguments and, inside the
//! jail, every open. Paths given here are absolute, with their links already followed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};
use serde::{Deserialize, Serialize};

use super::guards::{Guards, Scope};
pub use super::guards::{MovedFolder, load_guards, movable_folders};
use super::pattern::{Components, PathPattern};

/// Completes "it is ...", for the paths in [`Fences::agent_scripts`].
const AGENT_SCRIPT: &str = "named or linked to by an agent's, editor's or hook manager's settings, so it runs outside the jail";
/// The files under `/proc/PID` that hold what a process was given, and so its keys.
const PROCESS_SECRETS: [&str; 3] = ["cmdline", "environ", "mem"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    /// Read a folder's names.
    List,
    Write,
    /// Make, remove or move a folder.
    WriteFolder,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::WriteFolder)
    }

    pub fn of(writes: bool, is_folder: bool) -> Self {
        match (writes, is_folder) {
            (false, false) => Self::Read,
            (false, true) => Self::List,
            (true, false) => Self::Write,
            (true, true) => Self::WriteFolder,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// An allowlist names this path, which lifts the built-in guard on it.
    Named,
    /// A program needs it: the system, an installation, or a server's argument.
    Derived,
    /// A person allows it for one call.
    Approved,
    /// The jail's own `HOME`, `TMPDIR` or cache, where no guard applies.
    Private,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub path: PathBuf,
    pub write: bool,
    pub origin: Origin,
}

impl Grant {
    pub fn derived(path: impl Into<PathBuf>, write: bool) -> Self {
        Self {
            path: path.into(),
            write,
            origin: Origin::Derived,
        }
    }
}

/// What holds for every tool and every jail, whatever it is granted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProtectedPaths {
    pub home: PathBuf,
    /// `denied_paths`.
    pub denied: Vec<PathPattern>,
    /// The targets of links that have a secret file's name.
    pub linked_secrets: Vec<PathPattern>,
    /// Neither read nor written: the state folder, and the folder of all jails' private files.
    pub sealed: Vec<PathPattern>,
    /// Never written: the configs in use, the log, this binary.
    pub fixed: Vec<PathPattern>,
    /// Granted paths as the config spells them. A link put there would widen the grant at the next start.
    pub anchors: Vec<PathPattern>,
    /// Protected like the settings that name them. They are looked for anew for each jail and each write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent_scripts: Vec<PathPattern>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<MovedFolder>,
    #[serde(skip)]
    pub guards: OnceLock<Guards>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Refusal {
    Outside,
    ReadOnly,
    Denied(String),
    Sealed,
    Fixed,
    Secret(String),
    Protected(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PathRules {
    pub grants: Vec<Grant>,
    pub fences: Arc<ProtectedPaths>,
}

impl PathRules {
    fn guards(&self) -> &Guards {
        self.fences
            .guards
            .get_or_init(|| Guards::new(&self.fences.home, &self.fences.moved))
    }

    /// Lines for a git ignore file at `top`, so that `git add -A` passes over what it cannot read.
    pub fn secrets_as_gitignore(&self, top: &Path) -> String {
        let denied = self
            .fences
            .denied
            .iter()
            .map(PathPattern::as_str)
            .filter_map(|pattern| match Path::new(pattern).strip_prefix(top) {
                Ok(inside) => Some(format!("/{}\n", inside.display())),
                Err(_) => pattern.starts_with("**").then(|| format!("{pattern}\n")),
            });
        self.guards().as_gitignore() + &denied.collect::<String>()
    }

    fn covering<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Grant> {
        // This runs for each open in a jail. Most grants differ in an early letter, which is far quicker to see.
        let differs = move |other: &Path| {
            let mut pairs = path
                .as_os_str()
                .as_encoded_bytes()
                .iter()
                .zip(other.as_os_str().as_encoded_bytes());
            pairs
                .find(|(a, b)| a != b)
                .is_some_and(|(a, b)| ![a, b].iter().any(|byte| b"/.".contains(byte)))
        };
        self.grants
            .iter()
            .filter(move |grant| !differs(&grant.path) && path.starts_with(&grant.path))
    }

    pub fn is_private(&self, path: &Path) -> bool {
        self.covering(path)
            .any(|grant| grant.origin == Origin::Private && grant.write)
    }

    /// Whether `path` lies among installed packages, outside the jail's own folders.
    pub fn is_third_party(&self, path: &Path) -> bool {
        !self.is_private(path) && self.guards().is_third_party(&Components::of(path))
    }

    /// Whether a grant reaches `path`, be it guarded or not.
    pub fn reaches(&self, path: &Path, writes: bool) -> bool {
        self.covering(path).any(|grant| grant.write || !writes)
    }

    /// Returns the grant that allows this access.
    pub fn check(&self, path: &Path, access: Access) -> Result<&Grant, Refusal> {
        self.check_within(
            path,
            access,
            if access.writes() {
                Scope::Writing
            } else {
                Scope::Reading
            },
        )
    }

    /// Whether `path` is protected, but a file tool may write it once a person has said yes to the change.
    pub fn asks_to_write(&self, path: &Path) -> bool {
        matches!(self.check(path, Access::Write), Err(Refusal::Protected(_)))
            && self
                .check_within(path, Access::Write, Scope::ApprovedWriting)
                .is_ok()
    }

    /// Whether an allowlist names `path` itself, or a folder that holds it and lies strictly inside `outer`.
    pub fn is_named_inside(&self, path: &Path, outer: &Path, writes: bool) -> bool {
        self.covering(path).any(|grant| {
            let is_inside = grant.path.starts_with(outer) && grant.path != outer;
            grant.origin == Origin::Named && (grant.write || !writes) && is_inside
        })
    }

    /// Whether the file tools must pass over `path`. They run in our own process, so even `/proc/self` is not theirs.
    pub fn hides_process_file(&self, path: &Path) -> bool {
        let proc = Path::new("/proc");
        let is_of_process = path.starts_with(proc) && path.parent() != Some(proc);
        is_of_process
            && PROCESS_SECRETS.iter().any(|name| path.ends_with(name))
            && !self.is_named_inside(path, proc, false)
    }

    fn check_within(&self, path: &Path, access: Access, scope: Scope) -> Result<&Grant, Refusal> {
        let sufficient = || {
            self.covering(path)
                .filter(|grant| grant.write || !access.writes())
        };
        if let Some(grant) = sufficient().find(|grant| grant.origin == Origin::Private) {
            return Ok(grant);
        }
        let components = Components::of(path);
        let covering = |patterns: &'_ [PathPattern]| {
            patterns
                .iter()
                .position(|pattern| pattern.covers(&components).is_some())
        };
        if covering(&self.fences.sealed).is_some() {
            return Err(Refusal::Sealed);
        }
        if let Some(index) = covering(&self.fences.denied) {
            return Err(Refusal::Denied(self.fences.denied[index].as_str().into()));
        }
        if access.writes() && covering(&self.fences.fixed).is_some() {
            return Err(Refusal::Fixed);
        }
        let depth = |grant: &Grant| grant.path.components().count() - 1;
        let named = sufficient()
            .filter(|grant| grant.origin == Origin::Named)
            .map(depth)
            .max()
            .unwrap_or(0);
        if covering(&self.fences.linked_secrets).is_some() {
            return Err(Refusal::Secret(
                "where the link with a secret file's name leads".into(),
            ));
        }
        let is_folder = matches!(access, Access::List | Access::WriteFolder);
        match self.guards().on(&components, named, is_folder, scope) {
            Some(guard) if guard.secret => Err(Refusal::Secret(guard.what.clone())),
            Some(guard) => Err(Refusal::Protected(guard.what.clone())),
            None if matches!(scope, Scope::Writing) && self.is_agent_script(&components, named) => {
                Err(Refusal::Protected(AGENT_SCRIPT.into()))
            }
            // The innermost named grant decides, so a read-only folder inside a writable one stays read-only.
            None if named > 0
                && self
                    .covering(path)
                    .any(|grant| grant.origin == Origin::Named && depth(grant) > named) =>
            {
                Err(Refusal::ReadOnly)
            }
            None => sufficient().next().ok_or(if self.reaches(path, false) {
                Refusal::ReadOnly
            } else {
                Refusal::Outside
            }),
        }
    }

    fn is_agent_script(&self, path: &Components, named: usize) -> bool {
        self.fences
            .agent_scripts
            .iter()
            .any(|script| script.covers(path).is_some_and(|depth| depth > named))
    }

    /// Whether guarded paths lie beneath `path` by its position, so that no folder or link may be moved to or from it.
    pub fn leads_to_guarded(&self, path: &Path) -> bool {
        let ProtectedPaths {
            denied,
            linked_secrets,
            sealed,
            fixed,
            anchors,
            agent_scripts,
            ..
        } = &*self.fences;
        let components = Components::of(path);
        let leads = [
            denied,
            linked_secrets,
            sealed,
            fixed,
            anchors,
            agent_scripts,
        ]
        .into_iter()
        .flatten()
        .any(|pattern| pattern.leads_through(&components));
        !self.is_private(path) && (leads || self.guards().lead_through(&components))
    }

    /// Whether a folder keeps the guards on all that it holds when it moves between these paths.
    pub fn guards_alike(&self, from: &Path, to: &Path) -> bool {
        match (self.is_private(from), self.is_private(to)) {
            (false, false) => self
                .guards()
                .same_exceptions(&Components::of(from), &Components::of(to)),
            (from, to) => from && to,
        }
    }
}

impl Refusal {
    /// Explains this refusal. `section` is where its grants are written: `[security]`, or a server's entry.
    pub fn decision(&self, path: &Path, access: Access, section: &str) -> Decision {
        let key = if access.writes() {
            "allowed_paths"
        } else {
            "read_only_paths"
        };
        // Git needs a whole repository, not the one file that it missed first.
        let repository = path
            .ancestors()
            .find(|folder| folder.ends_with(".git"))
            .and_then(Path::parent)
            .filter(|_| *self == Self::Outside);
        let add = format!(
            "add {} to {section} {key}",
            quoted(repository.unwrap_or(path).display())
        );
        let path = path.display();
        match self {
            Self::Outside if access.writes() && path.to_string().starts_with("/tmp/") => {
                Decision::deny(
                    Check::AllowedPaths,
                    format!("{path} is outside the allowed paths"),
                    format!("use \"$TMPDIR\" for scratch files, or {add}"),
                )
            }
            Self::Outside => Decision::deny(
                Check::AllowedPaths,
                format!("{path} is outside the allowed paths"),
                add,
            ),
            Self::ReadOnly => Decision::deny(
                Check::AllowedPaths,
                format!("{path} may be read but not written"),
                if section == super::SECURITY {
                    format!("{add} (for the workdir, --allow-write does that)")
                } else {
                    add
                },
            ),
            Self::Denied(pattern) => Decision::deny(
                Check::DeniedPaths,
                format!("{path} matches the denied path {pattern}"),
                "remove or narrow that entry of [security] denied_paths",
            ),
            Self::Sealed => Decision::deny(
                Check::ProtectedFiles,
                format!("{path} is part of ravenclaws' own state, or of another jail"),
                "no setting allows this; use another path",
            ),
            Self::Fixed => Decision::deny(
                Check::ProtectedFiles,
                format!(
                    "{path} is protected: it is a config in use, the audit log, or code that runs outside the jail"
                ),
                "no setting allows this; ask the user to make the change",
            ),
            Self::Secret(what) => Decision::deny(
                Check::SecretFiles,
                format!("{path} is secret: it is {what}"),
                format!("if the agent needs this very file, {add}"),
            ),
            Self::Protected(what) => Decision::deny(
                Check::ProtectedFiles,
                format!("{path} is protected: it is {what}"),
                format!("ask the user to make the change, or {add}"),
            ),
        }
    }
}

/// A fresh name for a file that is about to replace another. `policies/files.toml` guards names of this form.
pub fn draft_name() -> std::io::Result<String> {
    Ok(format!(
        ".ravenclaws-{}.tmp",
        hex::encode(ravenclaws_protocol::random::<8>()?)
    ))
}

/// Whether [`draft_name`] could have made `name`.
pub fn is_draft_name(name: &str) -> bool {
    let random = name
        .strip_prefix(".ravenclaws-")
        .and_then(|rest| rest.strip_suffix(".tmp"));
    random.is_some_and(|random| hex::decode_to_slice(random, &mut [0; 8]).is_ok())
}
