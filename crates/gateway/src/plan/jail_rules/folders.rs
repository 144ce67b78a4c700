//! Adds to a command's jail the folders that programs expect.

use std::sync::Arc;

use ravenclaws_jail::JailRules;
use ravenclaws_policy::commands::LocatedCommand;
use ravenclaws_policy::shell::CommandKind;
use ravenclaws_sys::paths;

use super::JailBuilder;
use crate::plan::Planner;
use crate::plan::homes::{account_files, private_grant};

impl JailBuilder<'_> {
    /// Grants the shell's home, and names it in the password file. A command that only reads finds
    /// dependencies' sources too, in the jail's cache and in the user's stores.
    pub(super) fn add_shell_folders(&mut self) {
        if self.private.lasting_home.is_some() {
            self.allow_persistent_home();
            let cache = self.private.cache.clone();
            self.grants.push(private_grant(cache, false));
        }
        self.allow_reading(self.planner.source_folders().iter().cloned());
        self.add_installed_programs();
        for (path, text) in account_files(&self.private.home()) {
            self.substitute_files.insert(path.into(), text);
        }
    }

    /// Puts the programs that commands have installed on `PATH`. They come last, so that none can
    /// stand in for a program that the user has.
    fn add_installed_programs(&mut self) {
        let search_path = self.env.entry("PATH".into()).or_default();
        for folder in self.planner.installed_program_folders() {
            if let Some(folder) = folder.to_str()
                && !folder.contains(':')
            {
                search_path.push(':');
                search_path.push_str(folder);
            }
        }
    }
}

/// Lets a command's jail make and use entries of its own in `/tmp`, if the config allows that.
pub(super) fn add_shared_temp(planner: &Planner, rules: &mut JailRules) {
    let Some(entries) = planner.temp_entries() else {
        return;
    };
    if rules.executes_what_it_reads {
        rules.executable.extend_from_slice(&entries.folders);
    }
    if !planner.search_folders_in_temp().is_empty() {
        planner.protect_search_path_in_temp(Arc::make_mut(&mut rules.paths.protected_paths));
    }
    rules.temp_entries = Some(entries.clone());
}

/// Whether the command's name is found only among the programs that commands have installed.
pub(super) fn is_installed_by_agent(planner: &Planner, located: &LocatedCommand) -> bool {
    if located.path.is_some() || located.command.kind != CommandKind::Program {
        return false;
    }
    let folders = planner.installed_program_folders();
    paths::find_program(&located.command.program, &folders).is_some()
}
