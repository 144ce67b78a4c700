//! The messages that we originate towards a server, built from the types of the `rmcp` crate.
//!
//! Those types drop unknown members and round long numbers. So a member that a client or a server
//! wrote never passes through them, and is added as raw bytes instead.

use ravenclaws_protocol::compat::server::session_capabilities;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{self, Object, ObjectWriter};
use ravenclaws_protocol::{ListKind, LogLevel, Raw};
use rmcp::model::{
    CancelledNotificationMethod, CancelledNotificationParam, ClientCapabilities, ConstString,
    DiscoverRequestMethod, DiscoverRequestParams, ElicitationCapability, FormElicitationCapability,
    InitializeResultMethod, InitializedNotificationMethod, JsonObject, PaginatedRequestParams,
    PingRequestMethod, RequestId, RootsCapabilities, RootsListChangedNotificationMethod,
    SamplingCapability, SetLevelRequestMethod, SubscriptionFilter,
    SubscriptionsListenRequestMethod, SubscriptionsListenRequestParams, UrlElicitationCapability,
};
use serde::Serialize;
use serde_json::json;

use super::{ClientOffer, UpstreamRequest};

pub(super) const INITIALIZE: &str = InitializeResultMethod::VALUE;
pub(super) const DISCOVER: &str = DiscoverRequestMethod::VALUE;
pub(super) const PING: &str = PingRequestMethod::VALUE;
pub(super) const CANCELLED: &str = CancelledNotificationMethod::VALUE;

const NO_PARAMS: &str = "{}";

/// A notification that is ready to be sent.
pub(super) struct OutgoingNotification {
    pub method: &'static str,
    /// A JSON object.
    params: String,
}

impl OutgoingNotification {
    /// The pieces that together spell the frame.
    pub fn parts(&self) -> [&str; 5] {
        wire::notification(self.method, &self.params)
    }
}

/// Serialises `value` as an object to which raw members can be added.
fn to_object(value: &impl Serialize) -> ObjectWriter {
    let raw = Raw::from(json!(value));
    Object::or_empty(Some(&raw)).without(&[])
}

/// The capabilities of a client that can answer every kind of question.
pub(super) fn all_client_capabilities() -> Object {
    let mut sampling = SamplingCapability::default();
    sampling.tools = Some(JsonObject::new());
    let elicitation = ElicitationCapability::new()
        .with_form(FormElicitationCapability::new())
        .with_url(UrlElicitationCapability::new());

    let mut capabilities = ClientCapabilities::default();
    capabilities.roots = Some(RootsCapabilities::default());
    capabilities.sampling = Some(sampling);
    capabilities.elicitation = Some(elicitation);
    to_object(&capabilities).into()
}

/// The `roots` capability that we declare in a session.
pub(super) fn roots_capability() -> RootsCapabilities {
    let mut roots = RootsCapabilities::default();
    roots.list_changed = Some(true);
    roots
}

/// The client's capabilities and identity keep their bytes, so `rmcp`'s parameters do not fit here.
pub(super) fn initialize(
    offer: &ClientOffer,
    roots: Option<RootsCapabilities>,
) -> UpstreamRequest<'static> {
    let roots = roots.map(|roots| to_object(&roots).finish());
    let capabilities = session_capabilities(&offer.capabilities, roots.as_deref());
    let params = ObjectWriter::new()
        .with("protocolVersion", &quoted(offer.version))
        .with("capabilities", &capabilities)
        .with("clientInfo", offer.identity.as_str());
    UpstreamRequest::new(INITIALIZE, params)
}

pub(super) fn initialized() -> OutgoingNotification {
    OutgoingNotification {
        method: InitializedNotificationMethod::VALUE,
        params: NO_PARAMS.into(),
    }
}

pub(super) fn discover() -> UpstreamRequest<'static> {
    UpstreamRequest::new(DISCOVER, to_object(&DiscoverRequestParams {}))
}

/// The pieces of a `ping` whose reply is not read. No other request has the id 0.
pub(super) fn ping() -> [&'static str; 7] {
    wire::request("0", PING, NO_PARAMS)
}

/// Asks for one page of a list. `cursor` is the JSON that the server gave with the page before.
pub(super) fn list_page(list: ListKind, cursor: Option<&str>) -> UpstreamRequest<'static> {
    let params = to_object(&PaginatedRequestParams::default()).with_optional("cursor", cursor);
    UpstreamRequest::new(list.method(), params)
}

pub(super) fn listen(filter: SubscriptionFilter) -> UpstreamRequest<'static> {
    let params = SubscriptionsListenRequestParams::new(filter);
    UpstreamRequest::new(SubscriptionsListenRequestMethod::VALUE, to_object(&params))
}

#[expect(
    deprecated,
    reason = "servers that have sessions still take a log level"
)]
pub(super) fn set_level(level: LogLevel) -> UpstreamRequest<'static> {
    use rmcp::model::{LoggingLevel, SetLevelRequestParams};

    let level = match level {
        LogLevel::Debug => LoggingLevel::Debug,
        LogLevel::Info => LoggingLevel::Info,
        LogLevel::Notice => LoggingLevel::Notice,
        LogLevel::Warning => LoggingLevel::Warning,
        LogLevel::Error => LoggingLevel::Error,
        LogLevel::Critical => LoggingLevel::Critical,
        LogLevel::Alert => LoggingLevel::Alert,
        LogLevel::Emergency => LoggingLevel::Emergency,
    };
    let params = SetLevelRequestParams::new(level);
    UpstreamRequest::new(SetLevelRequestMethod::VALUE, to_object(&params))
}

/// Cancels our request `id`. `reason` is the JSON that the client gave as its reason.
pub(super) fn cancelled(id: u64, reason: Option<&str>) -> OutgoingNotification {
    // Ids count up from one, so they never reach the sign bit.
    let params = CancelledNotificationParam::new(Some(RequestId::Number(id as i64)), None);
    OutgoingNotification {
        method: CANCELLED,
        params: to_object(&params).with_optional("reason", reason).finish(),
    }
}

pub(super) fn roots_changed() -> OutgoingNotification {
    OutgoingNotification {
        method: RootsListChangedNotificationMethod::VALUE,
        params: NO_PARAMS.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_have_only_the_members_that_we_set() {
        let of_resource = SubscriptionFilter::builder().resource_subscription("a:b");
        let cases = [
            (discover(), "server/discover", "{}"),
            (list_page(ListKind::Tools, None), "tools/list", "{}"),
            (
                list_page(ListKind::Tools, Some("1.50")),
                "tools/list",
                r#"{"cursor":1.50}"#,
            ),
            (
                set_level(LogLevel::Warning),
                "logging/setLevel",
                r#"{"level":"warning"}"#,
            ),
            (
                listen(of_resource.build()),
                "subscriptions/listen",
                r#"{"notifications":{"resourceSubscriptions":["a:b"]}}"#,
            ),
        ];
        for (request, method, params) in cases {
            assert_eq!(request.method, method);
            assert_eq!(request.params.finish(), params);
        }
    }

    #[test]
    fn a_cancellation_keeps_the_bytes_of_its_reason() {
        let params = cancelled(7, Some(r#""\u0041""#)).params;
        assert_eq!(params, r#"{"requestId":7,"reason":"\u0041"}"#);
    }

    #[test]
    fn an_unknown_client_is_offered_as_able_to_answer_anything() {
        assert_eq!(
            all_client_capabilities().raw().as_str(),
            r#"{"roots":{},"sampling":{"tools":{}},"elicitation":{"form":{},"url":{}}}"#
        );
    }
}
