//! Why an access to a path is refused, and how that is explained to the user.

use std::path::Path;

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};
use serde::{Deserialize, Serialize};

use super::{Access, LINKED_SECRET};
use crate::SECURITY_SECTION;

/// Why the path rules refuse an access.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PathRefusal {
    /// No grant covers the path.
    Outside,
    /// No grant covers the path, and it would be written in this entry of `/tmp`, which is another
    /// program's.
    Taken(String),
    /// The same, for an entry whose name programs outside the jail look for.
    Reserved(String),
    /// The path is granted only for reading.
    ReadOnly,
    /// The path matches this entry of `denied_paths`.
    Denied(String),
    /// The path is ravenclaws' own state, or another jail's.
    Sealed,
    /// No setting allows the path to be written.
    #[serde(rename = "Fixed")]
    Immutable,
    /// The file is neither read nor written. The text completes the sentence "it is ...".
    Secret(String),
    /// The file is read but not written. The text completes the sentence "it is ...".
    Protected(String),
}

impl PathRefusal {
    /// Whether the file is secret because a link with a secret file's name leads to it.
    pub fn is_for_linked_secret(&self) -> bool {
        matches!(self, Self::Secret(description) if description == LINKED_SECRET)
    }

    /// Explains this refusal. `section` is where the grants are written: `[security]`, or a
    /// server's entry.
    pub fn decision(&self, path: &Path, access: Access, section: &str) -> Decision {
        let add_grant = self.suggest_grant(path, access, section);
        let path = path.display().to_string();

        match self {
            Self::Outside => {
                let fix = if access.writes() && path.starts_with("/tmp/") {
                    format!("use \"$TMPDIR\" for scratch files, or {add_grant}")
                } else {
                    add_grant
                };
                let reason = format!("{path} is outside the allowed paths");
                Decision::deny(Check::AllowedPaths, reason, fix)
            }
            Self::Taken(entry) => Decision::deny(
                Check::AllowedPaths,
                format!(
                    "{path} is outside the allowed paths: another program or project made {entry}"
                ),
                format!("use a name that is free, or \"$TMPDIR\"; or {add_grant}"),
            ),
            Self::Reserved(entry) => Decision::deny(
                Check::AllowedPaths,
                format!(
                    "{path} is outside the allowed paths: programs outside the jail would find {entry} and use it"
                ),
                format!("make a folder of your own there, or use \"$TMPDIR\"; or {add_grant}"),
            ),
            Self::ReadOnly => {
                let fix = if section == SECURITY_SECTION {
                    format!("{add_grant} (for the workdir, --allow-write does that)")
                } else {
                    add_grant
                };
                let reason = format!("{path} may be read but not written");
                Decision::deny(Check::AllowedPaths, reason, fix)
            }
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
            Self::Immutable => Decision::deny(
                Check::ProtectedFiles,
                format!(
                    "{path} is protected: it is a config in use, the audit log, \
                     or code that runs outside the jail"
                ),
                "no setting allows this; ask the user to make the change",
            ),
            Self::Secret(description) => Decision::deny(
                Check::SecretFiles,
                format!("{path} is secret: it is {description}"),
                format!("if the agent needs this very file, {add_grant}"),
            ),
            Self::Protected(description) => Decision::deny(
                Check::ProtectedFiles,
                format!("{path} is protected: it is {description}"),
                format!("ask the user to make the change, or {add_grant}"),
            ),
        }
    }

    /// Says which entry to add to which allowlist.
    fn suggest_grant(&self, path: &Path, access: Access, section: &str) -> String {
        let key = if access.writes() {
            "allowed_paths"
        } else {
            "read_only_paths"
        };
        // Git needs a whole repository, not only the first file that it was refused.
        let to_grant = if *self == Self::Outside {
            repository_of_git_file(path).unwrap_or(path)
        } else {
            path
        };
        format!("add {} to {section} {key}", quoted(to_grant.display()))
    }
}

/// The repository's top folder, if `path` is a `.git` or lies in one.
pub fn repository_of_git_file(path: &Path) -> Option<&Path> {
    let git_folder = path.ancestors().find(|folder| folder.ends_with(".git"))?;
    git_folder.parent()
}
