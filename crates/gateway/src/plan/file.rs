//! What a call of a file tool needs, and what only the file tools are kept from.

use std::path::Path;

use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_policy::{Plan, SECURITY, Subject};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision, Effect, Raw};
use ravenclaws_sys::paths;
use serde_json::Value;

use super::{Particulars, Planner, decode, invalid, real};
use crate::tools::{Builtin, FileTask, Task};

impl Planner {
    pub(super) fn file(
        &self,
        tool: Builtin,
        mut arguments: Value,
        plan: &mut Plan,
    ) -> Result<Task, Decision> {
        let whole_call = (tool == Builtin::EditFile).then(|| Raw::from(arguments.clone()));
        let given = arguments
            .as_object_mut()
            .and_then(|arguments| arguments.shift_remove("path"));
        let text = given
            .as_ref()
            .and_then(Value::as_str)
            .ok_or_else(|| invalid("`path` must be given, as a string"))?;
        let task: FileTask = decode(Value::Object(
            [(tool.name().to_owned(), arguments)].into_iter().collect(),
        ))?;
        let spelt = self.expand(text)?;
        let path = real(&spelt, text)?;
        let lists =
            matches!(tool, Builtin::ListDirectory | Builtin::SearchFiles) && !path.is_file();
        let access = Access::of(task.writes(), lists);
        plan.paths.push((path.clone(), access));
        // A guarded name keeps its guard when it is a link, as `.env` often is.
        if let Ok(as_named) = paths::real_parent(&spelt)
            && as_named != path
            && self.policy.paths.reaches(&as_named, task.writes())
        {
            plan.paths.push((as_named, access));
        }
        plan.is_file_tool = true;
        let rules = self.policy.widened(plan);
        if rules.check(&path, access).is_ok() && !rules.is_private(&path) {
            let obstacle = if task.writes() {
                git_refusal(&path, &rules)
            } else {
                process_refusal(&path, &rules)
            };
            plan.obstacles.extend(obstacle);
        }
        self.guard_agent_scripts(plan, &rules, SECURITY);
        if let Some(call) = whole_call {
            plan.obstacles.extend(self.edit_as_read(&call, text, &path));
        }
        Ok(Task::File { path, task, rules })
    }

    /// The `[[rules]]` entry that denies a call or asks about it, if there is one.
    pub(super) fn rule_against(&self, subject: Subject<'_>, arguments: &Raw) -> Option<Decision> {
        let call = Particulars {
            principal: &self.principal,
            arguments,
            definition: "",
        };
        let decision = self.decide(subject, &Plan::default(), call).decision();
        (decision.is_by_rule() && decision.effect != Effect::Allow).then_some(decision)
    }

    /// The strictest rule against `read_file` of a file. A rule may match the text of a path, so each spelling is tried.
    pub(super) fn rule_against_reading(&self, as_given: &str, path: &Path) -> Option<Decision> {
        let mut spellings = vec![Path::new(as_given), path];
        spellings.extend(path.strip_prefix(&self.config.workdir));
        let against = |spelling: &&Path| {
            let arguments = serde_json::json!({"path": spelling.to_string_lossy()}).into();
            self.rule_against(Subject::Builtin(Builtin::ReadFile.name()), &arguments)
        };
        spellings
            .iter()
            .filter_map(against)
            .max_by_key(|decision| decision.effect)
    }

    /// Whether an edit succeeds tells what a file holds, so one of a file that rules keep from being read asks.
    fn edit_as_read(&self, call: &Raw, as_given: &str, path: &Path) -> Option<Decision> {
        let reading = self.rule_against_reading(as_given, path)?;
        if self
            .rule_against(Subject::Builtin(Builtin::EditFile.name()), call)
            .is_some()
        {
            return None;
        }
        let reason = format!("an edit tells what the file holds, and {}", reading.reason);
        Some(Decision {
            effect: Effect::Ask,
            reason: reason.into(),
            ..reading
        })
    }
}

/// Git must write its own folder from inside the jail, so the path rules cannot guard all of it.
fn git_refusal(path: &Path, rules: &PathRules) -> Option<Decision> {
    let repository = path
        .ancestors()
        .skip(1)
        .find(|folder| is_git_folder(folder))?;
    let inside = path.strip_prefix(repository).ok()?.to_string_lossy();
    // Refs lie deeper, and can have any name. So can a work tree, but the files in its folder cannot.
    let own_file = inside
        .strip_prefix("worktrees/")
        .and_then(|rest| Some(rest.split_once('/')?.1))
        .unwrap_or(&inside);
    let is_message = !own_file.contains('/')
        && ["MSG", ".md", ".txt"]
            .iter()
            .any(|end| own_file.ends_with(end));
    if is_message || inside == "info/exclude" || rules.is_named_inside(path, repository, true) {
        return None;
    }
    Some(Decision::deny(
        Check::ProtectedFiles,
        format!(
            "{} is protected: it is part of a git repository's history or state",
            path.display()
        ),
        "make the change with a git command",
    ))
}

/// A bare repository, and a submodule's, are known only by what they hold.
fn is_git_folder(folder: &Path) -> bool {
    folder
        .file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case(".git"))
        || (folder.join("HEAD").is_file()
            && folder.join("objects").is_dir()
            && folder.join("refs").is_dir())
}

fn process_refusal(path: &Path, rules: &PathRules) -> Option<Decision> {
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
            "if the agent needs this very file, add {} to {SECURITY} read_only_paths",
            quoted(path.display())
        ),
    ))
}
