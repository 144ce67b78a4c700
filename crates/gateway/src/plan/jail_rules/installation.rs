//! Works out which files belong to a program, so that its jail can read them. A shared folder,
//! such as the user's home, is never taken for one program's installation.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ravenclaws_config::{SCRIPT_EXTENSIONS, UserDirs};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::paths;

/// The folders that a prefix holds for the programs in its `bin`.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "libexec"];
/// More such folders, which are granted only where the prefix is not shared.
const RESOURCE_FOLDERS: [&str; 2] = ["include", "share"];
/// Each of these shows that a prefix is one installation and nothing else: conda's, a Python
/// environment, Go's, a JDK, or Maven's.
const PREFIX_MARKERS: [&str; 5] = [
    "conda-meta",
    "pyvenv.cfg",
    "pkg/tool",
    "lib/jvm.cfg",
    "bin/m2.conf",
];
const PACKAGE_MARKERS: [&str; 2] = ["package.json", "pyproject.toml"];
/// How many folders, from a script's own upwards, may be the top of its package.
const MAX_PACKAGE_DEPTH: usize = 3;
const MAX_SHEBANG_BYTES: u64 = 256;
const MAX_INTERPRETERS: usize = 4;
const MAX_SIBLINGS: usize = 200;
/// How many links in one folder of `PATH` are followed.
const MAX_LINKS: usize = 500;
/// A folder of the system's in which people put links to what they have installed elsewhere.
const LOCAL_PROGRAMS: &str = "/usr/local/bin";

/// Whether `path` lies in one of the system's folders, which every jail may read.
pub fn is_system(path: &Path) -> bool {
    SYSTEM.public.iter().any(|folder| path.starts_with(folder))
}

/// Finds the files of the programs that are started with one `PATH`.
pub struct Installations<'a> {
    places: &'a UserDirs,
    search_path: &'a [PathBuf],
}

impl<'a> Installations<'a> {
    pub fn new(places: &'a UserDirs, search_path: &'a [PathBuf]) -> Self {
        Self {
            places,
            search_path,
        }
    }

    /// `program`, followed by the interpreters that it needs.
    pub fn with_interpreters(&self, program: &Path) -> Vec<PathBuf> {
        let mut programs = vec![program.to_path_buf()];
        for index in 0..MAX_INTERPRETERS {
            let Some(script) = programs.get(index) else {
                break;
            };
            programs.extend(interpreters_of(script, self.search_path));
        }
        programs
    }

    /// Whether `folder` holds more than one program's files.
    fn is_shared(&self, folder: &Path) -> bool {
        self.places.is_too_wide(folder)
            || SYSTEM
                .shared_prefixes
                .iter()
                .any(|shared| self.places.absolute(shared, folder) == folder)
    }

    /// A folder of programs, and the libraries beside it.
    pub fn of_program_folder(&self, folder: &Path) -> Vec<PathBuf> {
        let mut found = Vec::new();
        if ["bin", "sbin", "condabin"]
            .iter()
            .any(|name| folder.ends_with(name))
            && let Some(prefix) = folder.parent()
        {
            let is_shared = self.is_shared(prefix);
            if !is_shared && is_one_installation(prefix) {
                return vec![prefix.into()];
            }
            found.extend(LIBRARY_FOLDERS.map(|name| prefix.join(name)));
            if !is_shared {
                found.extend(RESOURCE_FOLDERS.map(|name| prefix.join(name)));
            }
        }
        if !self.is_shared(folder) {
            found.push(folder.into());
        }
        found
    }

    /// The outermost `node_modules` that `file` is in, or the prefix above its `bin`, or else its
    /// folder.
    fn of_file(&self, file: &Path) -> Vec<PathBuf> {
        let Some(folder) = file.parent() else {
            return Vec::new();
        };
        if is_system(file) {
            return Vec::new();
        }

        if let Some(modules) = file.ancestors().filter(|path| is_node_modules(path)).last() {
            return vec![modules.into(), modules.with_file_name("package.json")];
        }
        if folder.ends_with("bin")
            && let Some(prefix) = folder.parent()
            && !self.is_shared(prefix)
        {
            return vec![prefix.into()];
        }
        let mut found = self.of_program_folder(folder);
        found.push(file.into());
        found
    }

