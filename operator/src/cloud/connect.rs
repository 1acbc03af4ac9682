//! The way to AWS. The SDK finds endpoints and credentials as the AWS CLI does, but reads no CA
//! bundle and has other rules for proxies, so every call goes through an HTTP client of ours.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{ConfigLoader, Region, SdkConfig, imds};
use aws_sdk_ec2::config::{RuntimeComponents, SharedAsyncSleep, SharedCredentialsProvider};
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::service_config::{LoadServiceConfig, ServiceConfigKey};
use http_body_util::Limited;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::OnceCell;

use super::CloudSettings;
use super::proxy::Proxies;

/// For credentials and instance metadata, whose answers have a few KiB.
const MAX_SMALL_ANSWER: usize = 1 << 20;

/// Makes no call.
pub async fn sdk_config(settings: &CloudSettings) -> SdkConfig {
    let routes = Routes::get().await;
    let region = Region::new(settings.region.clone());
    let config = loader().await.region(region).load().await;
    let mut builder = config
        .to_builder()
        .service_config(CliSpelling(config.clone()));
    if let Some(role_arn) = &settings.role_arn {
        let role = AssumeRoleProvider::builder(role_arn)
            .session_name("muster-operator")
            .configure(&config);
        builder = builder.credentials_provider(SharedCredentialsProvider::new(role.build().await));
    }
    // The providers keep the client that they have. EC2 and Auto Scaling have a limit of their own.
    builder.http_client(routes.client(usize::MAX)).build()
}

/// In a profile's `services`, the CLI has `auto_scaling` where the SDK looks for `auto-scaling`.
#[derive(Debug)]
struct CliSpelling(SdkConfig);

impl LoadServiceConfig for CliSpelling {
    fn load_config(&self, key: ServiceConfigKey<'_>) -> Option<String> {
        let (settings, id) = (self.0.service_config()?, key.service_id().replace(' ', "_"));
        let respelt = ServiceConfigKey::builder().service_id(&id);
        let respelt = respelt.env(key.env()).profile(key.profile()).build().ok()?;
        let is_general = |value: &String| self.0.endpoint_url() == Some(value);
        let own = settings
            .load_config(respelt)
            .filter(|value| !is_general(value));
        own.or_else(|| settings.load_config(key))
    }
}

/// From the environment, the profile or instance metadata.
pub async fn region() -> Option<String> {
    let config = loader().await.no_credentials().load().await;
    config.region().map(Region::to_string)
}

pub async fn metadata_client() -> imds::Client {
    let client = Routes::get().await.client(MAX_SMALL_ANSWER);
    let config = ProviderConfig::without_region().with_http_client(client);
    imds::Client::builder().configure(&config).build()
}

async fn loader() -> ConfigLoader {
    let loader = aws_config::from_env().http_client(Routes::get().await.client(MAX_SMALL_ANSWER));
    match profile_name() {
        Some(name) => loader.profile_name(name),
        None => loader,
    }
}

