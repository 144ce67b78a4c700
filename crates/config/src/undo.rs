//! The `[undo]` section.
//!
//! A lower bound drops copies sooner, and a higher one takes more of the disk. So any value but the
//! one in force needs trust.

use serde::{Deserialize, Serialize};

use crate::ConfigError;
use crate::context::LayerContext;

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Undo", expecting = "a table, [undo]")]
pub struct UndoSection {
    /// Whether to keep what calls change, so that `ravenclaws undo` can put it back. By default, true.
    enabled: Option<bool>,
    /// For how many days it is kept. By default, 7.
    #[cfg_attr(test, schemars(range(min = 1)))]
    keep_days: Option<u32>,
    /// How many megabytes each project's copies may take. By default, 4096.
    #[cfg_attr(test, schemars(range(min = 1)))]
    max_mb: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct UndoSettings {
    pub enabled: bool,
    pub keep_days: u32,
    pub max_mb: u32,
}

impl Default for UndoSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            keep_days: 7,
            max_mb: 4096,
        }
    }
}

pub(crate) fn apply(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let Some(section) = &context.layer.file.undo else {
        return Ok(());
    };
    for (key, value) in [
        ("[undo] keep_days", section.keep_days),
        ("[undo] max_mb", section.max_mb),
    ] {
        if value == Some(0) {
            let why = "it must be 1 or more; to keep nothing, write enabled = false";
            return Err(context.layer.invalid(key, "0", why));
        }
    }
    let current = context.config.undo;

    if let Some(enabled) = section.enabled
        && (enabled || context.permits("[undo] enabled", enabled))
    {
        context.config.undo.enabled = enabled;
    }
    if let Some(days) = section.keep_days
        && days != current.keep_days
        && context.permits("[undo] keep_days", days)
    {
        context.config.undo.keep_days = days;
    }
    if let Some(megabytes) = section.max_mb
        && megabytes != current.max_mb
        && context.permits("[undo] max_mb", megabytes)
    {
        context.config.undo.max_mb = megabytes;
    }
    Ok(())
}