    /// All that `program` needs in order to start. The search ends at the first file that
    /// `may_be_planted`, since its link or its first line could lead anywhere.
    pub fn of_program(
        &self,
        program: &Path,
        may_be_planted: impl Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for program in self.with_interpreters(program) {
            let link_and_target = [
                paths::real_path_no_follow(&program),
                paths::real_path(&program),
            ];
            for file in link_and_target.into_iter().flatten() {
                found.extend(self.of_file(&file));
                if may_be_planted(&file) {
                    return found;
                }
            }
        }
        found
    }

    /// Like [`Self::of_program`], for a program that the user has not named anywhere. If it lies in
    /// a git work tree, that is a project or the user's own settings, and only the program is given.
    pub fn of_unnamed_program(
        &self,
        program: &Path,
        may_be_planted: impl Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let mut found = self.of_program(program, &may_be_planted);
        let count = found.len();
        found.retain(|path| !path.join(".git").exists());
        if found.len() < count
            && !may_be_planted(program)
            && let Ok(file) = paths::real_path(program)
        {
            found.push(file);
        }
        found
    }

    /// The files of the programs that the folders of `PATH` only have links to.
    pub fn of_linked_programs(&self, may_be_planted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for folder in self.search_path {
            if (is_system(folder) && folder != Path::new(LOCAL_PROGRAMS)) || may_be_planted(folder)
            {
                continue;
            }
            let prefix = folder.parent().unwrap_or(folder);
            let is_whole = !self.is_shared(prefix) && is_one_installation(prefix);
            if is_whole {
                continue;
            }
            let links =
                entries_of(folder).filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
            for link in links.take(MAX_LINKS) {
                if paths::is_executable(&link.path()) {
                    found.extend(self.of_unnamed_program(&link.path(), &may_be_planted));
                }
            }
        }
        found.sort();
        found.dedup();
        found
    }

    /// What a script that is given to an interpreter needs: its package, or else the scripts
    /// beside it.
    pub fn of_script(&self, script: &Path) -> Vec<PathBuf> {
        if script.ancestors().any(is_node_modules) {
            return self.of_file(script);
        }
        let (Some(folder), Some(extension)) = (script.parent(), script.extension()) else {
            return Vec::new();
        };
        if self.is_shared(folder) || !SCRIPT_EXTENSIONS.iter().any(|known| extension == *known) {
            return Vec::new();
        }

        for above in folder.ancestors().take(MAX_PACKAGE_DEPTH) {
            if self.is_shared(above) {
                break;
            }
            if PACKAGE_MARKERS
                .iter()
                .any(|name| above.join(name).is_file())
            {
                return vec![above.into()];
            }
        }
        entries_of(folder)
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some(extension) || is_node_modules(path))
            .take(MAX_SIBLINGS)
            .collect()
    }
}

fn is_one_installation(prefix: &Path) -> bool {
    PREFIX_MARKERS.iter().any(|name| prefix.join(name).exists())
}

fn is_node_modules(path: &Path) -> bool {
    path.ends_with("node_modules")
}

/// The program that a script's first line names and, if that is `env`, the one that `env` finds.
fn interpreters_of(script: &Path, search_path: &[PathBuf]) -> Vec<PathBuf> {
    let mut start = Vec::new();
    if let Ok(file) = File::open(script) {
        let _ = file.take(MAX_SHEBANG_BYTES).read_to_end(&mut start);
    }
    let mut words = shebang_in(&start).unwrap_or_default().split_whitespace();
    let Some(first) = words.next().map(Path::new) else {
        return Vec::new();
    };

    let mut interpreters = vec![first.to_path_buf()];
    if first.ends_with("env")
        && let Some(name) = words.find(|word| !word.starts_with('-'))
    {
        interpreters.extend(paths::find_program(name, search_path));
    }
    interpreters.retain(|path| path.is_absolute() && paths::is_executable(path));
    interpreters
}

/// What follows the `#!` on the first line of a file.
fn shebang_in(start_of_file: &[u8]) -> Option<&str> {
    let rest = start_of_file.strip_prefix(b"#!")?;
    let line = rest.split(|byte| *byte == b'\n').next()?;
    str::from_utf8(line).ok()
}
