//! The `[limits]` section. Lowering a limit needs no trust, and raising one does.

use ravenclaws_protocol::Limits;
use ravenclaws_sys::process::{memory_bytes, processor_count};

use crate::context::LayerContext;

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidLimit<'a> {
    #[error("`{key}` must be from 1 to {max}")]
    OutOfRange { key: &'a str, max: u64 },
    // This is worded like serde's message, so that it gets the same spelling suggestion.
    #[error("unknown field `{key}`, expected one of `{}`", Limits::KEYS.join("`, `"))]
    UnknownKey { key: &'a str },
}

/// The limits that hold on this machine where no config sets them.
pub(crate) fn defaults() -> Limits {
    Limits::for_machine(processor_count(), memory_bytes())
}

pub(crate) fn validate(key: &str, value: u64) -> Result<(), InvalidLimit<'_>> {
    match Limits::default().by_key(key) {
        Some((_, max)) if (1..=max).contains(&value) => Ok(()),
        Some((_, max)) => Err(InvalidLimit::OutOfRange { key, max }),
        None => Err(InvalidLimit::UnknownKey { key }),
    }
}

pub(crate) fn apply(context: &mut LayerContext<'_>) {
    for (key, &value) in &context.layer.file.limits {
        let key = key.get_ref();
        let current = context.config.limits.by_key(key);
        let is_not_raised = current.is_some_and(|(limit, _)| value <= *limit);
        let is_permitted = is_not_raised || context.permits(&format!("[limits] {key}"), value);

        if is_permitted && let Some((limit, _)) = context.config.limits.by_key(key) {
            *limit = value;
        }
    }
}

/// Applies the limits of the user's own config while another is in use, capped at the defaults.
///
/// A raised limit is a grant, and grants do not carry over to other configs.
pub(crate) fn apply_lowered(context: &mut LayerContext<'_>) {
    let mut defaults = defaults();
    for (key, &value) in &context.layer.file.limits {
        if let Some((default, _)) = defaults.by_key(key.get_ref())
            && let Some((limit, _)) = context.config.limits.by_key(key.get_ref())
        {
            *limit = value.min(*default);
        }
    }
}
