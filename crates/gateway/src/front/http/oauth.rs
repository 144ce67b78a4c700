//! Our own authorization server, for apps. Nothing is stored or fetched for a stranger: a `client_id` holds its own
//! registration, and a client's metadata document is read only after the owner has shown who they are.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use hyper::header::{HeaderValue, LOCATION};
use hyper::{Method, Request, Response, StatusCode};
use ravenclaws_config::http::parse_secure_url;
use ravenclaws_net::site::response;
use ravenclaws_protocol::Principal;
use ravenclaws_protocol::text::truncate;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::consent::{self, Asking};
use super::entrance::{self, Entrance, RESOURCE_METADATA};
use crate::access::{APP, Grant, Grants, Kind, Promise, Refused};
use crate::instance::Instance;

const ACCESS_LIFE: Duration = Duration::from_secs(3600);
const REFRESH_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const CLIENT_ID_BYTES: usize = 2048;
const REGISTERED: &str = "app.";
/// Schemes that do something in the browser itself.
const REFUSED_SCHEMES: [&str; 8] = [
    "http",
    "https",
    "javascript",
    "data",
    "vbscript",
    "file",
    "blob",
    "about",
];

type Fields = HashMap<String, String>;
/// An OAuth error's code, and its description.
type Wrong = (&'static str, String);

#[derive(Serialize, Deserialize)]
struct App {
    #[serde(default)]
    client_name: String,
    redirect_uris: Vec<String>,
}

fn reply(status: StatusCode, body: &Value) -> Response<String> {
    response(status, "application/json", body.to_string())
}

fn trouble(_: impl std::fmt::Display) -> Wrong {
    (
        "temporarily_unavailable",
        "the state or the log cannot be used now".into(),
    )
}

/// RFC 6749 has a parameter with no value count as absent.
fn fields(bytes: &[u8]) -> Result<Fields, Wrong> {
    let given = || {
        form_urlencoded::parse(bytes)
            .into_owned()
            .filter(|(_, value)| !value.is_empty())
    };
    let all: Fields = given().collect();
    (all.len() == given().count())
        .then_some(all)
        .ok_or(("invalid_request", "a parameter is repeated".into()))
}

/// HTTPS, this machine, or a native app's own scheme.
fn redirect_url(text: &str) -> Option<Url> {
    let native = || {
        Url::parse(text)
            .ok()
            .filter(|url| !REFUSED_SCHEMES.contains(&url.scheme()))
    };
    parse_secure_url(text)
        .ok()
        .or_else(native)
        .filter(|url| url.fragment().is_none())
}

impl App {
    fn registered(client_id: &str) -> Option<Self> {
        serde_json::from_slice(
            &BASE64_URL_SAFE_NO_PAD
                .decode(client_id.strip_prefix(REGISTERED)?)
                .ok()?,
        )
        .ok()
    }

    /// A native app listens on whichever port is free.
    fn check(&self, redirect_uri: &str) -> Result<(), Wrong> {
        let portless = |text: &str| {
            Url::parse(text)
                .ok()
                .filter(|it| it.scheme() == "http")
                .and_then(|mut it| it.set_port(None).ok().map(|()| it))
        };
        let is_it = |own: &String| {
            own == redirect_uri
                || portless(own).is_some_and(|own| Some(own) == portless(redirect_uri))
        };
        self.redirect_uris.iter().any(is_it).then_some(()).ok_or((
            "invalid_request",
            "the app has not registered that redirect_uri".into(),
        ))
    }
}

fn register(body: &[u8]) -> Result<Response<String>, Wrong> {
    let mut app: App = serde_json::from_slice(body)
        .map_err(|error| ("invalid_client_metadata", error.to_string()))?;
    app.client_name = truncate(&app.client_name, 100).into();
    let client_id = format!(
        "{REGISTERED}{}",
        BASE64_URL_SAFE_NO_PAD.encode(json!(app).to_string())
    );
    if app.redirect_uris.is_empty()
        || app
            .redirect_uris
            .iter()
            .any(|it| redirect_url(it).is_none())
        || client_id.len() > CLIENT_ID_BYTES
    {
        return Err((
            "invalid_redirect_uri",
            "give a few short redirect_uris: https, loopback or an app's own scheme".into(),
        ));
    }
    let client = json!({
        "client_id": client_id, "client_name": app.client_name, "redirect_uris": app.redirect_uris, "response_types": ["code"],
        "grant_types": ["authorization_code", "refresh_token"], "token_endpoint_auth_method": "none",
    });
    Ok(reply(StatusCode::CREATED, &client))
}

impl Entrance {
    fn resource_metadata(&self) -> Value {
        let ours = self.settings.has_approval_page().then_some(&self.origin);
        let servers: Vec<_> = self
            .settings
            .jwt
            .iter()
            .map(|jwt| &jwt.issuer)
            .chain(ours)
            .collect();
        let mut metadata = json!({"resource": self.resource, "authorization_servers": servers, "bearer_methods_supported": ["header"]});
        self.settings
            .jwt
            .iter()
            .filter(|jwt| !jwt.scopes.is_empty())
            .for_each(|jwt| metadata["scopes_supported"] = json!(jwt.scopes));
        metadata
    }

    fn server_metadata(&self) -> Value {
        let at = |path: &str| format!("{}/oauth/{path}", self.origin);
        json!({
            "issuer": self.origin, "authorization_endpoint": at("authorize"), "token_endpoint": at("token"),
            "registration_endpoint": at("register"), "revocation_endpoint": at("revoke"), "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"], "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"], "client_id_metadata_document_supported": true,
            "revocation_endpoint_auth_methods_supported": ["none"], "authorization_response_iss_parameter_supported": true,
        })
    }

    fn check_resource(&self, given: &Fields) -> Result<(), Wrong> {
        let is_ours = given.get("resource").is_none_or(|it| {
            [&self.resource, &self.origin]
                .iter()
                .any(|own| it.trim_end_matches('/').eq_ignore_ascii_case(own))
        });
        is_ours.then_some(()).ok_or_else(|| {
            (
                "invalid_target",
                format!("the only resource here is {}", self.resource),
            )
        })
    }

    /// A fault is shown on the page and never sent on, or a stranger could use us to redirect.
    fn asking(&self, query: &str) -> Result<(Asking, Fields), Wrong> {
        let (given, invalid) = (fields(query.as_bytes())?, |why: &str| {
            ("invalid_request", why.to_owned())
        });
        let get = |name: &str| given.get(name).map_or("", String::as_str);
        if get("response_type") != "code"
            || get("code_challenge_method") != "S256"
            || get("code_challenge").len() != 43
        {
            return Err(invalid(
                "the app must ask for a code, with an S256 code_challenge",
            ));
        }
        self.check_resource(&given)?;
        let redirect = redirect_url(get("redirect_uri"))
            .ok_or_else(|| invalid("the app's redirect_uri is missing, or is not safe"))?;
        let name = match (
            App::registered(get("client_id")),
            parse_secure_url(get("client_id")),
        ) {
            _ if get("client_id").len() > CLIENT_ID_BYTES => {
                return Err(invalid("the app's client_id is too long"));
            }
            (Some(app), _) => app.check(get("redirect_uri")).map(|()| app.client_name)?,
            (_, Ok(document)) if document.path() != "/" => {
                document.host_str().unwrap_or_default().into()
            }
            _ => return Err(invalid("the app is not registered")),
        };
        Ok((
            Asking {
                name,
                redirect,
                resource: self.resource.clone(),
            },
            given,
        ))
    }

    async fn authorize(
        &self,
        instance: &Instance,
        query: &str,
        form: Option<Fields>,
    ) -> Result<Response<String>, Wrong> {
        let (asking, given) = self.asking(query)?;
        let (Some(form), grants) = (form, Grants(&instance.shared.store)) else {
            return Ok(consent::page(&asking, ""));
        };
        let (client_id, redirect_uri, access) = (
            &given["client_id"],
            &given["redirect_uri"],
            form.get("access").map(String::as_str),
        );
        if !matches!(access, Some("all" | "read"))
            || !grants
                .take_owner_code(form.get("code").map_or("", String::as_str))
                .await
                .map_err(trouble)?
        {
            instance
                .shared
                .metrics
                .get()
                .iter()
                .for_each(|metrics| metrics.refused(401));
            return Ok(consent::page(
                &asking,
                "That code is wrong, was used, or has expired.",
            ));
        }
        if App::registered(client_id).is_none() {
            let fetch = async {
                entrance::errands(instance, &[])
                    .await?
                    .first(std::slice::from_ref(client_id))
                    .await
            };
            let document = fetch
                .await
                .map_err(|why| ("invalid_client", why))?
                .filter(|it| it["client_id"] == **client_id);
            let app = document.and_then(|it| serde_json::from_value::<App>(it).ok());
            app.ok_or((
                "invalid_client",
                "the app's client_id is not its metadata document".into(),
            ))?
            .check(redirect_uri)?;
        }
        let mut grant = Grant::new(Principal::new("", Vec::new()), Some(self.resource.clone()))
            .map_err(trouble)?;
        let label = crate::catalog::plain(truncate(&asking.name, 32)).to_lowercase();
        (grant.principal.name, grant.principal.is_read_only) = (
            format!("{APP}{label}-{}", &grant.id[..6]),
            access == Some("read"),
        );
        grant.client = Some((client_id.clone(), redirect_uri.clone()));
        let code = grants
            .promise(&Promise {
                grant,
                challenge: given["code_challenge"].clone(),
            })
            .await
            .map_err(trouble)?;
        let (mut target, mut answer) = (
            asking.redirect,
            response(StatusCode::SEE_OTHER, ravenclaws_net::site::PLAIN_TEXT, ""),
        );
        target
            .query_pairs_mut()
            .append_pair("code", &code)
            .append_pair("iss", &self.origin)
            .extend_pairs(given.get_key_value("state"));
        answer.headers_mut().extend(
            HeaderValue::try_from(target.as_str())
                .ok()
                .map(|value| (LOCATION, value)),
        );
        Ok(answer)
    }

    async fn token(&self, instance: &Instance, given: &Fields) -> Result<Response<String>, Wrong> {
        let (grants, gate, get) = (
            Grants(&instance.shared.store),
            instance.gate(),
            |name: &str| given.get(name).map_or("", String::as_str),
        );
        let is_for = |grant: &Grant| {
            let is_app = |(id, uri): &(String, String)| {
                id == get("client_id") && given.get("redirect_uri").is_none_or(|given| given == uri)
            };
            grant.client.as_ref().is_some_and(is_app)
                && grant.resource.as_ref() == Some(&self.resource)
        };
        self.check_resource(given)?;
        let outcome = match get("grant_type") {
            "authorization_code" => {
                grants
                    .redeem(get("code"), get("code_verifier"), is_for)
                    .await
            }
            "refresh_token" => {
                grants
                    .refresh(get("refresh_token"), &self.resource, is_for)
                    .await
            }
            _ => {
                return Err((
                    "unsupported_grant_type",
                    "use authorization_code or refresh_token".into(),
                ));
            }
        };
        let grant = outcome.map_err(trouble)?.map_err(|refused| match refused {
            Refused::Invalid(why) => ("invalid_grant", why.into()),
            Refused::Replayed(grant) => {
                gate.log.note(
                    "access",
                    &json!({"event": "revoked", "by": "replay", "grant": grant.described()}),
                );
                (
                    "invalid_grant",
                    "it was used already, so its access is revoked".into(),
                )
            }
        })?;
        if get("grant_type") == "authorization_code" {
            gate.log
                .record(
                    "access",
                    &json!({"event": "granted", "by": "page", "grant": grant.described()}),
                )
                .await
                .map_err(trouble)?;
            grants.add(&grant).await.map_err(trouble)?;
        }
        let (access, refresh) = (
            grant.token(Kind::Access, Some(ACCESS_LIFE)),
            grant.token(Kind::Refresh, Some(REFRESH_LIFE)),
        );
        let (access, refresh) = (access.map_err(trouble)?, refresh.map_err(trouble)?);
        Ok(reply(
            StatusCode::OK,
            &json!({"access_token": access, "token_type": "Bearer", "expires_in": ACCESS_LIFE.as_secs(), "refresh_token": refresh}),
        ))
    }

    /// An app gives its own access up.
    async fn give_up(&self, instance: &Instance, token: &str) -> Result<Response<String>, Wrong> {
        let grants = Grants(&instance.shared.store);
        for kind in [Kind::Access, Kind::Refresh] {
            let opened = grants
                .open(token, kind, &self.resource)
                .await
                .map_err(trouble)?;
            if let Some(grant) = opened
                .ok()
                .map(|token| token.grant)
                .filter(|grant| grant.client.is_some())
            {
                grants.revoke(&grant.id).await.map_err(trouble)?;
                instance.gate().log.note(
                    "access",
                    &json!({"event": "revoked", "by": "app", "grant": grant.described()}),
                );
            }
        }
        Ok(reply(StatusCode::OK, &json!({})))
    }

    /// For a path under `/.well-known/` or `/oauth/`.
    pub(super) async fn oauth(
        &self,
        instance: &Instance,
        request: Request<Bytes>,
    ) -> Response<String> {
        let (path, query, body) = (
            request.uri().path(),
            request.uri().query().unwrap_or_default(),
            request.body(),
        );
        let unknown = || ("not_found", "there is nothing here".to_owned());
        let outcome = async {
            match (request.method(), path.strip_suffix("/mcp").unwrap_or(path)) {
                (&Method::GET, RESOURCE_METADATA) => {
                    Ok(reply(StatusCode::OK, &self.resource_metadata()))
                }
                _ if !self.settings.has_approval_page() => Err(unknown()),
                (&Method::GET, "/.well-known/oauth-authorization-server") => {
                    Ok(reply(StatusCode::OK, &self.server_metadata()))
                }
                (&Method::POST, "/oauth/register") => register(body),
                (&Method::GET, "/oauth/authorize") => self.authorize(instance, query, None).await,
                (&Method::POST, "/oauth/authorize") => {
                    self.authorize(instance, query, Some(fields(body)?)).await
                }
                (&Method::POST, "/oauth/token") => self.token(instance, &fields(body)?).await,
                (&Method::POST, "/oauth/revoke") => {
                    self.give_up(
                        instance,
                        fields(body)?.get("token").map_or("", String::as_str),
                    )
                    .await
                }
                _ => Err(unknown()),
            }
        };
        outcome.await.unwrap_or_else(|(error, why)| {
            let status = match error {
                "not_found" => StatusCode::NOT_FOUND,
                "temporarily_unavailable" => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_REQUEST,
            };
            match path == "/oauth/authorize" {
                true => response(
                    status,
                    ravenclaws_net::site::PLAIN_TEXT,
                    format!("No access can be given: {why}.\n"),
                ),
                false => reply(status, &json!({"error": error, "error_description": why})),
            }
        })
    }
}
