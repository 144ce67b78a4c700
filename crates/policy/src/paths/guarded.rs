//! Paths that the grants allow to be written, and that only a guard holds back.

use std::path::Path;
use std::sync::{Arc, Mutex};

use ravenclaws_protocol::lock;

use super::{Access, PathRefusal, PathRules};
use crate::pattern::PathPattern;

/// Scripts that come to be protected while a jail runs, because git has checked out settings that
/// name them. Clones share one list.
#[derive(Clone, Debug, Default)]
pub struct LaterScripts(Arc<Mutex<Vec<PathPattern>>>);

impl LaterScripts {
    pub fn add(&self, scripts: Vec<PathPattern>) {
        lock(&self.0).extend(scripts);
    }

    pub(super) fn has(&self, is_wanted: impl Fn(&PathPattern) -> bool) -> bool {
        lock(&self.0).iter().any(is_wanted)
    }
}

impl PathRules {
    /// The guard that refuses this write, if nothing else does. A denied path has none, nor has
    /// one that is sealed or not granted for writing.
    pub fn guard_against(&self, path: &Path, access: Access) -> Option<PathRefusal> {
        let refusal = self.check(path, access).err()?;
        let is_guard = matches!(
            refusal,
            PathRefusal::Secret(_) | PathRefusal::Protected(_) | PathRefusal::Immutable
        );
        let named_depth = self.named_depth(path, access);
        let is_read_only = named_depth > 0 && self.has_named_grant_deeper_than(named_depth, path);
        (is_guard && !is_read_only && self.has_grant_for(path, true)).then_some(refusal)
    }
}
