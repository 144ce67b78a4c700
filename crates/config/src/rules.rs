//! The `[[rules]]` section. Rules that restrict apply at once, and rules that allow need trust.

use std::path::PathBuf;

use ravenclaws_policy::rules::Rule;
use ravenclaws_protocol::Effect;
use ravenclaws_sys::paths;

use crate::ConfigError;
use crate::context::LayerContext;
use crate::layers::LayerRole;
use crate::variables::expand_if_trusted;

pub(crate) fn apply(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let layer = context.layer;
    for rule in &layer.file.rules {
        if rule.trusts_any_servers_annotations() {
            let advice = "annotations are a server's own claim; \
                          name the server that you trust, as in \"github__*\"";
            return Err(layer.invalid("an allow rule with annotations", &rule.tool, advice));
        }

        let allows = rule.effect == Effect::Allow;
        if allows && layer.role == LayerRole::ProtectionsOnly {
            continue;
        }
        let is_permitted = !allows || permits_allow_rule(context, rule);

        // Paths are resolved even in a rule that waits for trust, since their variables belong in
        // the digest.
        let resolved = resolve_paths(context, rule.clone())?;
        if is_permitted {
            context.config.rules.push(resolved);
        }
    }
    Ok(())
}

fn permits_allow_rule(context: &mut LayerContext<'_>, rule: &Rule) -> bool {
    const KEY: &str = "[[rules]] allow";
    if rule.is_conditional() {
        // The digest covers the whole rule, so that trust lapses when a condition changes.
        context.permits(KEY, rule)
    } else {
        context.permits(KEY, &rule.tool)
    }
}

/// Resolves the path of each `within` in the rule's conditions.
///
/// A `within` whose variable waits for trust gets no path, and so counts against the call.
fn resolve_paths(context: &mut LayerContext<'_>, mut rule: Rule) -> Result<Rule, ConfigError> {
    let mut last_error = None;
    rule.visit_paths(&mut |text, resolved| match resolve_path(context, text) {
        Ok(path) => *resolved = path,
        Err(error) => last_error = Some(error),
    });

    match last_error {
        Some(error) => Err(error),
        None => Ok(rule),
    }
}

fn resolve_path(
    context: &mut LayerContext<'_>,
    text: &str,
) -> Result<Option<PathBuf>, ConfigError> {
    const KEY: &str = "[[rules]] within";
    let Some(expanded) = expand_if_trusted(context, KEY, text)? else {
        return Ok(None);
    };
    let real = paths::real_path(&context.absolute(&expanded))
        .map_err(|error| context.layer.invalid(KEY, text, error))?;
    Ok(Some(real))
}
