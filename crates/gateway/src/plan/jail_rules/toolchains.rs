//! Adds to a jail what programs and builds need: installations, toolchains, certificates, the
//! settings of package managers, and a cache. Only the cache can be written.

use std::path::{Path, PathBuf};

use ravenclaws_config::inherited_variables;
use ravenclaws_config::toolchains::root_of;
use ravenclaws_jail::PnpmStores;
use ravenclaws_policy::profiles::{SYSTEM, TOOLCHAINS};
use ravenclaws_sys::paths;

use super::registries::without_credentials;
use super::{Installations, JailBuilder, is_system, real_path_in_variable};
use crate::plan::homes::NPM_MACHINE_SETTINGS;
use crate::plan::pnpm;
use crate::plan::text_file::read_small_text;

/// Package managers read these in every folder above the project, and they may hold credentials.
const SETTINGS_ABOVE: [&str; 3] = [".cargo/config.toml", ".cargo/config", ".npmrc"];

impl JailBuilder<'_> {
    /// Lets the jail run `program`, and whatever that starts.
    pub fn add_program(&mut self, program: &Path, search_path: &[PathBuf]) {
        self.add_installation(program, search_path);
        self.add_toolchains(search_path);
    }

    /// Lets the jail read the files that `program` needs in order to start.
    pub fn add_installation(&mut self, program: &Path, search_path: &[PathBuf]) {
        let planner = self.planner;
        let installations = Installations::new(&planner.places, search_path);
        self.allow_reading(installations.of_program(program, |file| planner.is_writable(file)));
    }

    /// Equips a jail that may start any program.
    pub(super) fn add_toolchains(&mut self, search_path: &[PathBuf]) {
        self.add_known_toolchains();
        self.add_named_installations();
        self.add_search_path(search_path);
        self.add_certificates();
        self.add_registry_settings();
        self.add_cache();
    }

    /// Adds what only a command needs: the programs that `PATH` has links to, and places of its own
    /// for what it installs.
    pub(super) fn add_tools_for_commands(&mut self) {
        let planner = self.planner;
        self.allow_reading(planner.linked_programs().iter().cloned());

        let home = self.private.home();
        for (name, folder) in &TOOLCHAINS.home_env {
            self.set_path_variable(name, &home.join(folder));
        }
        self.set_path_variable("npm_config_globalconfig", &home.join(NPM_MACHINE_SETTINGS));

        // Without these, pnpm takes its locks, and tmux makes its socket, in the user's folders in `/tmp`.
        let runtime_folder = self.private.root.clone();
        self.set_path_variable("XDG_RUNTIME_DIR", &runtime_folder);
        self.set_path_variable("TMUX_TMPDIR", &runtime_folder);
        let jails_store = self.private.cache.join(pnpm::JAILS_STORE);
        self.set_path_variable("pnpm_config_store_dir", &jails_store);
        self.pnpm_stores = Some(PnpmStores {
            jails: jails_store,
            users: planner.users_pnpm_store().into(),
        });
    }

    fn add_known_toolchains(&mut self) {
        self.env.extend(inherited_variables(&TOOLCHAINS.choice_env));
        for toolchain in &TOOLCHAINS.toolchain {
            let Some(root) = root_of(toolchain, &self.planner.places.home) else {
                continue;
            };
            for (name, template) in &toolchain.env {
                let value = template.replace("{root}", &root.to_string_lossy());
                self.env.insert(name.clone(), value);
            }
            if toolchain.parts.is_empty() {
                self.allow_reading([root]);
            } else {
                self.allow_reading(toolchain.parts.iter().map(|part| root.join(part)));
            }
        }
    }

    fn add_named_installations(&mut self) {
        let planner = self.planner;
        for (name, value) in inherited_variables(&TOOLCHAINS.installation_env) {
            let Ok(folder) = Path::new(&value).canonicalize() else {
                continue;
            };
            // Where the variable leads through the project, a jail could have chosen the folder.
            if !planner.places.is_too_wide(&folder) && !planner.is_writable(Path::new(&value)) {
                self.allow_reading([folder]);
            }
            self.env.insert(name, value);
        }
    }

    fn add_search_path(&mut self, search_path: &[PathBuf]) {
        let planner = self.planner;
        let installations = Installations::new(&planner.places, search_path);
        for folder in search_path {
            if !is_system(folder)
                && !planner.is_writable(folder)
                && let Ok(folder) = paths::real_path(folder)
            {
                self.allow_reading(installations.of_program_folder(&folder));
            }
        }
    }

    fn add_certificates(&mut self) {
        for (name, path) in inherited_variables(&SYSTEM.certificate_env) {
            if let Ok(file) = Path::new(&path).canonicalize()
                && file.is_file()
            {
                self.set_path_variable(&name, &file);
                self.allow_reading([file]);
            }
        }
        if let Some(folder) = real_path_in_variable("SSL_CERT_DIR") {
            self.set_path_variable("SSL_CERT_DIR", &folder);
            if !self.planner.places.is_too_wide(&folder) {
                self.allow_reading([folder]);
            }
        }
    }

    fn add_registry_settings(&mut self) {
        let planner = self.planner;
        let registries = planner.registries();
        self.env.extend(registries.env.clone());
        self.allow_reading(registries.certificates.iter().cloned());
        self.allow_reading(registries.maven_repository.clone());

        // A file in the user's home is copied into the jail's home. But a tool that searches the
        // folders above a project there also finds the original.
        let home = &planner.places.home;
        let is_in_home = planner.config.workdir.starts_with(home);
        for file in &registries.files {
            if !file.path.starts_with(home) || (is_in_home && file.path.is_file()) {
                self.substitute_files
                    .insert(file.path.clone(), file.text.clone());
            }
        }
    }

    fn add_cache(&mut self) {
        let cache = self.private.cache.clone();
        for (name, folder) in &TOOLCHAINS.cache_env {
            self.set_path_variable(name, &paths::normalize(&cache.join(folder)));
        }
        self.allow_writing_private(cache);
    }

    /// Build tools look for their settings in every folder above the project.
    pub(super) fn add_settings_above_project(&mut self) {
        let planner = self.planner;
        for folder in planner.config.workdir.ancestors().skip(1) {
            self.allow_reading(SYSTEM.ancestor_files.iter().map(|name| folder.join(name)));
            for name in SETTINGS_ABOVE {
                let path = folder.join(name);
                if path.is_file() && !planner.is_writable(&path) {
                    let text = without_credentials(&read_small_text(&path));
                    self.substitute_files.insert(path, text);
                }
            }
        }
    }
}
