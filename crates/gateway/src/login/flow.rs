//! The first half of a login: discovery, and the address that the user must visit.
//!
//! A login starts only if the server's metadata is for the server's own URL, and its authorization
//! server offers PKCE and has secure endpoints.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ravenclaws_audit::Ticket;
use ravenclaws_config::http::parse_secure_url;
use ravenclaws_config::{OAuth, RemoteEndpoint};
use ravenclaws_net::listen_protected;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{pkce_challenge, random};
use url::Url;

use super::LoginAccount;
use super::callback::{AuthorizationAttempt, PendingLogin};
use super::challenge::{StoredChallenge, join_scopes};
use super::documents::{self, AuthorizationServerMetadata, ResourceMetadata};
use super::error::LoginError;
use super::registration::choose_client;
use super::stored::{FORMAT, StoredLogin};
use crate::egress::HttpClient;

const PKCE_METHOD: &str = "S256";
/// The scope that asks for a refresh token.
const OFFLINE_ACCESS: &str = "offline_access";
const STATE_BYTES: usize = 16;
const VERIFIER_BYTES: usize = 32;
const MAX_SHOWN_RESOURCE_LENGTH: usize = 200;

impl LoginAccount {
    /// Starts a login to the ticket's account.
    pub async fn begin(ticket: Ticket<Arc<Self>>) -> Result<PendingLogin, String> {
        start_login(ticket).await.map_err(|error| error.to_string())
    }
}

async fn start_login(ticket: Ticket<Arc<LoginAccount>>) -> Result<PendingLogin, LoginError> {
    let account = ticket.action();
    let settings = &account.remote.oauth;
    let http = account.http_client(&ticket);
    parse_secure_url(account.remote.url.as_str()).map_err(LoginError::InsecureServer)?;

    let challenge = account.load_challenge().await?.unwrap_or_default();
    let resource = discover_resource(&http, &account.remote, &challenge).await?;
    // An earlier login that cannot be read is simply replaced.
    let earlier = account.load().await.unwrap_or_default();

    let metadata = discover_authorization_server(&http, settings, &resource).await?;
    let mut url = secure_endpoint("authorization_endpoint", &metadata.authorization_endpoint)?;
    let token_endpoint = secure_endpoint("token_endpoint", &metadata.token_endpoint)?;

    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, settings.callback_port.unwrap_or(0)));
    let (listener, port_marker) = listen_protected(address)
        .await
        .map_err(|error| LoginError::Listen { address, error })?;
    let redirect_uri = format!("http://{}/callback", listener.local_addr()?);

    let client = choose_client(&http, settings, &metadata, &redirect_uri, earlier.as_ref()).await?;
    let scopes = choose_scopes(settings, challenge, earlier, &resource, &metadata);

    let request = AuthorizationAttempt {
        login: StoredLogin {
            format: FORMAT,
            issuer: metadata.issuer,
            token_endpoint: token_endpoint.into(),
            revocation_endpoint: metadata.revocation_endpoint,
            resource: resource.resource.as_str().unwrap_or_default().to_owned(),
            client,
            scopes,
            access_token: String::new(),
            refresh_token: None,
            stale_at: None,
        },
        redirect_uri,
        state: random_hex::<STATE_BYTES>()?,
        verifier: random_hex::<VERIFIER_BYTES>()?,
        requires_issuer: metadata.authorization_response_iss_parameter_supported,
    };
    append_request(&mut url, &request);

    Ok(PendingLogin {
        url,
        ticket,
        listener,
        port_marker,
        request,
    })
}

/// Fetches the server's protected resource metadata, and checks that it is for that server.
async fn discover_resource(
    http: &HttpClient,
    remote: &RemoteEndpoint,
    challenge: &StoredChallenge,
) -> Result<ResourceMetadata, LoginError> {
    let urls = match &challenge.resource_metadata {
        Some(url) => vec![url.clone()],
        None => well_known_resource_urls(remote),
    };
    let metadata = match http.first_document(&urls).await? {
        Some(document) => documents::read(&document),
        // An older server has no such metadata, and is its own authorization server.
        None => ResourceMetadata {
            resource: format!("{}{}", remote.origin(), remote.url.path()).into(),
            authorization_servers: vec![remote.origin()],
            scopes_supported: BTreeSet::new(),
        },
    };

    let resource = metadata.resource.as_str();
    if !resource.is_some_and(|resource| covers(resource, &remote.url)) {
        let json = metadata.resource.to_string();
        let shown = truncate(&json, MAX_SHOWN_RESOURCE_LENGTH);
        return Err(LoginError::WrongResource(shown.to_owned()));
    }
    Ok(metadata)
}

