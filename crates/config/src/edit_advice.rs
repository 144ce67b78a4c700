//! Completes a fix with what depends on the config that it edits.
//!
//! An edit to a found config takes effect only once it is trusted, and a first `[security]` section
//! takes the default preset away. A fix that left these out would not work when it is followed.

use std::path::{Path, PathBuf};

use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_policy::{SECURITY_SECTION, server_section};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};
use serde_json::Value;

use crate::layers::{LayerRole, Layers};
use crate::{Config, DEFAULT_PRESET, UserDirs, toolchains};

const TRUST: &str = "have the user run `ravenclaws trust`";
const READABLE_PATHS: &str = "[security] read_only_paths";
const WRITABLE_PATHS: &str = "[security] allowed_paths";
const COMMANDS: &str = "[security] allowed_shell_commands";
/// A fix that names one of these may ask for something that needs trust.
const SETTINGS_THAT_NEED_TRUST: [&str; 14] = [
    READABLE_PATHS,
    WRITABLE_PATHS,
    COMMANDS,
    "[security] usable_secrets",
    "[security] secrets",
    "[security] allowed_domains",
    "[security] allowed_sockets",
    "[security] listen_ports",
    "[security] sandbox_enabled",
    "[[requests]]",
    "raise [limits]",
    "[undo] ",
    "[data_flow] ",
    "` hook's ",
];
/// The root counts as a component, so this rules out `/` and the folders directly in it.
const MIN_FOLDER_COMPONENTS: usize = 3;

/// What a fix must say under one config.
#[derive(Debug, Default)]
pub struct EditAdvice {
    /// Whether an edit would go into a found config, which may not exist yet.
    edits_found_config: bool,
    /// How fixes name the servers that a found config defines.
    found_servers: Vec<String>,
    /// The entries that the config has already, and that wait for trust, each after its key.
    waiting: Vec<(String, Value)>,
    has_default_preset: bool,
    is_jailed: bool,
    home: PathBuf,
    workdir: PathBuf,
}

impl EditAdvice {
    pub(crate) fn new(config: &Config, layers: &Layers, places: &UserDirs) -> Self {
        let mut found_servers = Vec::new();
        for server in config.servers.iter() {
            let mut layers = layers.layers.iter();
            if layers.any(|layer| layer.role == LayerRole::Found && layer.path == server.file) {
                found_servers.push(server_section(&server.name));
            }
        }
        Self {
            edits_found_config: layers.found.is_some() || config.main_file.is_none(),
            found_servers,
            waiting: waiting_entries(config),
            has_default_preset: layers.has_default_preset,
            is_jailed: config.sandbox_enabled,
            home: places.home.clone(),
            workdir: config.workdir.clone(),
        }
    }

    pub fn complete_decision(&self, mut decision: Decision) -> Decision {
        let lacks_grant = decision.is_by_check(Check::AllowedPaths);
        decision.fix = decision.fix.map(|fix| self.complete_fix(&fix, lacks_grant));
        // The reason why a tool is hidden ends in the edit that would show it.
        if decision.is_by_check(Check::Tools) {
            decision.reason = self.complete_note(&decision.reason).into();
        }
        decision
    }

    /// `note` is a text that may end in a fix.
    pub fn complete_note(&self, note: &str) -> String {
        self.complete_fix(note, false)
    }

    /// `lacks_grant` says that the fix names a path for which a grant of a folder above would do.
    fn complete_fix(&self, fix: &str, lacks_grant: bool) -> String {
        if let Some((edit, key)) = self.edit_that_waits(fix, lacks_grant) {
            let step = format!("{TRUST}, since the config's entry for {key} waits for that");
            return fix.replace(&edit, &step);
        }

        let sentence = fix.trim_end_matches('.');
        let mut completed = sentence.to_owned();
        if self.has_default_preset && fix.contains(SECURITY_SECTION) {
            completed +=
                &format!(", with `extends = \"{DEFAULT_PRESET}\"` at the top of the config");
        }
        if self.needs_trust(fix) {
            completed += &format!("; after an edit, {TRUST}");
        }
        completed + &fix[sentence.len()..]
    }

    /// The folder to grant for a file that a program failed to make, since it may choose another
    /// name next time. `None` if the file exists, or if the folder is more than a fix should offer.
    pub fn folder_for_new_file<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let folder = file.parent()?;
        if file.exists() || self.home.starts_with(folder) {
            return None;
        }
        if folder.starts_with(&self.workdir) {
            return Some(folder);
        }

        let is_hidden = folder.file_name()?.as_encoded_bytes().starts_with(b".");
        let mut system = SYSTEM
            .never_learnt
            .iter()
            .chain(&SYSTEM.never_learnt_writable);
        let is_too_much = self.workdir.starts_with(folder)
            || folder.components().count() < MIN_FOLDER_COMPONENTS
            || (is_hidden && folder.parent() == Some(&self.home))
            || system.any(|top| folder.starts_with(top))
            || toolchains::search_path()
                .iter()
                .any(|it| it.starts_with(folder));
        (!is_too_much).then_some(folder)
    }

    /// The words of `fix` that ask for what the config has already, and the key that has it.
    fn edit_that_waits(&self, fix: &str, lacks_grant: bool) -> Option<(String, &str)> {
        for (key, entry) in &self.waiting {
            for edit in [format!("add {entry} to {key}"), format!("raise {key}")] {
                if fix.contains(&edit) {
                    return Some((edit, key));
                }
            }

            let Some(folder) = entry.as_str() else {
                continue;
            };
            let covered_keys: &[&str] = match key.as_str() {
                WRITABLE_PATHS if lacks_grant => &[WRITABLE_PATHS, READABLE_PATHS],
                READABLE_PATHS if lacks_grant => &[READABLE_PATHS],
                _ => &[],
            };
            for covered in covered_keys {
                if let Some(path) = entry_to_add(fix, covered)
                    && Path::new(&path).starts_with(folder)
                {
                    return Some((format!("add {} to {covered}", quoted(path)), key));
                }
            }
        }
        None
    }

    fn needs_trust(&self, fix: &str) -> bool {
        if self.found_servers.iter().any(|it| fix.contains(it)) {
            return true;
        }
        // A jailed program that is named by one word is allowed at once.
        let is_plain_command =
            entry_to_add(fix, COMMANDS).is_some_and(|entry| !entry.contains(['/', ' ']));
        let mut settings = SETTINGS_THAT_NEED_TRUST.into_iter();
        self.edits_found_config
            && settings.any(|setting| {
                fix.contains(setting)
                    && !(setting == COMMANDS && is_plain_command && self.is_jailed)
            })
    }
}

fn waiting_entries(config: &Config) -> Vec<(String, Value)> {
    let mut waiting = Vec::new();
    let Some(found) = config.found.as_ref().filter(|found| !found.is_trusted) else {
        return waiting;
    };
    for (key, value) in found.grants.iter().filter_map(|line| line.split_once(": ")) {
        match serde_json::from_str(value) {
            Ok(Value::Array(entries)) => {
                waiting.extend(entries.into_iter().map(|entry| (key.into(), entry)));
            }
            Ok(entry) => waiting.push((key.into(), entry)),
            Err(_) => {}
        }
    }
    waiting
}

/// The text that `fix` says to add to the list `key`.
fn entry_to_add(fix: &str, key: &str) -> Option<String> {
    let (before, _) = fix.split_once(&format!(" to {key}"))?;
    let start = before.rfind("add \"")? + "add ".len();
    serde_json::from_str(&before[start..]).ok()
}
