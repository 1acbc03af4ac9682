//! A running service is a supervising process that leads a process group.

use std::fs::{self, OpenOptions};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use crate::unit::Unit;

const POLL_PERIOD: Duration = Duration::from_millis(20);
const RESTART_DELAY: Duration = Duration::from_secs(1);

pub struct Service {
    name: String,
}

impl Service {
    pub fn named(name: &str) -> Self {
        let name = format!("{}.service", name.trim_end_matches(".service"));
        Self { name }
    }

    fn file(&self, kind: &str) -> String {
        format!("/run/units/{}.{kind}", self.name)
    }

    fn state(&self) -> String {
        fs::read_to_string(self.file("state")).unwrap_or_default()
    }

    fn set_state(&self, state: &str) -> Result<()> {
        Ok(fs::write(self.file("state"), state)?)
    }

    fn group(&self) -> Option<Pid> {
        let group = Pid::from_raw(fs::read_to_string(self.file("pid")).ok()?.parse().ok()?)?;
        test_kill_process_group(group).is_ok().then_some(group)
    }

    pub fn is_supervised(&self) -> bool {
        self.group().is_some()
    }

    pub fn is_active(&self) -> bool {
        self.is_supervised() && self.state() == "active"
    }

    /// Keeps other calls off this service until it is dropped.
    fn lock(&self) -> Result<fs::File> {
        fs::create_dir_all("/run/units")?;
        let lock = fs::File::create(self.file("lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    pub fn start(&self, blocks: bool) -> Result<()> {
        let lock = self.lock()?;
        if !self.is_supervised() {
            if !Unit::read(&self.name)?.conditions_hold() {
                return Ok(());
            }
            self.set_state("activating")?;
            let log = format!("/var/log/{}.log", self.name);
            let log = OpenOptions::new().create(true).append(true).open(log)?;
            let supervisor = Command::new("/usr/local/bin/machine-init")
                .args(["supervise", &self.name])
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log)
                .process_group(0)
                .spawn()?;
            fs::write(self.file("pid"), supervisor.id().to_string())?;
        }
        drop(lock);
        while blocks && matches!(&*self.state(), "activating" | "") {
            sleep(POLL_PERIOD);
        }
        ensure!(!blocks || self.state() != "failed", "{} failed", self.name);
        Ok(())
    }

    pub fn stop(&self) -> Result<()> {
        let _lock = self.lock()?;
        Unit::read(&self.name)?;
        while let Some(group) = self.group() {
            let _ = kill_process_group(group, Signal::KILL);
            sleep(POLL_PERIOD);
        }
        self.set_state("inactive")
    }

    pub fn supervise(&self) -> Result<()> {
        loop {
            let outcome = self.run_once().inspect_err(|error| println!("{error:#}"));
            let unit = Unit::read(&self.name)?;
            match (unit.values("Restart").last(), outcome) {
                (Some(&"always"), _) | (Some(&"on-failure"), Err(_)) => sleep(RESTART_DELAY),
                _ => return self.set_state("inactive"),
            }
        }
    }

    fn run_once(&self) -> Result<()> {
        let mut main = self
            .activate()
            .inspect_err(|_| drop(self.set_state("failed")))?;
        self.set_state("active")?;
        let status = main.wait()?;
        self.set_state("inactive")?;
        ensure!(status.success(), "{status}");
        Ok(())
    }

    fn activate(&self) -> Result<std::process::Child> {
        let unit = Unit::read(&self.name)?;
        for line in unit.values("ExecStartPre") {
            let succeeded = unit.command(line)?.status().is_ok_and(|s| s.success());
            ensure!(succeeded || line.starts_with('-'), "{line} failed");
        }
        let unit = Unit::read(&self.name)?;
        let lines = unit.values("ExecStart");
        ensure!(lines.len() == 1, "a service needs exactly one ExecStart");
        unit.command(lines[0])?.spawn().context("cannot start it")
    }
}
