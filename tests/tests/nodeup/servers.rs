//! Loopback servers that stand where Auto Scaling, IMDS or a proxy would.

use std::io;
use std::sync::Arc;

use muster_testbed::Task;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

const COMPLETED: &str = "<CompleteLifecycleActionResponse><CompleteLifecycleActionResult/>\
    </CompleteLifecycleActionResponse>";
/// Far past every limit, and then it stops.
const FLOOD_MEBIBYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Answer {
    /// A completed hook, or a tunnel to a loopback port if asked for one.
    Proper,
    WebPage,
    Flood {
        status: u16,
    },
    EndlessHeaders,
    /// The start of a body, and then silence.
    Stall,
}

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
    _task: Task,
}

impl Server {
    pub fn start(answer: Answer, tls: Option<TlsAcceptor>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        let task = Task::spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, log) = (tls.clone(), log.clone());
                connections.spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(stream).await?, answer, &log).await,
                        None => serve(stream, answer, &log).await,
                    }
                });
            }
        });
        Self {
            port,
            requests,
            _task: task,
        }
    }

    /// The head of each request since this was last asked.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock())
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: Answer,
    log: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    if head.is_empty() {
        return Ok(());
    }
    let lower = head.to_lowercase();
    let length = lower
        .lines()
        .find_map(|l| l.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await?;
    log.lock().push(head.clone());
    if let Some(target) = head.strip_prefix("CONNECT localhost:") {
        let port: u16 = target.split(' ').next().unwrap().parse().unwrap();
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return tokio::io::copy_bidirectional(&mut stream, &mut server)
            .await
            .map(drop);
    }
    let start = |status: u16| format!("HTTP/1.1 {status} \r\nconnection: close\r\n");
    let whole = |body: &str| format!("{}content-length: {}\r\n\r\n{body}", start(200), body.len());
    let text = match answer {
        Answer::Proper => whole(COMPLETED),
        Answer::WebPage => whole("<html>Please sign in</html>"),
        Answer::Flood { status } => start(status) + "\r\n" + COMPLETED,
        Answer::EndlessHeaders => start(200) + "x-filler: ",
        Answer::Stall => start(200) + "\r\n<",
    };
    stream.write_all(text.as_bytes()).await?;
    match answer {
        Answer::Flood { .. } | Answer::EndlessHeaders => {
            let mebibyte = vec![b'x'; 1 << 20];
            for _ in 0..FLOOD_MEBIBYTES {
                stream.write_all(&mebibyte).await?;
            }
            log.lock().push("the whole flood was taken".into());
        }
        Answer::Stall => std::future::pending().await,
        Answer::Proper | Answer::WebPage => {}
    }
    stream.shutdown().await
}

/// A private CA's certificate, and TLS for `localhost` that it has signed.
pub fn private_ca() -> (String, TlsAcceptor) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "private");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &authority).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            key.serialize_der().try_into().unwrap(),
        );
    (authority.pem(), Arc::new(config.unwrap()).into())
}
