//! Calls to hosts other than the API server, which the operator must have allowed.
//!
//! A call carries none of policyc's credentials and follows no redirect. Messages name the host and no
//! more of the URL, since the rest may hold data.

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::generate::{Call, ReadError};
use crate::glob;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 8 << 20;

/// Patterns of `HOST` or `HOST:PORT`.
#[derive(Clone, Debug, Default)]
pub struct AllowedHosts(Arc<[String]>);

impl AllowedHosts {
    pub fn new(patterns: &[String]) -> Self {
        Self(patterns.iter().map(|pattern| pattern.trim().to_ascii_lowercase()).collect())
    }

    /// Without a port, whether the host is allowed on any.
    pub fn allow(&self, host: &str, port: Option<u16>) -> bool {
        let host = host.to_ascii_lowercase();
        self.0.iter().any(|pattern| match pattern.rsplit_once(':') {
            Some((name, allowed)) if !pattern.ends_with(']') => {
                glob::matches(name, &host)
                    && port.is_none_or(|port| glob::matches(allowed, &port.to_string()))
            }
            _ => glob::matches(pattern, &host),
        })
    }

    /// The status, and the body if it is JSON.
    pub async fn call(&self, call: &Call) -> Result<(u16, Value), ReadError> {
        let malformed =
            || ReadError::Refused("a service's URL must be a valid http:// or https:// one".into());
        let uri: Uri = call.url.parse().map_err(|_| malformed())?;
        let (is_secure, default_port) = match uri.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            _ => return Err(malformed()),
        };
        let (host, port) = (uri.host().ok_or_else(malformed)?, uri.port_u16().unwrap_or(default_port));
        let place = format!("{host:.253}:{port}");
        if !self.allow(host, Some(port)) {
            return Err(ReadError::Refused(format!(
                "calling {place} needs --allow-host {place} on the server"
            )));
        }
        let connector = HttpsConnectorBuilder::new().with_tls_config(trust(&call.ca_bundle, is_secure)?);
        let client =
            Client::builder(TokioExecutor::new()).build(connector.https_or_http().enable_http1().build());
        let request = request(call, uri)?;
        let exchange = async {
            let (head, body) = client.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, tower::BoxError>((
                head.status.as_u16(),
                serde_json::from_slice(&body).unwrap_or_default(),
            ))
        };
        match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(ReadError::Refused(format!(
                "the answer of {place} passed the limit of {} MiB",
                MAX_ANSWER_BYTES >> 20
            ))),
            Ok(Err(error)) => {
                let cause = anyhow::Error::from_boxed(error).root_cause().to_string();
                Err(ReadError::Unavailable(format!("{place} cannot be reached: {cause}")))
            }
            Err(_) => {
                Err(ReadError::Unavailable(format!("{place} gave no answer in {} s", TIMEOUT.as_secs())))
            }
        }
    }
}

fn request(call: &Call, uri: Uri) -> Result<Request<String>, ReadError> {
    let mut request =
        Request::builder().uri(uri).method(if call.body.is_some() { Method::POST } else { Method::GET });
    for (name, value) in &call.headers {
        request = request.header(name, value);
    }
    if call.body.is_some() && request.headers_ref().is_some_and(|headers| !headers.contains_key(CONTENT_TYPE))
    {
        request = request.header(CONTENT_TYPE, "application/json");
    }
    let body = call.body.as_ref().map(Value::to_string).unwrap_or_default();
    request.body(body).map_err(|error| ReadError::Refused(format!("the call cannot be sent: {error}")))
}

#[expect(deprecated, reason = "kube brings ring; the alternative would be a second crypto library")]
fn trust(ca_bundle: &str, is_secure: bool) -> Result<ClientConfig, ReadError> {
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| ReadError::Refused(error.to_string()))?;
    if is_secure && ca_bundle.is_empty() {
        let builder = builder.with_native_roots();
        let builder =
            builder.map_err(|error| ReadError::Refused(format!("give the service's caBundle: {error}")))?;
        return Ok(builder.with_no_client_auth());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_bundle.as_bytes()).flatten());
    if is_secure && roots.is_empty() {
        return Err(ReadError::Refused("the service's caBundle holds no PEM certificate".into()));
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_its_host_on_its_port_or_on_all() {
        let hosts = AllowedHosts::new(&["*.Example.com".into(), "vault:8200".into(), "[::1]".into()]);
        assert!(hosts.allow("API.example.com", Some(1)) && !hosts.allow("example.com.test", Some(443)));
        assert!(
            hosts.allow("vault", Some(8200)) && hosts.allow("vault", None) && !hosts.allow("vault", Some(80))
        );
        assert!(hosts.allow("[::1]", Some(80)) && !AllowedHosts::default().allow("localhost", None));
    }
}
