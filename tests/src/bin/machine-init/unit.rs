//! Unit files, read as systemd.service(5) and systemd.exec(5) describe. Ordering is ignored.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

const UNITS: &str = "/etc/systemd/system";
/// As under systemd, an edit to a loaded unit counts only after a reload.
const LOADED: &str = "/run/units/loaded";

pub struct Unit(String);

pub fn reload() -> Result<()> {
    for entry in fs::read_dir(LOADED).into_iter().flatten() {
        load(&entry?.file_name().to_string_lossy())?;
    }
    Ok(())
}

fn load(name: &str) -> Result<String> {
    let mut text = fs::read_to_string(format!("{UNITS}/{name}"))
        .with_context(|| format!("Unit {name} not found"))?;
    let drop_ins = fs::read_dir(format!("{UNITS}/{name}.d"))
        .into_iter()
        .flatten();
    let mut drop_ins: Vec<_> = drop_ins.flatten().map(|entry| entry.path()).collect();
    drop_ins.sort();
    for path in drop_ins
        .iter()
        .filter(|path| path.extension() == Some("conf".as_ref()))
    {
        text += &format!("\n{}", fs::read_to_string(path)?);
    }
    fs::create_dir_all(LOADED)?;
    let temporary = format!("{LOADED}.{}", std::process::id());
    fs::write(&temporary, &text)?;
    fs::rename(temporary, format!("{LOADED}/{name}"))?;
    Ok(text)
}

impl Unit {
    pub fn read(name: &str) -> Result<Self> {
        let loaded = fs::read_to_string(format!("{LOADED}/{name}"));
        loaded.or_else(|_| load(name)).map(Self)
    }

    /// The values of `key` since the last empty one.
    pub fn values(&self, key: &str) -> Vec<&str> {
        let lines = self.0.lines();
        let all: Vec<_> =
            (lines.filter_map(|line| line.strip_prefix(key)?.strip_prefix('='))).collect();
        all.rsplit(|value| value.is_empty())
            .next()
            .unwrap_or_default()
            .to_vec()
    }

    pub fn conditions_hold(&self) -> bool {
        let paths = self.values("ConditionPathExists");
        paths.iter().all(|path| Path::new(path).exists())
    }

    /// Reads the environment files anew, as systemd does for each command.
    pub fn command(&self, line: &str) -> Result<Command> {
        let mut assignments = self.values("Environment").join("\n");
        for path in self.values("EnvironmentFile") {
            let content = match path.strip_prefix('-') {
                Some(optional) => fs::read_to_string(optional).unwrap_or_default(),
                None => fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?,
            };
            assignments += &format!("\n{content}");
        }
        let assignments = shell_words::split(&assignments)?;
        let variables: BTreeMap<_, _> = assignments
            .iter()
            .filter_map(|a| a.split_once('='))
            .collect();
        let mut words = Vec::new();
        for word in shell_words::split(line.trim_start_matches('-'))? {
            match word.strip_prefix('$') {
                Some(name) => words.extend(shell_words::split(variables.get(name).unwrap_or(&""))?),
                None => words.push(word),
            }
        }
        println!("running {words:?}");
        let mut command = Command::new(words.first().context("the command is empty")?);
        command.args(&words[1..]).envs(variables);
        Ok(command)
    }
}
