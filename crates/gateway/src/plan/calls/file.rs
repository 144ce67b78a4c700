//! Plans a call of a file tool, and adds the checks that apply only to the file tools.

use std::path::Path;

use ravenclaws_policy::paths::{Access, Grant, GrantOrigin, PathRules};
use ravenclaws_policy::{Plan, SECURITY_SECTION, Subject};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision, Effect, Raw};
use ravenclaws_provenance::HarmlessFile;
use ravenclaws_sys::paths;
use serde_json::{Map, Value};

use super::path_text::follow_links;
use super::{decode, invalid_arguments};
use crate::plan::Planner;
use crate::tools::{BuiltinTool, FileToolOperation, ToolAction};

/// A file at the top of a git folder whose name ends like this holds a message or a note.
const MESSAGE_ENDINGS: [&str; 3] = ["MSG", ".md", ".txt"];

pub fn plan(
    planner: &Planner,
    tool: BuiltinTool,
    mut arguments: Value,
    plan: &mut Plan,
) -> Result<ToolAction, Decision> {
    let edit_arguments = (tool == BuiltinTool::EditFile).then(|| Raw::from(arguments.clone()));
    let given_path = arguments
        .as_object_mut()
        .and_then(|arguments| arguments.shift_remove("path"));
    let Some(Value::String(as_given)) = given_path else {
        return Err(invalid_arguments("`path` must be given, as a string"));
    };
    // The tool's name selects the variant of the operation.
    let tagged = Map::from_iter([(tool.name().to_owned(), arguments)]);
    let operation: FileToolOperation = decode(Value::Object(tagged))?;

    let spelt = planner.expand_for_use(&as_given, operation.writes())?;
    let path = follow_links(&spelt, &as_given)?;
    let lists =
        matches!(tool, BuiltinTool::ListDirectory | BuiltinTool::SearchFiles) && !path.is_file();
    let access = Access::new(operation.writes(), lists);
    plan.paths.push((path.clone(), access));
    // A protected name stays protected when it is a link, as `.env` often is.
    if let Ok(link) = paths::real_path_no_follow(&spelt)
        && link != path
        && planner
            .policy
            .paths
            .has_grant_for(&link, operation.writes())
    {
        plan.paths.push((link, access));
    }
    plan.is_file_tool = true;

    let mut rules = planner.policy.widened_path_rules(plan);
    let harmless = planner
        .secrets
        .provenance
        .harmless_file(&planner.policy.paths, &path, access);
    if harmless.is_some() {
        plan.harmless_paths.push((path.clone(), access));
    }
    let is_allowed = harmless.is_some() || rules.check(&path, access).is_ok();
    if is_allowed && !rules.is_private(&path) {
        let obstacle = if operation.writes() {
            git_folder_obstacle(&path, &rules)
        } else {
            process_file_obstacle(&path, &rules)
        };
        plan.obstacles.extend(obstacle);
    }
    planner.protect_agent_scripts(plan, &rules, SECURITY_SECTION);
    if let Some(arguments) = edit_arguments {
        let obstacle = revealing_edit_obstacle(planner, &arguments, &as_given, &path);
        plan.obstacles.extend(obstacle);
    }
    if harmless.as_ref().is_some_and(HarmlessFile::is_fixture) {
        // A file that is granted by name is shown with no stand-ins. An agent's own file is not,
        // since a command may have put a known secret in it.
        rules.grants.push(Grant {
            path: path.clone(),
            write: false,
            origin: GrantOrigin::Named,
        });
    }
    let mut undo = None;
    if operation.writes() && !rules.is_private(&path) {
        // An approval covers the file alone, and the folders that are made for it.
        let missing = path.ancestors().take_while(|path| !path.exists());
        let mut grants = rules.grants.clone();
        grants.push(Grant::derived(missing.last().unwrap_or(&path), true));
        undo = planner.journal_spec(&grants).map(Box::new);
    }
    let mut temp_entries = None;
    if rules.shared_temp_for(&path).is_some() && rules.is_private(&path) {
        temp_entries = planner.temp_entries().cloned();
    }
    Ok(ToolAction::File {
        temp_entries,
        undo,
        harmless,
        secrets: planner.secrets.clone(),
        path,
        operation,
        rules,
    })
}

/// Whether an edit succeeds reveals what the file holds. So an edit asks if a rule keeps its file
/// from being read, unless a rule already applies to the edit itself.
fn revealing_edit_obstacle(
    planner: &Planner,
    arguments: &Raw,
    as_given: &str,
    path: &Path,
) -> Option<Decision> {
    let reading = planner.rule_against_reading(as_given, path)?;
    let edit_file = Subject::Builtin(BuiltinTool::EditFile.name());
    if planner.rule_against(edit_file, arguments).is_some() {
        return None;
    }

    let reason = format!("an edit tells what the file holds, and {}", reading.reason);
    Some(Decision {
        effect: Effect::Ask,
        reason: reason.into(),
        ..reading
    })
}

/// Keeps the file tools from writing a repository's history or state. The path rules cannot
/// protect all of that, because git must write it from inside the jail.
fn git_folder_obstacle(path: &Path, rules: &PathRules) -> Option<Decision> {
    let mut folders = path.ancestors().skip(1);
    let repository = folders.find(|folder| is_git_folder(folder))?;
    let inside = path.strip_prefix(repository).ok()?.to_string_lossy();
    if is_message_file(&inside)
        || inside == "info/exclude"
        || rules.is_named_inside(path, repository, true)
    {
        return None;
    }

    let path = path.display();
    Some(Decision::deny(
        Check::ProtectedFiles,
        format!("{path} is protected: it is part of a git repository's history or state"),
        "make the change with a git command",
    ))
}

/// `inside` is relative to a git folder. Only a file at its top, or at the top of a work tree's
/// folder in it, counts: refs lie deeper, and refs and work trees can have any name.
fn is_message_file(inside: &str) -> bool {
    let mut name = inside;
    if let Some(rest) = inside.strip_prefix("worktrees/")
        && let Some((_work_tree, file)) = rest.split_once('/')
    {
        name = file;
    }
    !name.contains('/') && MESSAGE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn is_git_folder(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    if name.eq_ignore_ascii_case(".git") {
        return true;
    }
    // A bare repository, and a submodule's, can be recognised only by what they hold.
    ravenclaws_git::is_git_folder(folder)
}

fn process_file_obstacle(path: &Path, rules: &PathRules) -> Option<Decision> {
    if !rules.hides_process_file(path) {
        return None;
    }
    Some(Decision::deny(
        Check::SecretFiles,
        format!(
            "{} is secret: it holds what a process was given, which may be a key",
            path.display()
        ),
        format!(
            "if the agent needs this very file, add {} to {SECURITY_SECTION} read_only_paths",
            quoted(path.display())
        ),
    ))
}
