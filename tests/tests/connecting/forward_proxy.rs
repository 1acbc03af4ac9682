//! An HTTP and SOCKS5 proxy that takes every host for loopback, and notes what it was asked.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

type Asked = Arc<Mutex<BTreeSet<String>>>;

pub struct ForwardProxy {
    pub address: String,
    asked: Asked,
}

impl ForwardProxy {
    /// It runs until the test's runtime ends.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, asked) = (listener.local_addr().unwrap(), Asked::default());
        let log = asked.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, log.clone()));
            }
        });
        Self {
            address: address.to_string(),
            asked,
        }
    }

    /// Since the last call: `direct`, or such as `http HOST`, `http USER:PASSWORD@HOST`, `socks HOST`.
    pub fn take_route(&self) -> String {
        let asked = Vec::from_iter(std::mem::take(&mut *self.asked.lock()));
        match asked.is_empty() {
            true => "direct".into(),
            false => asked.join(", "),
        }
    }
}

async fn serve(mut client: TcpStream, asked: Asked) -> Result<()> {
    let (route, port, for_server) = match client.read_u8().await? {
        5 => socks(&mut client).await?,
        first => http(&mut client, first).await?,
    };
    asked.lock().insert(route);
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    server.write_all(&for_server).await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

async fn read(client: &mut TcpStream, count: u8) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn socks(client: &mut TcpStream) -> Result<(String, u16, Vec<u8>)> {
    let methods = client.read_u8().await?;
    read(client, methods).await?;
    client.write_all(&[5, 0]).await?;
    let host = if read(client, 4).await?[3] == 1 {
        std::net::Ipv4Addr::from(client.read_u32().await?).to_string()
    } else {
        let length = client.read_u8().await?;
        String::from_utf8(read(client, length).await?)?
    };
    let port = client.read_u16().await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok((format!("socks {host}"), port, Vec::new()))
}

async fn http(client: &mut TcpStream, first: u8) -> Result<(String, u16, Vec<u8>)> {
    let mut head = String::from(char::from(first));
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    let target: http::Uri = head.split(' ').nth(1).context("no target")?.parse()?;
    let mut headers = head.lines().filter_map(|line| line.split_once(": Basic "));
    let user = match headers.find(|(name, _)| name.eq_ignore_ascii_case("proxy-authorization")) {
        Some((_, value)) => String::from_utf8(BASE64_STANDARD.decode(value)?)? + "@",
        None => String::new(),
    };
    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        head.clear();
    }
    let (host, port) = target.host().zip(target.port_u16()).context("no port")?;
    Ok((format!("http {user}{host}"), port, head.into()))
}
