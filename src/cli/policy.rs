//! `policy check` and `policy explain`. They decide with the real planner, and run nothing.

use std::io::{self, BufRead, Read};

use ravenclaws_config::Test;
use ravenclaws_gateway::plan::{Planner, RuleInputs};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Check, Decision, Effect, LOCAL_PRINCIPAL, Principal, wire};
use serde_json::json;

use super::tools::parse_arguments;
use super::{CliResult, ExitStatus, show, show_json};

/// Shows the decision on one call. The exit status tells its effect.
pub fn explain(planner: &Planner, tool: &str, arguments: &str, json: bool) -> CliResult {
    let arguments = parse_arguments(arguments, &planner.config)?;
    let decision = planner.explain(tool, RuleInputs::local(&arguments));

    if json {
        show_json(json!(decision));
    } else {
        show(&decision);
        if let Some(programs) = &decision.programs
            && !programs.is_empty()
        {
            show(format!("Programs: {}", programs.join(", ")));
        }
    }
    Ok(match decision.effect {
        Effect::Allow => ExitStatus::Success,
        Effect::Deny => ExitStatus::Failure,
        Effect::Ask => ExitStatus::Undecided,
    })
}

/// Prints a decision for each line of stdin that is not blank.
///
/// A line that cannot be read gets a denial, so that the answers stay in step with the questions.
pub fn explain_batch(planner: &Planner) -> CliResult {
    let max_bytes = planner.config.limits.message_bytes();
    let mut input = io::stdin().lock();
    let mut line = Vec::new();
    let mut status = ExitStatus::Success;
    loop {
        line.clear();
        let mut limited = input.by_ref().take(max_bytes as u64);
        if limited.read_until(b'\n', &mut line)? == 0 {
            return Ok(status);
        }
        let is_at_limit = line.len() == max_bytes && !line.ends_with(b"\n");
        let is_truncated = is_at_limit && input.skip_until(b'\n')? > 0;
        if line.trim_ascii().is_empty() {
            continue;
        }

        let decision = match explain_line(planner, &line) {
            Ok(decision) => decision,
            Err(why) => {
                status = ExitStatus::Usage;
                if is_truncated {
                    unreadable_line("it is larger than [limits] message_mb")
                } else {
                    unreadable_line(&why)
                }
            }
        };
        show_json(json!(decision));
    }
}

/// Fails with the reason why the line does not describe a call.
fn explain_line(planner: &Planner, line: &[u8]) -> Result<Decision, String> {
    let call = wire::parse_strict_object(line, planner.config.limits.message_depth)?;
    let arguments = call
        .get("arguments")
        .unwrap_or_else(|| Object::empty().raw());
    let tool = call.string("tool").ok_or("it has no `tool`")?;
    Ok(planner.explain(&tool, RuleInputs::local(&arguments)))
}

fn unreadable_line(why: &str) -> Decision {
    Decision::deny(
        Check::Input,
        format!("the line cannot be read: {why}"),
        r#"write {"tool": ..., "arguments": {...}} on one line"#,
    )
}

/// Shows the config's warnings, and runs its `[[tests]]`. Only a failed test fails the command.
pub fn check(planner: &Planner, json: bool) -> CliResult {
    let warnings = planner.warnings();
    let tests = &planner.config.tests;
    let failures: Vec<String> = tests
        .iter()
        .filter_map(|test| failure_of(planner, test))
        .collect();

    if json {
        show_json(json!({
            "ok": failures.is_empty(),
            "warnings": warnings,
            "tests": tests.len(),
            "failures": failures,
        }));
    } else {
        for warning in &warnings {
            show(format!("warning: {warning}"));
        }
        for failure in &failures {
            show(format!("failed: {failure}"));
        }
        show(format!(
            "The config is valid. Tests: {} of {} hold. Warnings: {}.",
            tests.len() - failures.len(),
            tests.len(),
            warnings.len()
        ));
    }
    Ok(ExitStatus::success_if(failures.is_empty()))
}

/// Describes how the test fails, or returns `None` if it holds.
fn failure_of(planner: &Planner, test: &Test) -> Option<String> {
    let arguments = json!(test.arguments);
    let principal = test.principal.as_deref().unwrap_or(LOCAL_PRINCIPAL);
    let inputs = RuleInputs {
        principal: &Principal::new(principal, test.groups.clone()),
        arguments: &arguments.clone().into(),
        definition: &json!({"annotations": test.annotations}).to_string(),
    };

    let Decision { effect, reason, .. } = planner.explain(&test.tool, inputs);
    if effect == test.expect {
        return None;
    }
    Some(format!(
        "{} {arguments}: expected {}, got {effect}: {reason}",
        test.tool, test.expect
    ))
}
