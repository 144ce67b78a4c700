//! The settings in the user's own `config.toml` that protect them, and so hold under every other config.

use ravenclaws_protocol::Limits;
use ravenclaws_sys::paths::same_file;

use super::ConfigError;
use super::builder::Builder;
use super::layers::Layer;

/// What the user's own config has set so far.
#[derive(Default)]
pub(super) struct Fixed {
    pub log: bool,
    pub syncs: bool,
    pub segment_kb: bool,
    pub keep_segments: bool,
    pub witness_secs: bool,
    pub store: bool,
    pub telemetry: bool,
    pub launchers: Option<Vec<String>>,
}

impl Builder<'_> {
    /// Applies those settings of `layer`, which is the user's own while another config is in use. Its denials, rules,
    /// hooks and labels are applied as any layer's are.
    pub(super) fn protections(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let mut defaults = Limits::default();
        for (key, value) in &layer.file.limits {
            // A limit that is raised is a grant, and grants do not carry over to other configs.
            if let Some((default, _)) = defaults.by_key(key.get_ref())
                && let Some((limit, _)) = self.config.limits.by_key(key.get_ref())
            {
                *limit = (*value).min(*default);
            }
        }
        self.launchers(layer);
        self.audit(layer)?;
        self.store(layer)?;
        self.telemetry(layer)?;
        // A file that appears in a project must not take the credentials off the front. A named one may describe another front.
        if self.found_in.is_some() {
            self.http(layer)?;
        }
        Ok(())
    }

    /// Tells the user that `key` in `layer` has no effect.
    pub(super) fn overrule(&mut self, layer: &Layer, key: &str) {
        // The user's own file may also be named, or be extended by another.
        let is_repeat = |path| {
            self.config
                .files
                .iter()
                .filter(|file| same_file(file, path))
                .count()
                > 1
        };
        if layer.path.as_deref().is_some_and(is_repeat) {
            return;
        }
        let own = self.places.user_config.display();
        self.config.overruled.push(format!(
            "{key} in {} is not used: the setting in {own} holds",
            layer.name
        ));
    }
}
