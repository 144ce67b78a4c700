//! Takes a layer's `[[rules]]` into the config. Those that restrict apply at once, and those that allow need trust.

use ravenclaws_policy::rules::Rule;
use ravenclaws_protocol::Effect;
use ravenclaws_sys::paths;

use super::ConfigError;
use super::builder::{Builder, fault};
use super::layers::{Layer, Standing};

impl Builder<'_> {
    pub(super) fn rules(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        const KEY: &str = "[[rules]] allow";
        for rule in &layer.file.rules {
            if rule.rests_on_a_claim() {
                let why = "annotations are a server's own claim; name the server that you trust, as in \"github__*\"";
                return Err(fault(
                    layer,
                    "an allow rule with annotations",
                    &rule.tool,
                    why,
                ));
            }
            let is_permitted = match (rule.effect, layer.standing) {
                (Effect::Allow, Standing::DenialsOnly) => continue,
                // Trust lapses when a condition changes.
                (Effect::Allow, _) if rule.is_conditional() => self.permits_value(layer, KEY, rule),
                (Effect::Allow, _) => self.permits_value(layer, KEY, &rule.tool),
                _ => true,
            };
            let placed = self.placed(layer, rule.clone())?;
            self.config.rules.extend(is_permitted.then_some(placed));
        }
        Ok(())
    }

    /// A `within` whose variable waits for trust has no place, and so counts against the call.
    fn placed(&mut self, layer: &Layer, mut rule: Rule) -> Result<Rule, ConfigError> {
        const KEY: &str = "[[rules]] within";
        let mut wrong = None;
        rule.each_path(&mut |text, place| {
            let real = self.expand(layer, KEY, text).and_then(|expanded| {
                let real = expanded.map(|expanded| {
                    paths::real(&self.places.absolute(&expanded, self.base(layer)))
                });
                real.transpose().map_err(|why| fault(layer, KEY, text, why))
            });
            *place = real.unwrap_or_else(|why| {
                wrong = Some(why);
                None
            });
        });
        wrong.map_or(Ok(rule), Err)
    }
}
