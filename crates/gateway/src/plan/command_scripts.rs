//! Which files a command line in someone else's settings would run.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_config::Places;
use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::shell::{Command, Script};
use ravenclaws_sys::paths;
use regex::{Captures, Regex};

use super::agent_settings::AGENTS;

/// How deep a command may be nested.
const MAX_DEPTH: u64 = 32;

/// A variable, or a command that prints a folder, at the start of a path.
static FOLDER_EXPANSION: LazyLock<Regex> = LazyLock::new(|| {
    let variable = r"\$[A-Za-z_][A-Za-z0-9_]*|\$\{(?:[^{}]|\{[^{}]*\})*\}";
    let command = r"\$\((?:git rev-parse|pwd|dirname)[^()]*\)";
    Regex::new(&format!(r#"({variable}|{command})(["']?/)"#)).expect("the pattern is valid")
});

/// Each client has its own names for the project's folder, so any expansion before a `/` is taken for `base`.
fn without_expansions(text: &str, places: &Places) -> String {
    if !text.contains('$') {
        return text.into();
    }
    let folder = |found: &Captures| match &found[1] {
        "$HOME" | "${HOME}" | "${env:HOME}" | "${userHome}" => {
            format!("{}{}", places.home.display(), &found[2])
        }
        _ => format!(".{}", &found[2]),
    };
    FOLDER_EXPANSION.replace_all(text, folder).into_owned()
}

/// Where a path in such settings leads.
pub fn path_from(text: &str, base: &Path, places: &Places) -> PathBuf {
    let text = text.strip_prefix("file://").unwrap_or(text);
    paths::tidy(&places.absolute(&without_expansions(&format!("{text}/"), places), base))
}

/// The programs that `line` names by a path, and the scripts that it gives to interpreters. They need not exist.
pub fn scripts_in(line: &str, base: &Path, places: &Places) -> Vec<PathBuf> {
    let Ok(script) = Script::read(
        &without_expansions(line, places),
        base,
        &places.home,
        MAX_DEPTH,
    ) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for command in &script.commands {
        let folder = command.folder.as_deref().unwrap_or(base);
        if command.program.contains('/') {
            found.push(places.absolute(&command.program, folder));
        }
        if is_among(&command.program, &AGENTS.interpreters) && command.arguments.is_empty() {
            // Its code comes on its input, from a redirection or a pipe.
            let read = script
                .files
                .iter()
                .filter(|file| !file.writes)
                .map(|file| file.path.clone());
            found.extend(read.filter(|path| has_script_ending(&path.to_string_lossy())));
        } else if runs_code(&command.program) {
            found.extend(interpreted(command, folder, places));
        }
    }
    found
        .iter()
        .map(|path| paths::tidy(path))
        .filter(|path| !path.is_dir())
        .collect()
}

fn is_among(word: &str, programs: &[String]) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    let name = name
        .split_once('@')
        .map_or(name, |(package, _version)| package);
    !has_script_ending(name) && programs.iter().any(|pattern| wildcard(pattern, name))
}

fn runs_code(word: &str) -> bool {
    is_among(word, &AGENTS.interpreters) || is_among(word, &AGENTS.runners)
}

fn has_script_ending(word: &str) -> bool {
    word.rsplit_once('.')
        .is_some_and(|(_, ending)| AGENTS.script_endings.iter().any(|known| known == ending))
}

/// What follows the script is its own input, such as the files for a formatter, and stays writable.
fn interpreted(command: &Command, folder: &Path, places: &Places) -> Vec<PathBuf> {
    let mut folder = folder.to_path_buf();
    let mut found = Vec::new();
    let mut program = command.program.as_str();
    let mut previous_option = None;
    for word in command
        .leading_options
        .iter()
        .chain(&command.arguments)
        .filter_map(|argument| argument.as_literal())
    {
        let mut option = previous_option.take();
        let mut word = word;
        if AGENTS.leading_words.iter().any(|leading| leading == word) {
            continue;
        }
        if word.starts_with('-') {
            let Some((name, value)) = word.split_once('=') else {
                previous_option = Some(word);
                continue;
            };
            option = Some(name);
            word = value;
        }
        let path = places.absolute(word, &folder);
        if option.is_some_and(|option| AGENTS.folder_options.iter().any(|known| known == option)) {
            folder = path;
        } else if option == Some("-m") {
            let module = folder.join(word.replace('.', "/"));
            let files = [
                module.with_extension("py"),
                module.join("__main__.py"),
                module.join("__init__.py"),
            ];
            found.extend(files.into_iter().filter(|file| file.is_file()));
            break;
        } else if runs_code(word) {
            program = word;
        } else {
            let is_surely_code = option.is_none() && is_among(program, &AGENTS.interpreters);
            let is_path = word.contains('/') && !word.starts_with('@');
            if is_surely_code
                || has_script_ending(word)
                || (path.extension().is_none() && (is_path || path.is_file()))
            {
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
