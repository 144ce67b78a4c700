//! Adds to a jail what programs and builds need: installations, toolchains, certificates, the
//! settings of package managers, and a cache. Only the cache can be written.

use std::path::{Path, PathBuf};

use ravenclaws_config::inherited_variables;
use ravenclaws_config::toolchains::root_of;
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_sys::paths;

use super::registries::without_credentials;
use super::{Installations, JailBuilder, is_system, real_path_in_variable};
use crate::plan::text_file::read_small_text;

const CARGO_CONFIGS: [&str; 2] = [".cargo/config.toml", ".cargo/config"];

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
        self.add_search_path(search_path);
        self.add_certificates();
        self.add_registry_settings();
        self.add_cache();
    }

    fn add_known_toolchains(&mut self) {
        for toolchain in &SYSTEM.toolchain {
            let Some(root) = root_of(toolchain, &self.planner.places.home) else {
                continue;
            };
            if let Some(variable) = &toolchain.variable {
                self.set_path_variable(variable, &root);
            }
            if toolchain.parts.is_empty() {
                self.allow_reading([root]);
            } else {
                self.allow_reading(toolchain.parts.iter().map(|part| root.join(part)));
            }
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

        // The files in the user's home are copied into the jail's home instead.
        for file in &registries.files {
            if !file.path.starts_with(&planner.places.home) {
                self.substitute_files
                    .insert(file.path.clone(), file.text.clone());
            }
        }
    }

    fn add_cache(&mut self) {
        let cache = self.private.cache.clone();
        for (name, folder) in &SYSTEM.cache_env {
            self.set_path_variable(name, &paths::normalize(&cache.join(folder)));
        }
        self.allow_writing_private(cache);
    }

    /// Build tools look for their settings in every folder above the project.
    pub(super) fn add_settings_above_project(&mut self) {
        let planner = self.planner;
        for folder in planner.config.workdir.ancestors().skip(1) {
            self.allow_reading(SYSTEM.ancestor_files.iter().map(|name| folder.join(name)));
            for name in CARGO_CONFIGS {
                let path = folder.join(name);
                if path.is_file() && !planner.is_writable(&path) {
                    let text = without_credentials(&read_small_text(&path));
                    self.substitute_files.insert(path, text);
                }
            }
        }
    }
}
