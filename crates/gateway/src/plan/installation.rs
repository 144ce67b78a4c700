//! Which files belong to a program, so that its jail can read them.

use std::io::Read;
use std::path::{Path, PathBuf};

use ravenclaws_config::{Places, SCRIPT_ENDINGS};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_sys::paths;

/// What a prefix holds for the programs in its `bin`.
const PREFIX_PARTS: [&str; 5] = ["lib", "lib64", "libexec", "include", "share"];
/// What shows that a prefix is one installation and nothing else: conda's, a Python environment, or Go's.
const PREFIX_MARKS: [&str; 3] = ["conda-meta", "pyvenv.cfg", "pkg/tool"];
const PACKAGE_MARKS: [&str; 2] = ["package.json", "pyproject.toml"];
const MAX_INTERPRETERS: usize = 4;
const MAX_SIBLINGS: usize = 200;

pub struct Installations<'a> {
    pub places: &'a Places,
    pub search_path: &'a [PathBuf],
}

/// The program that a script's first line names.
fn interpreter(script: &Path, search_path: &[PathBuf]) -> Vec<PathBuf> {
    let mut start = Vec::new();
    let _ = std::fs::File::open(script).and_then(|file| file.take(256).read_to_end(&mut start));
    let line = start
        .strip_prefix(b"#!")
        .and_then(|rest| str::from_utf8(rest.split(|byte| *byte == b'\n').next()?).ok());
    let mut words = line.into_iter().flat_map(str::split_whitespace);
    let Some(first) = words.next().map(PathBuf::from) else {
        return Vec::new();
    };
    let found_by_env = words
        .find(|word| !word.starts_with('-'))
        .filter(|_| first.ends_with("env"))
        .and_then(|name| paths::find_program(name, search_path));
    std::iter::once(first)
        .chain(found_by_env)
        .filter(|path| path.is_absolute() && paths::is_executable(path))
        .collect()
}

pub fn is_system(path: &Path) -> bool {
    SYSTEM.public.iter().any(|folder| path.starts_with(folder))
}

impl Installations<'_> {
    /// `program` and the interpreters that it needs.
    pub fn with_interpreters(&self, program: &Path) -> Vec<PathBuf> {
        let (mut programs, mut next) = (vec![program.to_path_buf()], 0);
        while next < programs.len().min(MAX_INTERPRETERS) {
            programs.extend(interpreter(&programs[next], self.search_path));
            next += 1;
        }
        programs
    }

    fn is_shared(&self, folder: &Path) -> bool {
        self.places.is_too_wide(folder)
            || SYSTEM
                .shared_prefixes
                .iter()
                .any(|shared| self.places.absolute(shared, folder) == folder)
    }

    /// A folder of programs, and the libraries beside it.
    pub fn around(&self, folder: &Path) -> Vec<PathBuf> {
        let prefix = folder
            .parent()
            .filter(|_| folder.ends_with("bin") || folder.ends_with("sbin"));
        if let Some(whole) = prefix.filter(|prefix| {
            !self.is_shared(prefix) && PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists())
        }) {
            return vec![whole.into()];
        }
        let parts = prefix.into_iter().flat_map(|prefix| {
            PREFIX_PARTS
                .iter()
                .take(if self.is_shared(prefix) {
                    3
                } else {
                    usize::MAX
                })
                .map(|part| prefix.join(part))
        });
        parts
            .chain((!self.is_shared(folder)).then(|| folder.into()))
            .collect()
    }

    /// The folder of `file`, or the prefix above its `bin`, or the `node_modules` that it is in. Never the home folder.
    fn of_file(&self, file: &Path) -> Vec<PathBuf> {
        let (Some(folder), false) = (file.parent(), is_system(file)) else {
            return Vec::new();
        };
        if let Some(modules) = file
            .ancestors()
            .filter(|folder| folder.ends_with("node_modules"))
            .last()
        {
            return vec![modules.into(), modules.with_file_name("package.json")];
        }
        match folder
            .parent()
            .filter(|prefix| folder.ends_with("bin") && !self.is_shared(prefix))
        {
            Some(prefix) => vec![prefix.into()],
            None => self
                .around(folder)
                .into_iter()
                .chain([file.into()])
                .collect(),
        }
    }

    /// All that `program` needs to start. A link or a first line that `is_writable` could have been planted, and leads nowhere.
    pub fn of_program(&self, program: &Path, is_writable: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for program in self.with_interpreters(program) {
            for file in [paths::real_parent(&program), paths::real(&program)]
                .into_iter()
                .flatten()
            {
                found.extend(self.of_file(&file));
                if is_writable(&file) {
                    return found;
                }
            }
        }
        found
    }

    /// What a script that is given to an interpreter needs: its package, or else the scripts beside it.
    pub fn of_script(&self, script: &Path) -> Vec<PathBuf> {
        let ending = script
            .extension()
            .filter(|ending| SCRIPT_ENDINGS.iter().any(|known| known == ending));
        if script
            .ancestors()
            .any(|folder| folder.ends_with("node_modules"))
        {
            return self.of_file(script);
        }
        let (Some(folder), Some(ending)) = (
            script.parent().filter(|folder| !self.is_shared(folder)),
            ending,
        ) else {
            return Vec::new();
        };
        let mut above = folder
            .ancestors()
            .take(3)
            .take_while(|folder| !self.is_shared(folder));
        if let Some(package) =
            above.find(|folder| PACKAGE_MARKS.iter().any(|mark| folder.join(mark).is_file()))
        {
            return vec![package.into()];
        }
        let siblings = std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        siblings
            .filter(|path| path.extension() == Some(ending) || path.ends_with("node_modules"))
            .take(MAX_SIBLINGS)
            .collect()
    }
}
