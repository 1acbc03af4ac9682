//! Runs inside a test machine: relays its ports, and stands in for systemd and systemctl.
//!
//! Real systemd needs a cgroup tree of its own, which a test cannot count on having.

mod service;
mod unit;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use tokio::net::{TcpListener, UnixStream};

use service::Service;

fn main() -> Result<ExitCode> {
    ensure!(
        Path::new("/etc/sandbox/sandbox.conf").exists(),
        "this program runs only inside the test bed's machines"
    );
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let blocks = !arguments.iter().any(|word| word == "--no-block");
    let words = arguments.iter().filter(|word| !word.starts_with('-'));
    let words: Vec<_> = words.map(String::as_str).collect();
    match words[..] {
        ["relay", folder] => relay(Path::new(folder))?,
        ["daemon-reload"] => unit::reload()?,
        [verb, name] => {
            let service = Service::named(name);
            match verb {
                "supervise" => service.supervise()?,
                "start" => service.start(blocks)?,
                "stop" => service.stop()?,
                "try-restart" if !service.is_supervised() => {}
                "restart" | "try-restart" => service.stop().and_then(|()| service.start(blocks))?,
                "is-active" | "status" if service.is_active() => println!("active"),
                "is-active" | "status" | "is-enabled" => return Ok(ExitCode::from(3)),
                _ => bail!("the stand-in for systemctl has no `{verb}`"),
            }
        }
        _ => bail!("the stand-in for systemctl cannot do {arguments:?}"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Offers each socket file in `folder` on the loopback port that it is named after.
#[tokio::main(flavor = "current_thread")]
async fn relay(folder: &Path) -> Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let port: u16 = entry.file_name().to_string_lossy().parse()?;
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        tokio::spawn(async move {
            while let Ok((mut inside, _)) = listener.accept().await {
                let socket = entry.path();
                tokio::spawn(async move {
                    inside.set_nodelay(true)?;
                    let mut outside = UnixStream::connect(socket).await?;
                    tokio::io::copy_bidirectional(&mut inside, &mut outside).await
                });
            }
        });
    }
    std::fs::write("/run/relaying", "")?;
    std::future::pending().await
}
