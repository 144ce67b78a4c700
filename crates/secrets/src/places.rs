//! Describes where a secret stands in its file, so that a stand-in cannot carry it elsewhere.
//!
//! Quotes, spacing, order and comment marks are no part of a place, since tools rewrite those.

use std::collections::BTreeSet;

use crate::entries::{Entries, Entry};
use crate::find::Secret;
use crate::names::Name;
use crate::{Span, embedded};

/// How much of a long line on each side of a secret counts.
const MAX_CONTEXT_BYTES: usize = 512;

pub(crate) struct Place {
    /// The names of the secret's scopes and of its setting, and the words between that and it.
    words: Vec<String>,
    /// The hosts that the secret is, or may be, sent to.
    hosts: BTreeSet<String>,
}

impl Place {
    /// `secrets` are all those of `text`, in order.
    pub fn of(span: &Span, text: &str, entries: &Entries, secrets: &[Secret]) -> Self {
        let mut place = Self {
            words: Vec::new(),
            hosts: BTreeSet::new(),
        };
        let mut context = line_around(text, span);
        if let Some(entry) = entries.entry_at(span.start) {
            for scope in entries.scopes_around(entry.scope) {
                place.add_words(&text[entries.name_of(scope)]);
            }
            place.add_words(&text[entry.name.clone()]);
            place.add_destinations(text, entry, entries);
            context = entry.value.clone();
        }

        // Another secret on the line may be replaced without moving this one.
        let mut position = context.start;
        let first = secrets.partition_point(|other| other.span.start < context.start);
        for other in &secrets[first..] {
            if other.span.start > span.start {
                break;
            }
            place.add_words(&text[position..other.span.start]);
            position = other.span.end;
        }
        place.add_hosts(text, context);
        place
    }

    pub fn has_same_name(&self, new: &Self) -> bool {
        self.words == new.words
    }

    /// Whether a secret at `new` would go to no host that it does not go to from here.
    pub fn has_hosts_of(&self, new: &Self) -> bool {
        new.hosts.is_subset(&self.hosts)
    }

    fn add_words(&mut self, text: &str) {
        // A dot, a dash or a slash can tell one host or path from another.
        let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/@".contains(c));
        let words = words.filter(|word| word.chars().any(char::is_alphanumeric));
        self.words.extend(words.map(String::from));
    }

    fn add_hosts(&mut self, text: &str, span: Span) {
        for url in embedded::urls(text, span) {
            self.hosts.insert(text[url.host].to_lowercase());
        }
    }

    /// Adds the hosts that the settings beside `entry`, and around it, send it to.
    fn add_destinations(&mut self, text: &str, entry: &Entry, entries: &Entries) {
        let spelt_name = &text[entry.name.clone()];
        // npm's name for a credential has the host in it, and so has a URL that holds one.
        if spelt_name.starts_with("//") || text[entry.value.clone()].contains("://") {
            return;
        }

        let name = Name::new(spelt_name);
        let scopes: Vec<_> = entries.scopes_around(entry.scope).collect();
        for other in &entries.entries {
            if !scopes.contains(&other.scope) {
                continue;
            }
            let value = &text[other.value.clone()];
            let is_in_same_list =
                other.scope == entry.scope && other.name == entries.name_of(other.scope);
            let is_destination = Name::new(&text[other.name.clone()]).is_destination_of(&name);
            if value.contains("://") && (is_destination || is_in_same_list) {
                self.add_hosts(text, other.value.clone());
            } else if is_destination {
                self.hosts.insert(value.to_lowercase());
            }
        }
    }
}

fn line_around(text: &str, span: &Span) -> Span {
    let start = text.ceil_char_boundary(span.start.saturating_sub(MAX_CONTEXT_BYTES));
    let end = text.floor_char_boundary(span.end + MAX_CONTEXT_BYTES);
    let line_start = text[start..span.start]
        .rfind('\n')
        .map(|offset| start + offset + 1);
    let line_end = text[span.end..end]
        .find('\n')
        .map(|offset| span.end + offset);
    line_start.unwrap_or(start)..line_end.unwrap_or(end)
}
