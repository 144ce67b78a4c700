//! Plans what a shell command may do with secret files and stand-ins, and how its output is screened.

use std::path::{Path, PathBuf};

use ravenclaws_policy::Plan;
use ravenclaws_policy::paths::{Access, PathRefusal, PathRules};
use ravenclaws_policy::shell::{CommandKind, FileUse, Invocation, loose_words};
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_provenance::may_be_fixture;
use ravenclaws_secrets::{FileKind, GitOutput, STAND_IN_FIX, STAND_IN_PREFIX, is_granted_as_is};
use ravenclaws_sys::paths;

use crate::plan::Planner;
use crate::tools::OutputScreening;

/// With one of these, git stores text that it does not read from the work tree.
const STORES_INPUT: [&[&str]; 6] = [
    &["apply", "--cached"],
    &["apply", "--index"],
    &["apply", "--3way"],
    &["am"],
    &["hash-object", "-w"],
    &["fast-import"],
];
/// What a word such as `HEAD@{1}~2:.env` holds, that a program's name does not.
const REVISION_PUNCTUATION: &str = ":~^@{}!";

/// Whether `file` is a secret one that the command may name all the same, since the jail decides
/// what is read of it: one of `usable_secrets`, or an environment file that is given to `source`.
/// Where any command may run, `export $(cat .env)` and its like count as `source`.
pub fn is_left_to_the_jail(planner: &Planner, file: &FileUse, commands: &[Invocation]) -> bool {
    if file.writes {
        return false;
    }
    let Ok(path) = paths::real_path(&file.path) else {
        return false;
    };
    let rules = &planner.policy.paths;
    let Err(why @ PathRefusal::Secret(_)) = rules.check(&path, Access::Read) else {
        return false;
    };
    if planner.secrets.is_usable(&path) {
        return true;
    }

    let is_sourced = commands.iter().any(|command| {
        command.kind == CommandKind::RestrictedBuiltin
            && command
                .arguments
                .first()
                .is_some_and(|script| Path::new(&script.text).file_name() == file.path.file_name())
    });
    let is_exported = file.sets_variables && planner.policy.commands.allows_any;
    (is_sourced || is_exported)
        && planner.config.sandbox_enabled
        && rules.has_grant_for(&path, false)
        && FileKind::of_refused(&path, &why).is_some()
}

/// What a command needs that only looks at a secret file from outside, as `ls -l .env` does. Its name
/// can be seen wherever its folder can be listed.
pub fn access_to_name(file: &FileUse, rules: &PathRules) -> Option<(PathBuf, Access)> {
    if !file.is_only_named {
        return None;
    }
    let refusal = rules.check(&paths::real_path(&file.path).ok()?, Access::Read);
    if !matches!(refusal, Err(PathRefusal::Secret(_))) {
        return None;
    }
    let name = paths::real_path_no_follow(&file.path).ok()?;
    Some((name.parent()?.into(), Access::List))
}

/// Notes those of a command's paths that have a secret's name and hold none. The jail judges each
/// again when it is opened.
pub fn find_harmless_paths(planner: &Planner, plan: &mut Plan) {
    let provenance = &planner.secrets.provenance;
    for (path, access) in &plan.paths {
        // The command may read a file that it has yet to make.
        let is_written = *access == Access::Read
            && !path.exists()
            && plan.paths.contains(&(path.clone(), Access::Write));
        let judged_as = if is_written { Access::Write } else { *access };
        if provenance
            .harmless_file(&planner.policy.paths, path, judged_as)
            .is_some()
        {
            plan.harmless_paths.push((path.clone(), *access));
        }
    }
}

/// The jail looks for stand-ins in files, so it would miss one that git takes from its input.
pub fn stand_in_obstacle(planner: &Planner, command: &str, plan: &Plan) -> Option<Decision> {
    if !command.contains(STAND_IN_PREFIX) || !planner.secrets.key().has_own_in(command.as_bytes()) {
        return None;
    }
    let arguments = git_arguments(command, plan);
    let is_given = |word: &&str| arguments.iter().any(|argument| argument == word);
    if !STORES_INPUT.iter().any(|words| words.iter().all(is_given)) {
        return None;
    }
    Some(Decision::deny(
        Check::SecretFiles,
        "the command has a stand-in for a secret, which git could store in place of the value",
        STAND_IN_FIX,
    ))
}

/// Call this before the command's jail is built.
pub fn plan_screening(
    planner: &Planner,
    command: &str,
    plan: &Plan,
    cwd: &Path,
) -> OutputScreening {
    let rules = &planner.policy.paths;
    let arguments = git_arguments(command, plan);
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if !arguments.is_empty() {
        // Git fails on a settings file with credentials of which it has not been told.
        planner.secrets.check_all_next();
    }

    let mut shown_files = Vec::new();
    for (path, access) in &plan.paths {
        let is_fixture =
            may_be_fixture(path) && plan.harmless_paths.contains(&(path.clone(), *access));
        if *access == Access::Read && (is_fixture || is_granted_as_is(rules, path)) {
            shown_files.push(path.clone());
        }
    }
    OutputScreening {
        secrets: planner.secrets.clone(),
        git: GitOutput::new(rules.clone(), cwd.into(), &arguments),
        shown_files,
    }
}

/// The words that git may be given. If the analysis has not seen every command, any word could be one.
fn git_arguments(command: &str, plan: &Plan) -> Vec<String> {
    let mut arguments = Vec::new();
    if plan.hides_commands {
        arguments = loose_words(command, REVISION_PUNCTUATION);
    }
    for located in &plan.commands {
        if Path::new(&located.command.program).ends_with("git") {
            arguments.extend(
                located
                    .command
                    .arguments
                    .iter()
                    .map(|argument| argument.text.clone()),
            );
        }
    }
    arguments
}
