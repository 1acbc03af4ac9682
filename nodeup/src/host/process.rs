//! Running other programs, always without a shell and with a deadline.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::log::Log;
use crate::text::{self, HIDDEN};

/// `kubeadm join` alone may spend five minutes on discovery and four on the kubelet.
const RUN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(2 * 60);
const MAX_CAPTURE_BYTES: u64 = 64 * 1024;
/// A process that the program left behind may hold its output open for ever.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// The program's output goes to our own.
pub async fn run(words: &[String]) -> Result<()> {
    let mut child = spawn(words)?;
    let stdout = relay(child.stdout.take(), Log::Stdout);
    let stderr = relay(child.stderr.take(), Log::Stderr);
    let outcome = within(RUN_TIMEOUT, succeed(&mut child)).await;
    let _ = timeout(LAST_OUTPUT_TIMEOUT, async { tokio::join!(stdout, stderr) }).await;
    outcome
}

pub async fn capture(words: &[String]) -> Result<Vec<u8>> {
    let mut child = spawn(words)?;
    let stdout = child.stdout.take().context("it has no output")?;
    let stderr = relay(child.stderr.take(), Log::Stderr);
    let outcome = within(CAPTURE_TIMEOUT, async {
        let mut output = Vec::new();
        let mut limited = stdout.take(MAX_CAPTURE_BYTES);
        limited.read_to_end(&mut output).await?;
        ensure!(limited.limit() > 0, "it printed far too much");
        succeed(&mut child).await?;
        Ok(output)
    })
    .await;
    let _ = timeout(LAST_OUTPUT_TIMEOUT, stderr).await;
    outcome
}

fn spawn(words: &[String]) -> Result<Child> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot start {}", text::excerpt(program)))
}

/// A program that wrote to our streams itself would die of a closed pipe or a full disk.
fn relay(output: Option<impl AsyncRead + Unpin + Send + 'static>, log: Log) -> JoinHandle<()> {
    tokio::spawn(async move {
        let Some(mut output) = output else { return };
        let mut buffer = vec![0; 8192];
        while let Ok(count @ 1..) = output.read(&mut buffer).await {
            log.append(&buffer[..count]);
        }
    })
}

async fn succeed(child: &mut Child) -> Result<()> {
    let status = child.wait().await?;
    ensure!(status.success(), "{status}");
    Ok(())
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    (timeout(limit, work).await.ok()).with_context(|| format!("it did not end within {limit:?}"))?
}

/// The command as a person may see it, without the values of flags and variables that look secret.
pub fn show(words: &[String]) -> String {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let shown = hide_secrets(&words).into_iter().map(|word| {
        if word.is_empty() || word.contains([' ', '\'', '"']) {
            shell_words::quote(&word).into_owned()
        } else {
            word
        }
    });
    text::printable(&shown.collect::<Vec<_>>().join(" "))
}

fn hide_secrets(words: &[&str]) -> Vec<String> {
    let is_secret = |name: &str| {
        let endings = ["token", "key", "secret", "password"];
        (endings.iter()).any(|ending| name.to_ascii_lowercase().ends_with(ending))
    };
    let mut follows_secret_flag = false;
    let shown = words.iter().map(|&word| {
        let is_secret_flag = word.starts_with('-') && !word.contains('=') && is_secret(word);
        let is_value = std::mem::replace(&mut follows_secret_flag, is_secret_flag);
        match word.split_once('=') {
            _ if is_value => HIDDEN.to_owned(),
            Some((name, _)) if is_secret(name) && !name.contains(char::is_whitespace) => {
                format!("{name}={HIDDEN}")
            }
            // A script for `sh -c`.
            _ if word.contains(char::is_whitespace) => {
                let inner: Vec<&str> = word.split_whitespace().collect();
                hide_secrets(&inner).join(" ")
            }
            _ => word.to_owned(),
        }
    });
    shown.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_command_holds_no_secret() {
        let line = "kubeadm join --token t --certificate-key=k 'a abcdef.0123456789abcdef' --v=2";
        assert_eq!(
            show(&shell_words::split(line).unwrap()),
            "kubeadm join --token <hidden> --certificate-key=<hidden> 'a abcdef.<hidden>' --v=2"
        );
        let line = "env JOIN_TOKEN=t sh -c 'join --certificate-key k --token=t --v=2'";
        assert_eq!(
            show(&shell_words::split(line).unwrap()),
            "env JOIN_TOKEN=<hidden> sh -c 'join --certificate-key <hidden> --token=<hidden> --v=2'"
        );
    }
}
