//! Reads an identity provider's documents. Providers differ, so a member of an unexpected type
//! counts as absent, and does not spoil the rest of its document.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Reads a document. Anything but an object is read as a document without members.
pub(super) fn document<T: DeserializeOwned + Default>(json: &Value) -> T {
    // Serde would fill a struct from an array by position.
    if !json.is_object() {
        return T::default();
    }
    T::deserialize(json).unwrap_or_default()
}

/// For `deserialize_with`: reads a member, or gives the default if the member has another type.
pub(super) fn member<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let json = Value::deserialize(deserializer)?;
    Ok(T::deserialize(json).unwrap_or_default())
}
