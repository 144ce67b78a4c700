//! The `[audit]` section.
//!
//! What the user's own config sets here holds under every other config. Any config may ask for
//! `durability = "sync"`.

mod vkey;
mod witness;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::vkey::{KeyScheme, Vkey};
pub(crate) use self::witness::apply_witnesses;
pub use self::witness::{Witness, WitnessEntry};
use crate::ConfigError;
use crate::context::LayerContext;
use crate::layers::LayerRole;
use crate::user_settings::{UserSettings, report_overruled};
use crate::variables::{expand, expand_path};

const DEFAULT_SEGMENT_KB: u32 = 64 * 1024;
const DEFAULT_WITNESS_SECS: u32 = 10;
const PATH_KEY: &str = "[audit] path";

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Section", expecting = "struct Section")]
pub struct AuditSection {
    pub path: Option<String>,
    pub durability: Option<Durability>,
    pub segment_kb: Option<NonZeroU32>,
    pub keep_segments: Option<u32>,
    pub witnesses: Vec<WitnessEntry>,
    pub witness_secs: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    #[default]
    Batched,
    Sync,
}

/// How the audit log is written, pruned and witnessed.
#[derive(Clone, Debug, Serialize)]
pub struct AuditSettings {
    pub durability: Durability,
    /// The size at which a segment is full.
    pub segment_kb: u32,
    /// How many full segments stay. `None` keeps them all.
    pub keep_segments: Option<u32>,
    pub witnesses: Vec<Witness>,
    /// The shortest time between two submissions to the witnesses.
    pub witness_secs: u32,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            segment_kb: DEFAULT_SEGMENT_KB,
            keep_segments: None,
            witnesses: Vec::new(),
            witness_secs: DEFAULT_WITNESS_SECS,
        }
    }
}

/// Applies all of the section but its witnesses.
pub(crate) fn apply(
    context: &mut LayerContext<'_>,
    user: &mut UserSettings,
) -> Result<(), ConfigError> {
    let layer = context.layer;
    let section = &layer.file.audit;
    let describes_this_log = !names_log_for_its_own_runs(context)?;

    if describes_this_log
        && let Some(path) = &section.path
        && context.permits(PATH_KEY, path)
    {
        let log = expand_path(context, PATH_KEY, path)?;
        apply_log_path(context, user, log);
    }
    if let Some(durability) = section.durability {
        apply_durability(context, user, durability);
    }
    if describes_this_log {
        apply_retention(context, user);
    }

    if let Some(secs) = section.witness_secs
        && may_set(
            context,
            "[audit] witness_secs",
            secs.get(),
            user.sets_witness_secs,
        )
    {
        context.config.audit.witness_secs = secs.get();
        user.sets_witness_secs = layer.is_user_config;
    }
    Ok(())
}

/// Whether the layer is the user's own config while another is in use, and its `path` starts at
/// the workdir. Following such a path would put a log into the work tree of every project.
fn names_log_for_its_own_runs(context: &mut LayerContext<'_>) -> Result<bool, ConfigError> {
    let layer = context.layer;
    let Some(path) = &layer.file.audit.path else {
        return Ok(false);
    };
    if layer.role != LayerRole::ProtectionsOnly {
        return Ok(false);
    }

    let expanded = expand(context, PATH_KEY, path)?;
    let is_relative = context
        .places
        .absolute(&expanded, Path::new(""))
        .is_relative();
    Ok(path.starts_with("${workdir}") || (is_relative && layer.base.is_none()))
}

fn apply_log_path(context: &mut LayerContext<'_>, user: &mut UserSettings, log: PathBuf) {
    if context.layer.is_user_config {
        user.sets_log_path = true;
        context.config.log = log;
        return;
    }
    if log == context.config.log {
        return;
    }
    if user.sets_log_path {
        report_overruled(context, PATH_KEY);
        return;
    }

    // The user's `keep_segments` is about the default log, and must not delete parts of another.
    if user.sets_keep_segments {
        context.config.audit.keep_segments = None;
    }
    user.sets_keep_segments = false;
    user.sets_segment_kb = false;
    context.config.log = log;
}

fn apply_durability(
    context: &mut LayerContext<'_>,
    user: &mut UserSettings,
    durability: Durability,
) {
    if context.layer.is_user_config {
        user.requires_sync = durability == Durability::Sync;
    }
    if user.requires_sync && durability != Durability::Sync {
        report_overruled(context, "[audit] durability");
    } else {
        context.config.audit.durability = durability;
    }
}

/// Applies `segment_kb` and `keep_segments`. Whoever names the log also says how much of it is
/// kept.
fn apply_retention(context: &mut LayerContext<'_>, user: &mut UserSettings) {
    let layer = context.layer;
    let section = &layer.file.audit;

    let is_fixed_by_user = user.sets_log_path || user.sets_segment_kb;
    if let Some(size) = section.segment_kb
        && may_set(context, "[audit] segment_kb", size.get(), is_fixed_by_user)
    {
        context.config.audit.segment_kb = size.get();
        user.sets_segment_kb = layer.is_user_config;
    }

    let is_fixed_by_user = user.sets_log_path || user.sets_keep_segments;
    if let Some(count) = section.keep_segments
        && may_set(context, "[audit] keep_segments", count, is_fixed_by_user)
    {
        context.config.audit.keep_segments = Some(count);
        user.sets_keep_segments = layer.is_user_config;
    }
}

/// Whether the layer may set `key` to `value`. That needs trust, and the user's own config wins.
fn may_set(context: &mut LayerContext<'_>, key: &str, value: u32, is_fixed_by_user: bool) -> bool {
    if !context.permits(key, value) {
        return false;
    }
    if is_fixed_by_user && !context.layer.is_user_config {
        report_overruled(context, key);
        return false;
    }
    true
}
