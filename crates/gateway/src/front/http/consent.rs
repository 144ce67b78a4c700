//! The page on which the owner gives an app access. It has no script, and all that the app says is text.

use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY};
use hyper::{Response, StatusCode};
use ravenclaws_net::site::response;
use ravenclaws_protocol::text::{printable, truncate};
use url::Url;

pub(super) struct Asking {
    /// The app's own claim.
    pub name: String,
    pub redirect: Url,
    pub resource: String,
}

fn escaped(text: &str) -> String {
    printable(truncate(text, 300))
        .chars()
        .map(|c| {
            if "&<>\"'{".contains(c) {
                format!("&#{};", c as u32)
            } else {
                c.into()
            }
        })
        .collect()
}

pub(super) fn page(
    Asking {
        name,
        redirect,
        resource,
    }: &Asking,
    complaint: &str,
) -> Response<String> {
    let place = if redirect.origin().is_tuple() {
        redirect.origin().ascii_serialization()
    } else {
        format!("{}:", redirect.scheme())
    };
    let filled = [
        ("{name}", &**name),
        ("{place}", &place),
        ("{resource}", resource),
        ("{complaint}", complaint),
    ];
    let html = filled.iter().fold(
        include_str!("consent.html").to_owned(),
        |html, (key, text)| html.replace(key, &escaped(text)),
    );
    let mut page = response(
        if complaint.is_empty() {
            StatusCode::OK
        } else {
            StatusCode::FORBIDDEN
        },
        "text/html; charset=utf-8",
        html,
    );
    let policy =
        "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";
    page.headers_mut().extend(
        [
            (CONTENT_SECURITY_POLICY, policy),
            (REFERRER_POLICY, "same-origin"),
        ]
        .map(|(name, text)| (name, HeaderValue::from_static(text))),
    );
    page
}
