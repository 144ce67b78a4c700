//! Which destinations a run may send to, and how it comes to know them.
//!
//! Nothing here looks for an injection, which can spell an address in any way. A destination
//! passes only if something vouches for it: the user's config, a call from before any outside
//! content, a whole field of a reply, or a yes.

use std::collections::HashSet;

use ravenclaws_policy::flow::{Address, FlowRules, NamedAddress, vouched_addresses};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::Reply;
use ravenclaws_protocol::wire::Object;
use ravenclaws_store::{MAX_MARKS, Mark, Run};

use super::conduct::Conduct;

/// A larger reply is not read, and so vouches for nothing.
const MAX_REPLY_BYTES: usize = 2 << 20;

/// The run may send to this address or place.
fn destination_mark(name: &str) -> Mark {
    Mark::new("destination", name)
}

/// A message may show this URL, or this bare domain.
fn link_mark(url: &str) -> Mark {
    Mark::new("link", url)
}

/// A call named this place before any outside content, so the user did.
fn chosen_mark(place: &str) -> Mark {
    Mark::new("chosen", place)
}

/// The user has approved visits to this host for the run.
pub(super) fn host_mark(host: &Destination) -> Mark {
    Mark::new("host", &host.to_string())
}

/// Private data came from this place. All data from files and other servers has one origin.
fn origin_mark(place: Option<&str>) -> Mark {
    Mark::new("origin", place.unwrap_or_default())
}

/// Stands for where the private data that a call reads comes from.
pub(super) fn origin_of(conduct: &Conduct) -> Mark {
    if conduct.reads_any_place {
        return Mark::new("any origin", "");
    }
    origin_mark(conduct.place.as_deref())
}

/// Every mark that could bear on the decision about a call.
pub(super) fn marks_of_interest(conduct: &Conduct) -> Vec<Mark> {
    let mut marks = Vec::new();
    if let Some(visit) = &conduct.visit {
        marks.push(host_mark(&visit.host));
    }
    if !conduct.writes_outside() {
        return marks;
    }
    if let Some(place) = &conduct.place {
        marks.extend([destination_mark(place), chosen_mark(place)]);
    }
    for named in &conduct.addresses {
        marks.push(destination_mark(named.address.as_str()));
        if named.is_link {
            marks.push(link_mark(named.address.as_str()));
        }
    }
    marks
}

/// The addresses of a call for which nothing vouches.
pub(super) fn unvouched_addresses<'a>(
    conduct: &'a Conduct,
    run: &Run,
    rules: &FlowRules,
) -> Vec<&'a NamedAddress> {
    let is_vouched = |named: &NamedAddress| {
        let name = named.address.as_str();
        run.marks.contains(destination_mark(name))
            || (named.is_link && run.marks.contains(link_mark(name)))
            || rules.trusts_address(&named.address)
    };
    let addresses = conduct.addresses.iter();
    addresses.filter(|named| !is_vouched(named)).collect()
}

pub(super) fn is_place_vouched(
    conduct: &Conduct,
    place: &str,
    run: &Run,
    rules: &FlowRules,
) -> bool {
    if run.marks.contains(destination_mark(place)) || rules.trusts_destination(place) {
        return true;
    }
    let itself = origin_mark(Some(place));
    let origins = run.private_origins();
    if conduct.writes_to_remote {
        // The project's repository may be public, so another repository's data must not go there.
        let no_place = origin_mark(None);
        return origins
            .iter()
            .all(|origin| *origin == itself || *origin == no_place);
    }
    // The user may have pointed at a stranger's repository. Only its own data can go back to it.
    origins == [itself] && run.marks.contains(chosen_mark(place))
}

/// What a run learns from the arguments of a call that goes ahead. `is_users_own` says that the
/// model had seen no outside content when it made the call.
pub(super) fn marks_of_arguments(conduct: &Conduct, is_users_own: bool) -> Vec<Mark> {
    let mut marks = Vec::new();
    if let Some(place) = &conduct.place {
        if conduct.writes_outside() {
            marks.push(destination_mark(place));
        } else if is_users_own {
            marks.push(chosen_mark(place));
        }
    }
    for NamedAddress { address, is_link } in &conduct.addresses {
        // A write's addresses were vouched for or approved. A read's prove nothing, or else a
        // search for the stranger's address would clear it.
        if is_users_own || (conduct.writes_outside() && !is_link) {
            push_marks(address, &mut marks);
        } else if address.is_url() && !conduct.changes_local_data {
            marks.push(link_mark(address.as_str()));
        }
    }
    marks
}

/// What a run learns from the reply to a call.
pub(super) fn marks_of_reply(conduct: &Conduct, reply: &Reply) -> Vec<Mark> {
    let mut marks = Vec::new();
    if !reply.succeeded() || reply.body().as_str().len() > MAX_REPLY_BYTES {
        return marks;
    }
    // A store replies with what it was just given.
    let mut echoes = HashSet::new();
    if conduct.changes_local_data {
        echoes.extend(conduct.addresses.iter().map(|named| named.address.as_str()));
    }
    let mut read = |text: &str| {
        vouched_addresses(text, |address| {
            if marks.len() < MAX_MARKS && !echoes.contains(address.as_str()) {
                push_marks(&address, &mut marks);
            }
        });
    };

    let body = Object::or_empty(Some(reply.body()));
    if let Some(structured) = body.json("structuredContent") {
        read(structured);
    }
    // Python's SDK puts the text of a tool that returns a string under this one name.
    let wrapper = body.object_or_empty("structuredContent");
    if wrapper.keys().count() == 1
        && let Some(text) = wrapper.string("result")
    {
        read(&text);
    }
    // A tool's result has `content`, and that of `resources/read` has `contents`.
    let blocks = body.items("content").or_else(|| body.items("contents"));
    for block in blocks.unwrap_or_default() {
        // A resource inside a result is an attachment, all of which its sender wrote.
        if let Some(text) = Object::or_empty(Some(&block)).string("text") {
            read(&text);
        }
    }
    marks
}

fn push_marks(address: &Address, marks: &mut Vec<Mark>) {
    marks.push(destination_mark(address.as_str()));
    if let Some(domain) = address.domain() {
        marks.push(link_mark(domain));
    }
}
