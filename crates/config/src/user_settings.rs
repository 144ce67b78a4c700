//! Tracks the settings in the user's own `config.toml` that protect them, and that other configs
//! therefore cannot change.

use ravenclaws_sys::paths::same_file;

use crate::context::LayerContext;

/// What the user's own config has set so far.
#[derive(Default)]
pub(crate) struct UserSettings {
    pub sets_log_path: bool,
    pub requires_sync: bool,
    pub sets_segment_kb: bool,
    pub sets_keep_segments: bool,
    pub sets_witness_secs: bool,
    pub sets_store: bool,
    pub sets_telemetry: bool,
    /// Whether it sets `[data_flow] mode = "deny"` while another config is in use.
    pub requires_flow_denial: bool,
}

/// Tells the user that `key` in the current layer has no effect.
pub(crate) fn report_overruled(context: &mut LayerContext<'_>, key: &str) {
    // The user's own file is applied twice if it is also named, or is extended by another file.
    // It does not overrule itself.
    if let Some(path) = &context.layer.path {
        let files = &context.config.files;
        let times_applied = files.iter().filter(|file| same_file(file, path)).count();
        if times_applied > 1 {
            return;
        }
    }

    context.config.overruled.push(format!(
        "{key} in {} is not used: the setting in {} holds",
        context.layer.name,
        context.places.user_config.display()
    ));
}
