//! The gate that each principal has under the policy in force.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use ravenclaws_protocol::{Principal, lock};

use super::Gate;
use super::gate::Inheritance;

/// A principal that has been silent for this long, beyond the longest call, loses its own servers
/// until it is back.
const IDLE: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct Gates {
    /// The local principal's gate, which also has the servers that all share. The instance owns it.
    local: Mutex<Weak<Gate>>,
    others: Mutex<HashMap<Arc<Principal>, PrincipalGate>>,
}

struct PrincipalGate {
    gate: Arc<Gate>,
    last_used: Instant,
}

/// A gate for `principal` with the policy of `local`.
fn derive(local: &Gate, principal: &Arc<Principal>, previous: Option<&Gate>) -> Arc<Gate> {
    let planner = local.planner.for_principal(principal);
    let inheritance = Inheritance {
        previous,
        local: Some(local),
    };
    Gate::new(
        planner,
        &local.log,
        &local.redactor,
        &local.shared,
        inheritance,
    )
}

impl Gates {
    /// The gate in force for a principal, if it has one.
    pub fn get(&self, principal: &Principal) -> Option<Arc<Gate>> {
        if principal.is_local() {
            return lock(&self.local).upgrade();
        }
        lock(&self.others)
            .get(principal)
            .map(|other| other.gate.clone())
    }

    /// The gate in force for a principal. `fallback` stands in for the local gate once the instance
    /// has let go of that.
    pub(super) fn get_or_make(
        &self,
        principal: &Arc<Principal>,
        fallback: &Arc<Gate>,
    ) -> Arc<Gate> {
        let local = self
            .get(Principal::local())
            .unwrap_or_else(|| fallback.clone());
        if principal.is_local() {
            return local;
        }
        let now = Instant::now();
        let mut others = lock(&self.others);
        let other = others
            .entry(principal.clone())
            .or_insert_with(|| PrincipalGate {
                gate: derive(&local, principal, None),
                last_used: now,
            });
        other.last_used = now;
        other.gate.clone()
    }

    pub(super) fn all(&self) -> Vec<Arc<Gate>> {
        let mut gates = Vec::from_iter(self.get(Principal::local()));
        gates.extend(lock(&self.others).values().map(|other| other.gate.clone()));
        gates
    }

    /// Puts a new local gate in force, and gives every other principal a gate with its policy.
    pub(super) fn replace(&self, local: &Arc<Gate>) {
        *lock(&self.local) = Arc::downgrade(local);
        for (principal, other) in lock(&self.others).iter_mut() {
            other.gate = derive(local, principal, Some(&other.gate));
        }
    }

    /// Whether a principal has a gate, or can be given one with no more than `limit` in all.
    pub fn has_room_for(&self, principal: &Principal, limit: u64) -> bool {
        let mut others = lock(&self.others);
        if principal.is_local() || others.contains_key(principal) || (others.len() as u64) < limit {
            return true;
        }
        // A gate with no servers of its own is only a cache, so the least recently used one can go.
        let spare = others
            .iter()
            .filter(|(_, other)| other.gate.servers.owned().next().is_none())
            .min_by_key(|(_, other)| other.last_used);
        let Some(spare) = spare.map(|(principal, _)| principal.clone()) else {
            return false;
        };
        others.remove(&spare);
        true
    }

    pub(super) fn close_revoked(&self, principal: &Principal) {
        let key = principal.key();
        self.close("its principal's access was revoked", |other| {
            other.gate.planner.principal.key() == key
        });
    }

    pub(super) fn close_idle(&self) {
        self.close("its principal was idle", |other| {
            other.last_used.elapsed() > IDLE + other.gate.planner.config.limits.timeout()
        });
    }

    pub(super) fn forget_others(&self) {
        lock(&self.others).clear();
    }

    fn close(&self, why: &str, is_due: impl Fn(&PrincipalGate) -> bool) {
        let closed: Vec<_> = lock(&self.others)
            .extract_if(|_, other| is_due(other))
            .collect();
        for (_, other) in &closed {
            for server in other.gate.servers.owned() {
                server.stop(why);
            }
        }
    }
}
