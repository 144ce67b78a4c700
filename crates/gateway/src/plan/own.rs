//! What we serve ourselves, beside the built-in tools: code mode's three tools, and skills.

use std::fs::File;
use std::path::Path;

use ravenclaws_policy::{Plan, Subject};
use ravenclaws_protocol::{Check, Decision, Effect, Raw};
use serde::Deserialize;
use serde_json::json;

use super::{Planned, Planner, Tenant, invalid};
use crate::catalog::Code;
use crate::jail::Spec;
use crate::skills::{Skill, Source};
use crate::snippet::SNIPPET_WORD;
use crate::tools::{Builtin, Task};
use crate::{skills, tools};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    query: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Snippet {
    code: String,
}

/// The one argument of a tool of code mode.
pub fn text_for(tool: Code, arguments: &Raw) -> Result<String, Decision> {
    match tool {
        Code::Search => arguments
            .decode()
            .map(|Query { query }| query)
            .map_err(invalid),
        Code::Read | Code::Run => arguments
            .decode()
            .map(|Snippet { code }| code)
            .map_err(invalid),
    }
}

impl Planner {
    pub fn code(&self, tool: Code, arguments: &Raw) -> Planned {
        let (mut planned, most) = (Planned::default(), self.config.limits.command_kb);
        let spec =
            text_for(tool, arguments).and_then(|text| match text.len() as u64 > most << 10 {
                true => Err(Decision::deny(
                    Check::Limits,
                    format!("it is longer than {most} KiB"),
                    "shorten it, or raise [limits] command_kb",
                )),
                false => (tool != Code::Search)
                    .then(|| self.snippet_spec())
                    .transpose(),
            });
        match spec {
            Ok(None) => {}
            Ok(Some((spec, jail))) => {
                (planned.snippet, planned.jail) = (Some(Box::new(spec)), jail.to_string())
            }
            Err(obstacle) => planned.plan.obstacles.push(obstacle),
        }
        planned
    }

    /// It starts in a jail that holds only this binary, and then gives up every file itself.
    fn snippet_spec(&self) -> Result<(Spec, serde_json::Value), Decision> {
        let gone = || {
            Decision::deny(
                Check::Sandbox,
                "this program's file has been replaced or removed",
                "start ravenclaws again",
            )
        };
        let program = std::env::current_exe()
            .ok()
            .filter(|path| path.is_file())
            .ok_or_else(gone)?;
        let mut draft = self.draft(Tenant::Snippet, Vec::new(), &[]);
        draft.read([program.clone()]);
        (draft.executable, draft.is_lasting) = (Some(vec![program.clone()]), true);
        draft.env.clear();
        self.finish(
            draft,
            program,
            vec!["ravenclaws".into(), SNIPPET_WORD.into()],
            "/".into(),
        )
    }

    /// A project's skill is read as `read_file` would read it, and under the rules on that tool.
    pub fn skill(&self, source: &Source) -> Planned {
        let Source::File(path) = source else {
            return Planned::default();
        };
        let arguments = json!({"path": path.to_string_lossy()}).into();
        let mut planned = self.builtin(Builtin::ReadFile, &arguments);
        let call = super::Particulars {
            principal: &self.principal,
            arguments: &arguments,
            definition: "",
        };
        let by_rules = self
            .decide(
                Subject::Builtin(Builtin::ReadFile.name()),
                &Plan::default(),
                call,
            )
            .decision();
        if by_rules.is_by_rule() && by_rules.effect != Effect::Allow {
            planned.plan.obstacles.push(by_rules);
        }
        planned
    }

    pub fn skills(&self) -> Vec<Skill> {
        let open = |path: &Path| -> Option<File> {
            let Planned {
                plan: Plan {
                    paths, obstacles, ..
                },
                task: Some(Task::File { path, .. }),
                ..
            } = self.skill(&Source::File(path.into()))
            else {
                return None;
            };
            paths
                .iter()
                .try_for_each(|(path, access)| self.policy.paths.check(path, *access).map(drop))
                .ok()?;
            tools::open_to_read(&path)
                .ok()
                .filter(|_| obstacles.is_empty())
        };
        skills::list(&self.config.workdir, open)
    }
}
