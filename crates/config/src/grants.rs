//! Resolves the paths, hosts and sockets that `[security]` or a server's entry lists.
//!
//! Whatever waits for trust is left out of the results.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::paths::{Access, Grant, GrantOrigin, PathRules, ProtectedPaths};
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_sys::paths;

use crate::context::LayerContext;
use crate::variables::{expand, expand_if_trusted, expand_path};
use crate::{ConfigError, UserDirs};

pub(crate) const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// Whether a path pattern tells upper case from lower case.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Case {
    Sensitive,
    Insensitive,
}

/// Compiles a glob such as an item of `denied_paths`. The patterns ignore case.
pub(crate) fn path_patterns(
    context: &mut LayerContext<'_>,
    key: &str,
    text: &str,
) -> Result<Vec<PathPattern>, ConfigError> {
    let Some(mut glob) = expand_if_trusted(context, key, text)? else {
        return Ok(Vec::new());
    };
    if glob.is_empty() {
        let advice = "it is empty; name a file, a folder or a pattern, or remove it";
        return Err(context.layer.invalid(key, text, advice));
    }
    // As in a .gitignore, `*.db` matches at any depth.
    if !glob.contains('/') && glob.contains(WILDCARDS) {
        glob = format!("**/{glob}");
    }

    let mut patterns = compile_glob(context.places, context.base(), &glob, Case::Insensitive)
        .map_err(|reason| context.layer.invalid(key, text, reason))?;

    // A found config can move the workdir, but that must not move the user's own denials away
    // from the project.
    if context.layer.base.is_none()
        && let Some(folder) = context.found_folder
        && let Ok(in_project) = compile_glob(context.places, folder, &glob, Case::Insensitive)
    {
        patterns.extend(in_project);
    }
    Ok(patterns)
}

/// Compiles `glob`, which starts at `base` if it is relative.
///
/// The first pattern has the links in its literal prefix followed. If the prefix is spelt
/// differently, a second pattern has that spelling.
pub(crate) fn compile_glob(
    places: &UserDirs,
    base: &Path,
    glob: &str,
    case: Case,
) -> Result<Vec<PathPattern>, String> {
    let match_case = case == Case::Sensitive;
    let (literal, rest) = glob.split_at(literal_prefix_length(glob));
    let prefix = if glob.starts_with("**") {
        PathBuf::from("/")
    } else {
        places.absolute(literal, base)
    };
    let real_prefix = paths::real_path(&prefix).map_err(|error| error.to_string())?;
    let spelt_prefix = paths::normalize(&prefix);

    let mut patterns = vec![PathPattern::new(&real_prefix, rest, match_case)?];
    if spelt_prefix != real_prefix {
        patterns.push(PathPattern::new(&spelt_prefix, rest, match_case)?);
    }
    // Brackets are also part of ordinary names, such as `app/[id]`.
    if rest.contains(['[', '{']) && !rest.contains(['*', '?']) {
        patterns.push(PathPattern::new(&real_prefix.join(rest), "", match_case)?);
    }
    Ok(patterns)
}

/// The length of the leading path segments of `glob` that have no wildcard.
fn literal_prefix_length(glob: &str) -> usize {
    let Some(first_wildcard) = glob.find(WILDCARDS) else {
        return glob.len();
    };
    glob[..first_wildcard]
        .rfind('/')
        .map_or(0, |slash| slash + 1)
}

pub(crate) fn hosts(
    context: &mut LayerContext<'_>,
    key: &str,
    entries: &[String],
) -> Result<Vec<HostPattern>, ConfigError> {
    let mut hosts = Vec::new();
    for text in entries {
        if !context.permits(key, text) {
            continue;
        }
        let expanded = expand(context, key, text)?;
        let host = HostPattern::parse(&expanded)
            .map_err(|reason| context.layer.invalid(key, text, reason))?;
        hosts.push(host);
    }
    Ok(hosts)
}

