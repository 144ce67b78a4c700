//! `policy check` and `policy explain`. They use the real engine, and run nothing.

use std::io::{BufRead, Read};

use ravenclaws_gateway::plan::{Planner, RuleInputs};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Check, Decision, Effect, LOCAL_PRINCIPAL, Principal, wire};
use serde_json::json;

use super::{Outcome, Status, mcp, show, show_json};

pub fn explain(planner: &Planner, tool: &str, arguments: &str, json: bool) -> Outcome {
    let decision = planner.explain(
        tool,
        RuleInputs::local(&mcp::arguments_from(arguments, &planner.config)?),
    );
    if json {
        show_json(json!(decision));
    } else {
        show(&decision);
        let programs = decision
            .programs
            .iter()
            .filter(|programs| !programs.is_empty());
        programs.for_each(|programs| show(format!("Programs: {}", programs.join(", "))));
    }
    Ok(match decision.effect {
        Effect::Allow => Status::Success,
        Effect::Deny => Status::Failure,
        Effect::Ask => Status::Undecided,
    })
}

/// A line that cannot be read gets a denial, so that answers stay in step with questions.
pub fn batch(planner: &Planner) -> Outcome {
    let limits = &planner.config.limits;
    let (mut input, mut line, mut status) = (std::io::stdin().lock(), Vec::new(), Status::Success);
    while (&mut input)
        .take(limits.message_bytes() as u64)
        .read_until(b'\n', &mut line)?
        > 0
    {
        let is_cut = line.len() == limits.message_bytes()
            && !line.ends_with(b"\n")
            && input.skip_until(b'\n')? > 0;
        let decision =
            wire::parse_strict_object(&line, limits.message_depth).and_then(|question| {
                let arguments = question
                    .get("arguments")
                    .unwrap_or_else(|| Object::empty().raw());
                Ok(planner.explain(
                    &question.string("tool").ok_or("it has no `tool`")?,
                    RuleInputs::local(&arguments),
                ))
            });
        if !line.trim_ascii().is_empty() {
            show_json(json!(decision.unwrap_or_else(|why| {
                status = Status::Usage;
                let why = if is_cut {
                    "it is larger than [limits] message_mb".into()
                } else {
                    why
                };
                Decision::deny(
                    Check::Input,
                    format!("the line cannot be read: {why}"),
                    r#"write {"tool": ..., "arguments": {...}} on one line"#,
                )
            })));
        }
        line.clear();
    }
    Ok(status)
}

pub fn check(planner: &Planner, json: bool) -> Outcome {
    let (warnings, tests) = (planner.warnings(), &planner.config.tests);
    let failures: Vec<String> = tests
        .iter()
        .filter_map(|test| {
            let arguments = json!(test.arguments);
            let call = RuleInputs {
                principal: &Principal::new(
                    test.principal.as_deref().unwrap_or(LOCAL_PRINCIPAL),
                    test.groups.clone(),
                ),
                arguments: &arguments.clone().into(),
                definition: &json!({"annotations": test.annotations}).to_string(),
            };
            let Decision { effect, reason, .. } = planner.explain(&test.tool, call);
            (effect != test.expect).then(|| {
                format!(
                    "{} {arguments}: expected {}, got {effect}: {reason}",
                    test.tool, test.expect
                )
            })
        })
        .collect();
    if json {
        show_json(
            json!({"ok": failures.is_empty(), "warnings": warnings, "tests": tests.len(), "failures": failures}),
        );
    } else {
        warnings
            .iter()
            .for_each(|warning| show(format!("warning: {warning}")));
        failures
            .iter()
            .for_each(|failure| show(format!("failed: {failure}")));
        show(format!(
            "The config is valid. Tests: {} of {} hold. Warnings: {}.",
            tests.len() - failures.len(),
            tests.len(),
            warnings.len()
        ));
    }
    Ok(if failures.is_empty() {
        Status::Success
    } else {
        Status::Failure
    })
}
