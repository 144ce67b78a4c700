//! Works out which files a command line in another program's settings would run.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_config::UserDirs;
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_policy::shell::{Argument, Invocation, ScriptAnalysis};
use ravenclaws_sys::paths;
use regex::{Captures, Regex};

use super::agent_settings::AGENTS;

/// How deeply a command may be nested.
const MAX_DEPTH: u64 = 32;

/// Matches a variable, or a command that prints a folder, at the start of a path. The first group
/// is the expansion, and the second is the slash after it, with any closing quote.
static FOLDER_EXPANSION: LazyLock<Regex> = LazyLock::new(|| {
    let variable = r"\$[A-Za-z_][A-Za-z0-9_]*|\$\{(?:[^{}]|\{[^{}]*\})*\}";
    let command = r"\$\((?:git rev-parse|pwd|dirname)[^()]*\)";
    Regex::new(&format!(r#"({variable}|{command})(["']?/)"#)).expect("the pattern is valid")
});

/// Each client has its own names for the project's folder, so any expansion before a `/` is taken
/// for the current folder, unless it names the home folder.
fn replace_folder_expansions(text: &str, places: &UserDirs) -> String {
    if !text.contains('$') {
        return text.into();
    }
    let replacement = |found: &Captures| {
        let slash = &found[2];
        match &found[1] {
            "$HOME" | "${HOME}" | "${env:HOME}" | "${userHome}" => {
                format!("{}{slash}", places.home.display())
            }
            _ => format!(".{slash}"),
        }
    };
    FOLDER_EXPANSION.replace_all(text, replacement).into_owned()
}

/// The absolute form of a path in such settings. Links are not followed.
pub fn resolve_setting_path(text: &str, base: &Path, places: &UserDirs) -> PathBuf {
    let text = text.strip_prefix("file://").unwrap_or(text);
    let expanded = replace_folder_expansions(&format!("{text}/"), places);
    paths::normalize(&places.absolute(&expanded, base))
}

/// The programs that `line` names by a path, and the scripts that it gives to interpreters. They
/// need not exist.
pub fn scripts_in(line: &str, base: &Path, places: &UserDirs) -> Vec<PathBuf> {
    let line = replace_folder_expansions(line, places);
    let Ok(script) = ScriptAnalysis::analyze(&line, base, &places.home, MAX_DEPTH) else {
        return Vec::new();
    };

    let mut found = Vec::new();
    for command in &script.commands {
        let folder = command.cwd.as_deref().unwrap_or(base);
        if command.program.contains('/') {
            found.push(places.absolute(&command.program, folder));
        }

        if is_interpreter(&command.program) && command.arguments.is_empty() {
            // The interpreter reads its code from a redirection or a pipe.
            for file in &script.files {
                if !file.writes && has_script_extension(&file.path.to_string_lossy()) {
                    found.push(file.path.clone());
                }
            }
        } else if runs_code(&command.program) {
            found.extend(scripts_among_arguments(command, folder, places));
        }
    }
    found
        .iter()
        .map(|path| paths::normalize(path))
        .filter(|path| !path.is_dir())
        .collect()
}

/// Whether `word` names one of `programs`, apart from its folder and its version.
fn names_one_of(word: &str, programs: &[String]) -> bool {
    let file_name = word.rsplit('/').next().unwrap_or(word);
    let (name, _version) = file_name.split_once('@').unwrap_or((file_name, ""));
    !has_script_extension(name) && matches_any(programs, name)
}

fn is_interpreter(word: &str) -> bool {
    names_one_of(word, &AGENTS.interpreters)
}

fn runs_code(word: &str) -> bool {
    is_interpreter(word) || names_one_of(word, &AGENTS.runners)
}

fn is_folder_option(option: &str) -> bool {
    AGENTS.folder_options.iter().any(|known| known == option)
}

fn has_script_extension(word: &str) -> bool {
    let Some((_, extension)) = word.rsplit_once('.') else {
        return false;
    };
    AGENTS.script_endings.iter().any(|known| known == extension)
}

/// The scripts that an interpreter or a runner is given. The words after the script are its input,
/// such as the files for a formatter, and stay writable.
fn scripts_among_arguments(command: &Invocation, folder: &Path, places: &UserDirs) -> Vec<PathBuf> {
    let mut folder = folder.to_path_buf();
    let mut program = command.program.as_str();
    let mut pending_option = None;
    let mut found = Vec::new();

    let arguments = command.leading_options.iter().chain(&command.arguments);
    for mut word in arguments.filter_map(Argument::as_literal) {
        let mut option = pending_option.take();
        if AGENTS.leading_words.iter().any(|leading| leading == word) {
            continue;
        }
        if word.starts_with('-') {
            let Some((name, value)) = word.split_once('=') else {
                pending_option = Some(word);
                continue;
            };
            option = Some(name);
            word = value;
        }

        let path = places.absolute(word, &folder);
        if option.is_some_and(is_folder_option) {
            folder = path;
        } else if option == Some("-m") {
            found.extend(python_module_files(&folder, word));
            break;
        } else if runs_code(word) {
            program = word;
        } else {
            let is_surely_code = option.is_none() && is_interpreter(program);
            if is_surely_code || looks_like_script(word, &path) {
                found.push(path);
            }
            // After an option, this word may have been its value, with the script still to come.
            if option.is_none() {
                break;
            }
        }
    }
    found
}

/// `path` is the absolute form of `word`.
fn looks_like_script(word: &str, path: &Path) -> bool {
    let is_path = word.contains('/') && !word.starts_with('@');
    has_script_extension(word) || (path.extension().is_none() && (is_path || path.is_file()))
}

/// The existing files that `python -m module` could run in `folder`.
fn python_module_files(folder: &Path, module: &str) -> impl Iterator<Item = PathBuf> {
    let module = folder.join(module.replace('.', "/"));
    let candidates = [
        module.with_extension("py"),
        module.join("__main__.py"),
        module.join("__init__.py"),
    ];
    candidates.into_iter().filter(|file| file.is_file())
}
