//! The three answers to whether a value fits a schema: surely, perhaps, and surely not.

use std::ops::BitAndAssign;

use crate::text::truncate;

/// How much of a member's name is quoted in a message.
pub const MAX_NAME_BYTES: usize = 100;

/// An error means that the value surely does not fit.
pub type FitResult = Result<Fit, SchemaMismatch>;

/// The answer for a value that is not known to break the schema.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Sure,
    /// Some part of the schema could not be checked. Under `not` or `if`, this must not be taken
    /// for a fit.
    Unsure,
}

/// Several answers together are sure only if each of them is.
impl BitAndAssign for Fit {
    fn bitand_assign(&mut self, other: Self) {
        if other == Self::Unsure {
            *self = Self::Unsure;
        }
    }
}

/// Where and why a value surely does not fit.
pub struct SchemaMismatch {
    /// The keys and indices that lead to the value, from the inside out.
    path: Vec<String>,
    /// The end of a sentence about the value, such as "is missing".
    pub reason: String,
    /// Whether the schema asked for the type `null` and no other.
    pub expected_null: bool,
}

impl SchemaMismatch {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            path: Vec::new(),
            reason: reason.into(),
            expected_null: false,
        }
    }

    /// Records that the value lies inside the member or item called `name`.
    pub fn inside(mut self, name: &str) -> Self {
        self.path.push(truncate(name, MAX_NAME_BYTES).into());
        self
    }

    /// Whether this explains better than `earlier` why a value fits none of several alternatives.
    ///
    /// The alternative that got deeper into the value is more likely the one that was meant. That a
    /// value is not `null` explains least.
    pub fn explains_better_than(&self, earlier: &Self) -> bool {
        earlier.expected_null || self.path.len() > earlier.path.len()
    }

    pub fn into_message(mut self) -> String {
        if self.path.is_empty() {
            return format!("the object {}", self.reason);
        }
        self.path.reverse();
        format!("`{}` {}", self.path.join("."), self.reason)
    }
}