/// The SDK knows only the first of these.
fn profile_name() -> Option<String> {
    let mut names = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"].into_iter();
    names.find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// The system's roots and the bundle's. A bad bundle is no reason to stop: taints are lifted
/// without AWS.
async fn trust_store() -> TrustStore {
    let mut trust = TrustStore::default();
    if let Some((setting, path)) = ca_bundle().await {
        match read_certificates(&path) {
            Ok(certificates) => trust = trust.with_pem_certificate(certificates),
            Err(error) => tracing::error!(
                "{setting}={path:?}: {error:#}; trusting only the system's roots until it \
                 names a PEM file and the operator restarts"
            ),
        }
    }
    trust
}

async fn ca_bundle() -> Option<(&'static str, String)> {
    let variable = |name| Some((name, std::env::var(name).ok()?));
    let profiles = aws_config::profile::load(
        &Fs::real(),
        &Env::real(),
        &Default::default(),
        profile_name().map(Into::into),
    )
    .await;
    let profiles = profiles.ok();
    let in_profile = profiles.as_ref().and_then(|all| all.get("ca_bundle"));
    let settings = [
        variable("AWS_CA_BUNDLE"),
        in_profile.map(|path| ("ca_bundle", path.to_owned())),
        variable("REQUESTS_CA_BUNDLE"),
    ];
    settings
        .into_iter()
        .flatten()
        .find(|(_, path)| !path.is_empty())
}

/// Only those that parse, since the SDK panics at any other.
fn read_certificates(path: &str) -> Result<String> {
    let bytes = std::fs::read(path).context("cannot read it")?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let blocks = text.split_inclusive("-----END CERTIFICATE-----");
    let blocks =
        blocks.filter_map(|block| block.get(block.rfind("-----BEGIN CERTIFICATE-----")?..));
    let usable = blocks.filter(|block| {
        CertificateDer::from_pem_slice(block.as_bytes())
            .is_ok_and(|certificate| rustls::RootCertStore::empty().add(certificate).is_ok())
    });
    let usable: Vec<&str> = usable.collect();
    ensure!(!usable.is_empty(), "it holds no certificate");
    Ok(usable.join("\n"))
}

/// A proxy, and the connect and read timeouts.
type Route = (Option<String>, [Option<Duration>; 2]);

struct Routes {
    proxies: Proxies,
    trust: TrustStore,
    /// Each has a pool of connections.
    connectors: Mutex<HashMap<Route, SharedHttpConnector>>,
}

impl Routes {
    async fn get() -> &'static Self {
        static ROUTES: OnceCell<Routes> = OnceCell::const_new();
        let routes = ROUTES.get_or_init(async || {
            let trust = trust_store().await;
            let variables = std::env::vars_os().filter_map(|(name, value)| {
                Some((name.into_string().ok()?, value.into_string().ok()?))
            });
            Self {
                proxies: Proxies::new(&variables.collect()),
                trust,
                connectors: Mutex::default(),
            }
        });
        routes.await
    }

    fn client(&'static self, max_answer: usize) -> SharedHttpClient {
        http_client_fn(move |settings, components: &RuntimeComponents| {
            SharedHttpConnector::new(Router {
                routes: self,
                max_answer,
                settings: settings.clone(),
                sleep: components.sleep_impl(),
            })
        })
    }
}

struct Router {
    routes: &'static Routes,
    max_answer: usize,
    settings: HttpConnectorSettings,
    sleep: Option<SharedAsyncSleep>,
}

impl Router {
    fn connector(&self, url: &str) -> Result<SharedHttpConnector> {
        let proxy = self.routes.proxies.to(&url.parse()?);
        let timeouts = [
            self.settings.connect_timeout(),
            self.settings.read_timeout(),
        ];
        let route = (proxy.map(String::from), timeouts);
        let mut connectors = self.routes.connectors.lock();
        if let Some(connector) = connectors.get(&route) {
            return Ok(connector.clone());
        }
        let proxy = proxy.map_or(Ok(ProxyConfig::disabled()), ProxyConfig::all);
        let proxy = proxy.ok().context(
            "https_proxy or http_proxy is no HTTP proxy's URL; write it as http://HOST:PORT",
        )?;
        let tls = TlsContext::builder().with_trust_store(self.routes.trust.clone());
        let mut builder = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(tls.build()?)
            .connector_settings(self.settings.clone())
            .proxy_config(proxy);
        builder.set_sleep_impl(self.sleep.clone());
        let connector = SharedHttpConnector::new(builder.build());
        Ok(connectors.entry(route).or_insert(connector).clone())
    }
}

impl HttpConnector for Router {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (connector, limit) = (self.connector(request.uri()), self.max_answer);
        HttpConnectorFuture::new(async move {
            let connector = connector.map_err(|error| ConnectorError::user(error.into()))?;
            let response = connector.call(request).await?;
            Ok(response.map(|body| SdkBody::from_body_1_x(Limited::new(body, limit))))
        })
    }
}

/// A proxy's URL may hold a password.
impl std::fmt::Debug for Router {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Router")
    }
}
