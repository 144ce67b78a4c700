//! Finds the addresses in a call's arguments: at any depth, in keys and lists, and in running text.

use ravenclaws_protocol::wire;

use super::Address;
use super::vocabulary::FieldKind;

/// An address that a call names.
#[derive(Debug, PartialEq)]
pub struct NamedAddress {
    pub address: Address,
    /// Whether it is a URL in a message's text, which is shown to a reader and is sent nothing.
    pub is_link: bool,
}

/// Offers each address in the JSON `arguments` to `found`, as often as it occurs.
pub fn addresses_in_arguments(arguments: &str, mut found: impl FnMut(NamedAddress)) {
    // The items of a list come with no key, just after the list's own key.
    let mut list_kind = FieldKind::Other;
    wire::map_scalars(arguments, |key, text| {
        let kind = key.map_or(list_kind, FieldKind::of);
        addresses_in_value(text, kind, &mut found);

        let is_name = text
            .bytes()
            .all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        if key.is_some() {
            list_kind = FieldKind::Other;
        } else if is_name && !FieldKind::of(text).is_prose() && list_kind != FieldKind::Recipient {
            list_kind = FieldKind::of(text);
        }
        None
    });
}

fn addresses_in_value(text: &str, kind: FieldKind, found: &mut impl FnMut(NamedAddress)) {
    let mut offer = |address: Address| {
        found(NamedAddress {
            is_link: kind.is_prose() && address.is_url(),
            address,
        });
    };
    if kind.is_prose() {
        Address::find_in(text, &mut offer);
    } else if let Some(addresses) = Address::all_of(text, kind) {
        for address in addresses {
            offer(address);
        }
    } else if kind == FieldKind::Recipient && is_unclear_mail(text) {
        offer(Address::Mail(text.trim().to_ascii_lowercase()));
    } else {
        Address::find_in(text, &mut offer);
    }
}

/// Mail servers take `ann (x) @ example.com` and `ann@[192.0.2.1]`. A chat's `@ann` is not mail.
fn is_unclear_mail(text: &str) -> bool {
    let text = text.trim();
    let without_handle = text.strip_prefix('@').unwrap_or(text);
    without_handle.contains(['@', '＠'])
}
