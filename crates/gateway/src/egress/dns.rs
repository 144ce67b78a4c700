//! As much of the DNS message format (RFC 1035) as a jail's name server needs.
//!
//! Only a query's first question is read, and a response holds at most one IPv4 address.

use std::net::Ipv4Addr;

const ID_BYTES: usize = 2;
const HEADER_BYTES: usize = 12;
const MAX_LABEL_BYTES: usize = 63;
/// The furthest offset in a query at which a label may start. This bounds the name's length.
const MAX_LABEL_OFFSET: usize = 255;

/// The type A and the class IN, which end a question about an IPv4 address.
const TYPE_A_CLASS_IN: [u8; 4] = [0, 1, 0, 1];
/// A compressed name that points to the name in the question.
const POINTER_TO_QUESTION: [u8; 2] = [0xc0, HEADER_BYTES as u8];
const TIME_TO_LIVE_SECS: u32 = 3600;

/// Says that a message is a response and is authoritative, and that recursion is desired and
/// available.
const RESPONSE_FLAGS: u16 = 0x8580;
const NO_SUCH_NAME: u16 = 3;

/// What our name server says about a name.
#[derive(Clone, Copy)]
pub(super) enum DnsAnswer {
    Address(Ipv4Addr),
    NoSuchName,
}

/// A well-formed query.
pub(super) struct DnsQuery {
    name: String,
    /// The header and the first question, with which the response starts too.
    message: Vec<u8>,
}

impl DnsQuery {
    pub fn parse(mut message: Vec<u8>) -> Option<Self> {
        let (name, question_end) = parse_dns_question(&message)?;
        message.truncate(question_end);
        Some(Self { name, message })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Builds the response. If the name exists but the query is not for its IPv4 address, the
    /// response is a success with no records.
    pub fn into_response(self, answer: DnsAnswer) -> Vec<u8> {
        let mut message = self.message;
        let mut flags = RESPONSE_FLAGS;
        let mut answer_count: u16 = 0;
        match answer {
            DnsAnswer::Address(address) if message.ends_with(&TYPE_A_CLASS_IN) => {
                append_address_record(&mut message, address);
                answer_count = 1;
            }
            DnsAnswer::Address(_) => {}
            DnsAnswer::NoSuchName => flags |= NO_SUCH_NAME,
        }

        // The flags are followed by the numbers of questions, answers, authority records and
        // additional records.
        let header = [flags, 1, answer_count, 0, 0].map(u16::to_be_bytes);
        message[ID_BYTES..HEADER_BYTES].copy_from_slice(header.as_flattened());
        message
    }
}

fn append_address_record(message: &mut Vec<u8>, address: Ipv4Addr) {
    let octets = address.octets();
    message.extend(POINTER_TO_QUESTION);
    message.extend(TYPE_A_CLASS_IN);
    message.extend(TIME_TO_LIVE_SECS.to_be_bytes());
    message.extend((octets.len() as u16).to_be_bytes());
    message.extend(octets);
}

/// Returns the name that a DNS query asks about, and the offset at which that question ends.
pub fn parse_dns_question(query: &[u8]) -> Option<(String, usize)> {
    let mut labels = Vec::new();
    let mut offset = HEADER_BYTES;
    loop {
        let length = usize::from(*query.get(offset)?);
        if length == 0 {
            break;
        }
        if length > MAX_LABEL_BYTES || offset > MAX_LABEL_OFFSET {
            return None;
        }

        let start = offset + 1;
        let label = query.get(start..start + length)?;
        labels.push(str::from_utf8(label).ok()?);
        offset = start + length;
    }

    // The zero that ends the name is followed by a type and a class.
    let end = offset + 1 + TYPE_A_CLASS_IN.len();
    if end > query.len() {
        return None;
    }
    Some((labels.join("."), end))
}
