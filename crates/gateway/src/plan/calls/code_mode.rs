//! Plans calls of code mode's three tools. A snippet runs in a jail that holds only this binary.

use std::env;

use ravenclaws_protocol::{Check, Decision, Raw};
use serde::Deserialize;

use super::{PlannedCall, invalid_arguments};
use crate::catalog::CodeModeTool;
use crate::plan::jail_rules::{JailBuilder, PlannedProcess, ProgramInvocation};
use crate::plan::{JailOwner, Planner};
use crate::snippet::SNIPPET_SUBCOMMAND;

// Serde puts the names of these two types in the errors that clients see.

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

/// The one argument of a tool of code mode: its query or its code.
pub fn code_mode_argument(tool: CodeModeTool, arguments: &Raw) -> Result<String, Decision> {
    match tool {
        CodeModeTool::Search => {
            let Query { query } = arguments.decode().map_err(invalid_arguments)?;
            Ok(query)
        }
        CodeModeTool::Read | CodeModeTool::Run => {
            let Snippet { code } = arguments.decode().map_err(invalid_arguments)?;
            Ok(code)
        }
    }
}

impl Planner {
    /// Plans a call of one of code mode's tools.
    pub fn plan_code_mode(&self, tool: CodeModeTool, arguments: &Raw) -> PlannedCall {
        let mut planned = PlannedCall::default();
        if let Err(obstacle) = plan(self, tool, arguments, &mut planned) {
            planned.plan.obstacles.push(obstacle);
        }
        planned
    }
}

fn plan(
    planner: &Planner,
    tool: CodeModeTool,
    arguments: &Raw,
    planned: &mut PlannedCall,
) -> Result<(), Decision> {
    let max_kb = planner.config.limits.command_kb;
    let text = code_mode_argument(tool, arguments)?;
    if text.len() as u64 > max_kb << 10 {
        return Err(Decision::deny(
            Check::Limits,
            format!("it is longer than {max_kb} KiB"),
            "shorten it, or raise [limits] command_kb",
        ));
    }

    if tool != CodeModeTool::Search {
        let process = snippet_process(planner)?;
        planned.snippet = Some(Box::new(process.spec));
        planned.jail_description = process.jail_description.to_string();
    }
    Ok(())
}

/// The process starts with access to this binary alone, and then gives up every file by itself.
fn snippet_process(planner: &Planner) -> Result<PlannedProcess, Decision> {
    let program = match env::current_exe() {
        Ok(program) if program.is_file() => program,
        _ => {
            return Err(Decision::deny(
                Check::Sandbox,
                "this program's file has been replaced or removed",
                "start ravenclaws again",
            ));
        }
    };

    let mut jail = JailBuilder::new(planner, JailOwner::Snippet, Vec::new(), &[]);
    jail.allow_reading([program.clone()]);
    jail.executable = Some(vec![program.clone()]);
    jail.is_lasting = true;
    jail.env.clear();
    jail.build(ProgramInvocation {
        program,
        argv: vec!["ravenclaws".into(), SNIPPET_SUBCOMMAND.into()],
        cwd: "/".into(),
    })
}
