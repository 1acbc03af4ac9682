//! Asking the API server one question, the way this node's kubelet would.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use muster_crds::node_config::{BootstrapToken, Method, TokenSource};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use crate::config::Config;
use crate::config::cluster::{self, Authority};
use crate::host::{Host, paths};
use crate::join::credentials::ClientCertificate;
use crate::join::{self, bootstrap};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: u64 = 16 * 1024;
/// Where kops, nodeadm and kubeadm put the kubelet's kubeconfig.
const KUBECONFIGS: [&str; 3] = [
    paths::KUBECONFIG,
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/bootstrap-kubelet.conf",
];

struct ApiServer {
    url: String,
    /// Without one we can only connect.
    authority: Option<Authority>,
    token: Option<String>,
}

pub struct ApiReply {
    url: String,
    status: Option<u16>,
    sent_token: bool,
    pub date: Option<String>,
}

impl ApiReply {
    pub fn verdict(&self) -> Result<String> {
        let url = &self.url;
        Ok(match self.status {
            None => format!("{url} takes connections"),
            Some(401) if self.sent_token => {
                bail!("{url} refuses the bootstrap token: it has expired, or was never created")
            }
            Some(status @ 500..) => bail!("{url} answers HTTP {status}: it is unhealthy"),
            Some(_) if self.sent_token => format!("{url} matches the CA and accepts the token"),
            Some(_) => format!("{url} answers and matches the CA"),
        })
    }
}

/// `None` if nothing on this node names an API server yet.
pub fn probe(config: Option<&Config>, host: &Host) -> Result<Option<ApiReply>> {
    let target = match config.map(Config::method) {
        Some(Method::BootstrapToken(join)) => Some(from_token_join(join, host)?),
        Some(Method::Command(join)) => from_kubeconfigs(host).or_else(|| from_words(&join.run.0)),
        _ => from_kubeconfigs(host),
    };
    target.map(ask).transpose()
}

fn from_token_join(join: &BootstrapToken, host: &Host) -> Result<ApiServer> {
    // A node that has its certificate no longer cares whether the token lives.
    let needs_token = !ClientCertificate::read(host).is_some_and(|found| found.is_current());
    let token = match join.token_source().filter(|_| needs_token) {
        Some(TokenSource::Literal(token)) => Some(token.to_owned()),
        Some(TokenSource::File(path)) => Some(join::read_token_file(path, host)?),
        // Running the command might mint a token, so try the one that it last gave.
        Some(TokenSource::Command(_)) => read_kubeconfig(paths::BOOTSTRAP_KUBECONFIG, host)
            .and_then(|found| Some(found["users"][0]["user"]["token"].as_str()?.to_owned())),
        None => None,
    };
    Ok(ApiServer {
        url: join.api_server.clone(),
        authority: Some(bootstrap::authority(join, host)?),
        token,
    })
}

fn read_kubeconfig(path: &str, host: &Host) -> Option<Value> {
    serde_saphyr::from_str(&host.read_text(path).ok()??).ok()
}

fn from_kubeconfigs(host: &Host) -> Option<ApiServer> {
    let kubeconfig = KUBECONFIGS.iter().find_map(|p| read_kubeconfig(p, host))?;
    let field = |name: &str| kubeconfig["clusters"][0]["cluster"][name].as_str();
    let authority = (field("certificate-authority-data").map(Authority::parse)).or_else(|| {
        Some(bootstrap::read_authority(
            field("certificate-authority")?,
            host,
        ))
    });
    Some(ApiServer {
        url: field("server")?.to_owned(),
        authority: authority.and_then(Result::ok),
        token: None,
    })
}

/// The `host:port` of a `kubeadm join`.
fn from_words(words: &[String]) -> Option<ApiServer> {
    let has_port = |word: &&String| {
        let port = word.rsplit_once(':').map(|(_, port)| port.parse::<u16>());
        !word.starts_with('-') && matches!(port, Some(Ok(_)))
    };
    let address = words.iter().find(has_port)?.trim_start_matches("https://");
    Some(ApiServer {
        url: format!("https://{address}"),
        authority: None,
        token: None,
    })
}

fn ask(
    ApiServer {
        url,
        authority,
        token,
    }: ApiServer,
) -> Result<ApiReply> {
    let (name, port) = cluster::address(&url)?;
    let socket = connect(&name, port).with_context(|| {
        format!("cannot reach {url}; check its name, the routes and the security groups")
    })?;
    let mut head = Vec::new();
    if let Some(authority) = &authority {
        head = request(socket, &name, authority, token.as_deref()).with_context(|| {
            format!("TLS with {url} failed; check the CA, the address and this node's clock")
        })?;
    }
    let status = head.first().and_then(|l| l.split(' ').nth(1)?.parse().ok());
    let mut headers = head.iter().filter_map(|line| line.split_once(':'));
    let date = headers.find(|(name, _)| name.eq_ignore_ascii_case("date"));
    Ok(ApiReply {
        date: date.map(|(_, value)| value.trim().to_owned()),
        sent_token: token.is_some(),
        status,
        url,
    })
}

fn connect(name: &str, port: u16) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in (name, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let socket = outcome?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    Ok(socket)
}

/// Returns the answer's status line and headers.
fn request(
    socket: TcpStream,
    name: &str,
    authority: &Authority,
    token: Option<&str>,
) -> Result<Vec<String>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authority.roots())
        .with_no_client_auth();
    let connection = ClientConnection::new(tls.into(), ServerName::try_from(name.to_owned())?)?;
    let mut stream = StreamOwned::new(connection, socket);
    let credentials = token.map(|token| format!("Authorization: Bearer {token}\r\n"));
    let credentials = credentials.unwrap_or_default();
    let request = format!("GET /api HTTP/1.1\r\nHost: kubernetes\r\n{credentials}\r\n");
    stream.write_all(request.as_bytes())?;
    let lines = BufReader::new(stream.take(MAX_HEAD_BYTES)).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    Ok(head.collect::<io::Result<_>>()?)
}
