//! Standard error cannot be written.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;

use muster_testbed::cloud::OPERATOR_KEY;
use muster_testbed::programs::workspace_binary;
use muster_testbed::{Boot, Process, Signal, TestBed};

use crate::support::*;

fn spawn(bed: &TestBed, log: &str, kubeconfig: &str) -> Process {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", r#"exec "$@" 2>"$0""#, log])
        .arg(workspace_binary("muster-operator").unwrap())
        .args(["--leader-elect=false", "--metrics-bind-address=127.0.0.1:0"])
        .args(["--cloud-provider=aws", "--kubeconfig", kubeconfig])
        .env_clear()
        .envs(bed.cloud.environment(OPERATOR_KEY));
    Process::spawn(&mut command).unwrap()
}

fn path_of(pipe: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), pipe.as_raw_fd())
}

#[tokio::test]
async fn a_full_disk_a_closed_pipe_and_an_unread_one_stop_no_work_and_no_exit() {
    let bed = TestBed::start().await.unwrap();
    let (_, closed) = std::io::pipe().unwrap();
    let (_never_read, unread) = std::io::pipe().unwrap();
    let mut filler = unread.try_clone().unwrap();
    // It fills the pipe, and ends when the reader is dropped.
    std::thread::spawn(move || filler.write_all(&vec![b'.'; 2 << 20]));

    let kubeconfig = bed.plane.kubeconfig().path().to_str().unwrap();
    for log in ["/dev/full".to_owned(), path_of(&closed), path_of(&unread)] {
        let operator = spawn(&bed, &log, kubeconfig);
        initialized(&boot_one(&bed, &Boot::stock_kops()).await).await;
        operator.signal(Signal::TERM);
        assert_eq!(operator.exited().await.code(), Some(0), "{log}");

        let misconfigured = spawn(&bed, &log, "/dev/null/kubeconfig");
        assert_eq!(misconfigured.exited().await.code(), Some(1), "{log}");
    }
}