/// The usual places of a server's metadata: the one for its path, and then the one for its origin.
fn well_known_resource_urls(remote: &RemoteEndpoint) -> Vec<String> {
    let for_origin = format!("{}/.well-known/oauth-protected-resource", remote.origin());
    let path = remote.url.path().trim_end_matches('/');
    if path.is_empty() {
        return vec![for_origin];
    }
    vec![format!("{for_origin}{path}"), for_origin]
}

/// Whether a token for `resource` may go to `server`, which must be at or below that URL.
fn covers(resource: &str, server: &Url) -> bool {
    let Ok(resource) = Url::parse(resource) else {
        return false;
    };
    resource.origin() == server.origin()
        && path_with_slash(server).starts_with(&path_with_slash(&resource))
}

fn path_with_slash(url: &Url) -> String {
    format!("{}/", url.path().trim_end_matches('/'))
}

/// Fetches the metadata of the resource's authorization server, and checks that it offers PKCE.
async fn discover_authorization_server(
    http: &HttpClient,
    settings: &OAuth,
    resource: &ResourceMetadata,
) -> Result<AuthorizationServerMetadata, LoginError> {
    let named = &resource.authorization_servers;
    let issuer = match &settings.issuer {
        Some(configured) => named
            .iter()
            .find(|issuer| issuer.trim_end_matches('/') == configured.trim_end_matches('/')),
        None => named.first(),
    };
    let issuer = issuer.ok_or(LoginError::NoAuthorizationServer)?;

    let document = http.issuer_metadata(issuer).await?;
    let metadata: AuthorizationServerMetadata = documents::read(&document);
    let pkce_methods = &metadata.code_challenge_methods_supported;
    if !pkce_methods.contains(PKCE_METHOD) {
        return Err(LoginError::NoPkce);
    }
    Ok(metadata)
}

fn secure_endpoint(name: &'static str, url: &str) -> Result<Url, LoginError> {
    parse_secure_url(url).map_err(|reason| LoginError::InsecureEndpoint { name, reason })
}

/// The scopes to ask for: those of the challenge, of the settings, and of an earlier login at the
/// same issuer. If that makes none, they are all that the resource supports.
fn choose_scopes(
    settings: &OAuth,
    challenge: StoredChallenge,
    earlier: Option<StoredLogin>,
    resource: &ResourceMetadata,
    metadata: &AuthorizationServerMetadata,
) -> BTreeSet<String> {
    let mut scopes = challenge.scopes;
    scopes.extend(settings.scopes.iter().cloned());
    if let Some(earlier) = earlier
        && earlier.issuer == metadata.issuer
    {
        scopes.extend(earlier.scopes);
    }

    if scopes.is_empty() {
        scopes.clone_from(&resource.scopes_supported);
    }
    if !scopes.is_empty() && metadata.scopes_supported.contains(OFFLINE_ACCESS) {
        scopes.insert(OFFLINE_ACCESS.to_owned());
    }
    scopes
}

/// Adds the request's parameters to the authorization endpoint's URL. Empty ones are left out.
fn append_request(url: &mut Url, request: &AuthorizationAttempt) {
    let login = &request.login;
    let code_challenge = pkce_challenge(&request.verifier);
    let scope = join_scopes(&login.scopes);
    let parameters = [
        ("response_type", "code"),
        ("client_id", &login.client.id),
        ("redirect_uri", &request.redirect_uri),
        ("state", &request.state),
        ("code_challenge", &code_challenge),
        ("code_challenge_method", PKCE_METHOD),
        ("resource", &login.resource),
        ("scope", &scope),
    ];

    let mut query = url.query_pairs_mut();
    for (name, value) in parameters {
        if !value.is_empty() {
            query.append_pair(name, value);
        }
    }
}

fn random_hex<const BYTES: usize>() -> io::Result<String> {
    Ok(hex::encode(random::<BYTES>()?))
}
