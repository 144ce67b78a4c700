//! Plans the reading of skills. A project's skill is read as `read_file` would read it, and under
//! the rules for that tool, so a skill shows nothing that `read_file` would hide.

use std::fs::File;
use std::path::Path;

use ravenclaws_policy::Subject;
use serde_json::json;

use super::PlannedCall;
use crate::plan::Planner;
use crate::skills::{self, Skill, SkillSource};
use crate::tools::{BuiltinTool, ToolAction, open_to_read};

impl Planner {
    /// Plans the reading of one skill. A skill that is not a file needs nothing.
    pub fn plan_skill(&self, source: &SkillSource) -> PlannedCall {
        let SkillSource::File(path) = source else {
            return PlannedCall::default();
        };
        let arguments = json!({"path": path.to_string_lossy()}).into();
        let mut planned = self.plan_builtin(BuiltinTool::ReadFile, &arguments);

        let read_file = Subject::Builtin(BuiltinTool::ReadFile.name());
        if let Some(decision) = self.rule_against(read_file, &arguments) {
            planned.plan.obstacles.push(decision);
        }
        planned
    }

    /// The skills that this principal may read without being asked.
    pub fn skills(&self) -> Vec<Skill> {
        skills::list(&self.config.workdir, |path: &Path| open_skill(self, path))
    }
}

fn open_skill(planner: &Planner, path: &Path) -> Option<File> {
    let PlannedCall {
        plan,
        tool_action: task,
        ..
    } = planner.plan_skill(&SkillSource::File(path.into()));
    let Some(ToolAction::File { path: real, .. }) = task else {
        return None;
    };
    for (path, access) in &plan.paths {
        planner.policy.paths.check(path, *access).ok()?;
    }

    let file = open_to_read(&real).ok()?;
    plan.obstacles.is_empty().then_some(file)
}
