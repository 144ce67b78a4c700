//! The page on which the owner gives an app access. It has no script and cannot be framed, and
//! whatever the app says of itself is shown as text.

use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY};
use hyper::{Response, StatusCode};
use ravenclaws_net::site;
use ravenclaws_protocol::text::{printable, truncate};
use url::Url;

const TEMPLATE: &str = include_str!("consent.html");
const SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";
const MAX_VALUE_BYTES: usize = 300;
/// HTML's special characters, and `{`, so that a value cannot hold a placeholder of the template.
const ESCAPED_CHARACTERS: &str = "&<>\"'{";

/// What the owner is asked to approve.
pub(super) struct ConsentPage<'a> {
    /// The app's own claim, which nothing has verified.
    pub app_name: &'a str,
    pub redirect_url: &'a Url,
    pub resource: &'a str,
}

impl ConsentPage<'_> {
    pub fn show(&self) -> Response<String> {
        self.render(StatusCode::OK, "")
    }

    /// Shows the page again, after a form without a valid code.
    pub fn show_wrong_code(&self) -> Response<String> {
        let error = "That code is wrong, was used, or has expired.";
        self.render(StatusCode::FORBIDDEN, error)
    }

    fn render(&self, status: StatusCode, error: &str) -> Response<String> {
        let html = TEMPLATE
            .replace("{name}", &escape(self.app_name))
            .replace("{place}", &escape(&self.destination()))
            .replace("{resource}", &escape(self.resource))
            .replace("{complaint}", &escape(error));

        let mut response = site::response(status, "text/html; charset=utf-8", html);
        let headers = response.headers_mut();
        let security_policy = HeaderValue::from_static(SECURITY_POLICY);
        headers.insert(CONTENT_SECURITY_POLICY, security_policy);
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
        response
    }

    /// Who will get the code: an origin, or the scheme of a native app.
    fn destination(&self) -> String {
        let origin = self.redirect_url.origin();
        if origin.is_tuple() {
            origin.ascii_serialization()
        } else {
            format!("{}:", self.redirect_url.scheme())
        }
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(truncate(text, MAX_VALUE_BYTES)).chars() {
        if ESCAPED_CHARACTERS.contains(character) {
            escaped += &format!("&#{};", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
