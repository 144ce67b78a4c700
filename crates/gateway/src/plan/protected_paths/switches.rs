//! Says whether a change to a guarded file could switch our guard off. `policies/checkout.toml` lists
//! the files and the keys.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ravenclaws_jail::GuardedChange;
use ravenclaws_policy::paths::PathRefusal;
use ravenclaws_policy::pattern::{PathComponents, PathPattern, matches_any};
use ravenclaws_policy::profiles::CHECKOUT;
use ravenclaws_provenance::FileVersion;
use ravenclaws_sys::paths;
use serde_json::Value;

use super::agent_scripts::settings_files;
use super::agent_settings::{decode_text, parse_settings};
use super::{files_run_by_git, patterns_for};
use crate::plan::Planner;
use crate::plan::launches::hook_code_files;

pub struct Switches {
    /// Our configs and the code of our hooks.
    ours: Vec<PathPattern>,
    /// Of the files that no setting lets a jail write, only these have no say in our guard.
    run_by_git: Vec<PathPattern>,
    /// Each settings file that is reached by a link: its real path, and the one that its client opens.
    linked: Vec<(PathBuf, PathBuf)>,
}

impl Switches {
    pub fn new(planner: &Planner) -> Self {
        let config = &planner.config;
        let places = &planner.places;
        let hook_code = hook_code_files(config, places);

        let mut linked = Vec::new();
        for file in [&config.workdir, &places.home]
            .into_iter()
            .flat_map(|top| settings_files(top))
        {
            if let Ok(real) = paths::real_path(&file)
                && real != file
            {
                linked.push((real, file));
            }
        }
        Self {
            ours: patterns_for(config.files.iter().chain(&hook_code)),
            run_by_git: patterns_for(&files_run_by_git(&config.grants, places)),
            linked,
        }
    }

    pub fn are_touched_by(&self, change: &GuardedChange) -> bool {
        let path = PathComponents::new(&change.path);
        let is_among = |patterns: &[PathPattern]| patterns.iter().any(|it| it.covers(&path));
        if is_among(&self.ours)
            || (change.guard == PathRefusal::Immutable && !is_among(&self.run_by_git))
        {
            return true;
        }

        for version in change.before.iter().chain(&change.after) {
            if CHECKOUT.names_us(&version.content) || is_link_to_folder(&change.path, version) {
                return true;
            }
        }
        let links = self.linked.iter().filter(|(real, _)| *real == change.path);
        let mut names = links.map(|(_, name)| name).chain([&change.path]);
        names.any(|name| CHECKOUT.is_switch(name) || changes_switching_keys(name, change))
    }
}

/// Such a link can bring in, or take away, a whole folder of settings.
fn is_link_to_folder(path: &Path, version: &FileVersion) -> bool {
    let target = version.link_target();
    target.is_some_and(|target| path.with_file_name(target).is_dir())
}

fn changes_switching_keys(name: &Path, change: &GuardedChange) -> bool {
    let Some(keys) = CHECKOUT.switching_keys(name) else {
        return false;
    };
    let before = switching_settings(name, change.before.as_ref(), keys);
    let after = switching_settings(name, change.after.as_ref(), keys);
    before.is_none() || before != after
}

/// Each setting under one of `keys`, with its place. Returns `None` if the file cannot be parsed,
/// since its client may understand more of it than we do.
fn switching_settings(
    name: &Path,
    version: Option<&FileVersion>,
    keys: &[String],
) -> Option<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    let Some(version) = version else {
        return Some(found);
    };
    let text = decode_text(&version.content);
    let is_markdown = name.extension().is_some_and(|extension| extension == "md");
    let has_settings = if is_markdown {
        text.trim_start().starts_with("---")
    } else {
        !text.trim().is_empty()
    };
    if has_settings || version.link_target().is_some() {
        collect(&parse_settings(name, &text)?, "", keys, &mut found);
    }
    Some(found)
}

/// The recursion is bounded, because the parsers bound the depth of `value`.
fn collect(value: &Value, place: &str, keys: &[String], found: &mut BTreeSet<String>) {
    let Value::Object(members) = value else {
        return;
    };
    for (key, member) in members {
        let place = format!("{place}/{key}");
        if matches_any(keys, &key.to_lowercase()) {
            found.insert(format!("{place}={member}"));
        } else {
            collect(member, &place, keys, found);
        }
    }
}