pub(crate) fn sockets(
    context: &mut LayerContext<'_>,
    key: &str,
    entries: &[String],
) -> Result<Vec<PathBuf>, ConfigError> {
    let mut sockets = Vec::new();
    for text in entries {
        if !context.permits(key, text) {
            continue;
        }
        let spelt = expand_path(context, key, text)?;
        let real =
            paths::real_path(&spelt).map_err(|error| context.layer.invalid(key, text, error))?;
        sockets.push(real);
        context.config.anchors.push(spelt);
    }
    Ok(sockets)
}

/// Resolves the `allowed_paths` and `read_only_paths` of `owner`, which is how messages name the
/// section or the server.
pub(crate) fn path_grants(
    context: &mut LayerContext<'_>,
    owner: &str,
    allowed_paths: &[String],
    read_only_paths: &[String],
) -> Result<Vec<Grant>, ConfigError> {
    let mut grants = Vec::new();
    for (name, entries, access) in [
        ("allowed_paths", allowed_paths, Access::Write),
        ("read_only_paths", read_only_paths, Access::Read),
    ] {
        let key = format!("{owner} {name}");
        for text in entries {
            if let Some(grant) = path_grant(context, &key, text, access)? {
                grants.push(grant);
            }
        }
    }
    Ok(grants)
}

/// Returns `None` if the path waits for trust, or for somebody to choose a workdir.
fn path_grant(
    context: &mut LayerContext<'_>,
    key: &str,
    text: &str,
    access: Access,
) -> Result<Option<Grant>, ConfigError> {
    let layer = context.layer;
    let write = access == Access::Write;

    let Some(expanded) = expand_if_trusted(context, key, text)? else {
        return Ok(None);
    };
    let expanded = expanded.strip_suffix("/**").unwrap_or(&expanded);
    if expanded.is_empty() || expanded.contains(['*', '?']) {
        let advice = "name a folder or a file, with no wildcard; a folder grants all that it holds \
                      but secrets, for which [security] usable_secrets takes folders and patterns";
        return Err(layer.invalid(key, text, advice));
    }

    let starts_at_workdir =
        text.contains("${workdir}") || (layer.base.is_none() && !expanded.starts_with(['/', '~']));
    if starts_at_workdir && context.config.unchosen_workdir.is_some() {
        context.config.writes_workdir |= write;
        return Ok(None);
    }

    let spelt = context.absolute(expanded);
    let path = paths::real_path(&spelt).map_err(|error| layer.invalid(key, text, error))?;
    if !permits_path(context, key, &path) {
        return Ok(None);
    }

    if !path.exists() {
        context.warn(format!(
            "{key} names {}, which does not exist",
            path.display()
        ));
    }
    context.config.anchors.push(paths::normalize(&spelt));
    context.config.anchors.push(path.clone());
    Ok(Some(Grant {
        path,
        write,
        origin: GrantOrigin::Named,
    }))
}

/// Whether the layer may grant `path`. An ordinary path inside the project needs no trust.
pub(crate) fn permits_path(context: &mut LayerContext<'_>, key: &str, path: &Path) -> bool {
    is_ordinary_project_path(context, path) || context.permits(key, path)
}

/// Whether `path` lies in the found config's folder, and granting it would lift no built-in guard.
fn is_ordinary_project_path(context: &LayerContext<'_>, path: &Path) -> bool {
    let Some(folder) = context.found_folder else {
        return false;
    };
    if context.places.is_too_wide(folder) {
        return false;
    }
    if path == folder {
        return true;
    }

    let project_only = PathRules {
        grants: vec![Grant {
            path: folder.into(),
            write: true,
            origin: GrantOrigin::Named,
        }],
        protected_paths: Arc::new(ProtectedPaths {
            home: context.places.home.clone(),
            ..ProtectedPaths::default()
        }),
    };
    project_only.check(path, Access::Write).is_ok() && project_only.move_keeps_guards(folder, path)
}
