//! The command line.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde_json::json;
use tracing_subscriber::EnvFilter;

use crate::facts::{self, Facts};
use crate::imds::{Endpoints, Imds};
use crate::options::{ImdsOptions, KubeletArgs};

/// Joins an EC2 instance to a Kubernetes cluster from instance metadata (IMDS) alone
#[derive(Parser)]
#[command(name = "nodeup", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the kubelet's flags, one --name=value a line. Needs no config
    KubeletArgs(KubeletArgs),
    /// Print what IMDS says, as JSON
    Facts(ImdsOptions),
}

/// The `nodeup` program.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("NODEUP_LOG").unwrap_or("nodeup=info".into()))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .without_time()
        .init();
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(execute(cli.command)));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nodeup: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::KubeletArgs(args) => print(&args.flags(Endpoints::from_env()?).await?.join("\n")),
        Command::Facts(imds) => print(&facts_json(&mut imds.client()?).await?),
    }
}

async fn facts_json(imds: &mut Imds) -> Result<String> {
    let facts = Facts::read(imds).await?;
    Ok(serde_json::to_string_pretty(&json!({
        "instanceId": facts.instance_id.as_str(),
        "instanceType": facts.instance_type,
        "region": facts.region,
        "zone": facts.zone,
        "zoneId": facts.zone_id,
        "providerId": facts.provider_id().to_string(),
        "ipv4": facts.ipv4,
        "ipv6": facts::read_ipv6(imds).await?,
        "hostnames": facts::read_hostnames(imds).await?,
    }))?)
}

/// Unlike `println!`, does not panic when the reader has gone, as `head` does.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
