//! Gathers what no tool or jail may touch, whatever it is granted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_audit::segment_affixes;
use ravenclaws_config::{Config, Places};
use ravenclaws_policy::paths::{
    Access, Grant, MovedFolder, PathRules, ProtectedPaths, Refusal, movable_folders,
};
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_sys::paths;

use super::git;
use super::launch::Chain;
use super::server::ArgumentPaths;
use crate::jail::Scratch;

/// Patterns for each path as spelt and as resolved, followed by `glob`.
pub(super) fn at_paths<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    glob: &str,
) -> Vec<PathPattern> {
    let spellings = |path: &PathBuf| {
        [
            Ok(paths::tidy(path)),
            paths::real_parent(path),
            paths::real(path),
        ]
    };
    let all: BTreeSet<PathBuf> = paths.into_iter().flat_map(spellings).flatten().collect();
    all.iter()
        .filter_map(|path| PathPattern::new(path, glob, false).ok())
        .collect()
}

/// The other files that a log has, or may come to have: its full segments, and what is set aside.
fn beside_log(log: &Path) -> Vec<PathPattern> {
    let real = paths::real(log).unwrap_or_else(|_| log.into());
    let literal = |text: &str| globset::escape(&text.replace('\\', "\\\\"));
    let (before, after) = segment_affixes(&real);
    let globs = [
        format!("{}[0-9]*{}", literal(&before), literal(&after)),
        "tampered-*.jsonl".into(),
    ];
    globs
        .iter()
        .flat_map(|glob| at_paths(&real.parent().map(PathBuf::from), glob))
        .collect()
}

/// A guarded name at the top of a granted folder is often a link, as `.env` is. Returns the targets: secret, then protected.
fn linked(grants: &[Grant], places: &Places) -> [Vec<PathBuf>; 2] {
    let by_name = PathRules {
        grants: grants.into(),
        fences: Arc::new(ProtectedPaths {
            home: places.home.clone(),
            ..ProtectedPaths::default()
        }),
    };
    let folders: BTreeSet<&PathBuf> = grants.iter().map(|grant| &grant.path).collect();
    let entries = folders
        .iter()
        .flat_map(|folder| std::fs::read_dir(folder).into_iter().flatten().flatten());
    let [mut secret, mut protected] = [Vec::new(), Vec::new()];
    for link in entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|entry| entry.path())
    {
        // A target that is itself granted was named by the user, or holds all that they named.
        let Some(target) = paths::real(&link)
            .ok()
            .filter(|target| !folders.iter().any(|folder| folder.starts_with(target)))
        else {
            continue;
        };
        match by_name.check(&link, Access::Write) {
            // Its target is among the agents' scripts, which are looked for at each call.
            _ if by_name.asks_to_write(&link) => {}
            Err(Refusal::Secret(_))
                if !target.is_dir()
                    && !super::installation::is_system(&target)
                    && !target.starts_with("/dev") =>
            {
                secret.push(target)
            }
            Err(Refusal::Protected(_)) if !target.starts_with("/dev") => protected.push(target),
            _ if by_name.leads_to_guarded(&link) && target.is_dir() => protected.push(target),
            _ => {}
        }
    }
    [secret, protected]
}

fn moved_folders(places: &Places) -> Vec<MovedFolder> {
    let mut moved = Vec::new();
    for folder in movable_folders() {
        let usual = places.home.join(&folder.usual);
        let named = folder
            .variable
            .as_ref()
            .and_then(std::env::var_os)
            .map(PathBuf::from);
        for path in named
            .iter()
            .chain([&usual])
            .filter(|path| path.is_absolute())
        {
            if let Ok(actual) = paths::real(path)
                && actual != usual
            {
                moved.push(MovedFolder {
                    usual: folder.usual.clone(),
                    actual,
                });
            }
        }
    }
    moved
}

pub fn fences(config: &Config, places: &Places, arguments: &[ArgumentPaths]) -> ProtectedPaths {
    let of_servers = config
        .servers
        .iter()
        .flat_map(|server| &server.grants)
        .chain(arguments.iter().flat_map(|paths| &paths.grants));
    let grants: Vec<Grant> = config.grants.iter().chain(of_servers).cloned().collect();
    let writable: BTreeSet<&PathBuf> = grants
        .iter()
        .filter(|grant| grant.write)
        .map(|grant| &grant.path)
        .collect();
    let run_later: Vec<PathBuf> = writable
        .iter()
        .flat_map(|folder| git::run_later(folder, places))
        .filter(|path| !writable.contains(path))
        .collect();
    let [secret, protected] = linked(&grants, places);
    let (binary, outer) = (std::env::current_exe().ok(), Chain::inherited().fixed);
    let own = config
        .files
        .iter()
        .chain([&config.log, &places.user_config])
        .chain(&binary)
        .chain(&outer);
    ProtectedPaths {
        home: places.home.clone(),
        moved: moved_folders(places),
        denied: config.denied_paths.clone(),
        linked_secrets: at_paths(&secret, ""),
        sealed: at_paths(
            [&places.state, &places.cache, &Scratch::temporary_folder()],
            "",
        ),
        fixed: [
            at_paths(
                own.chain(&run_later)
                    .chain(&protected)
                    .chain(&super::hook::code(config, places)),
                "",
            ),
            // An outer instance does not say which of its files is the log.
            outer
                .iter()
                .chain([&config.log])
                .flat_map(|log| beside_log(log))
                .collect(),
        ]
        .concat(),
        anchors: at_paths(
            config
                .anchors
                .iter()
                .chain(arguments.iter().flat_map(|paths| &paths.anchors)),
            "",
        ),
        ..ProtectedPaths::default()
    }
}
