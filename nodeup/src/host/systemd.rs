//! systemd's file formats: reading a unit's command, and quoting words so that they stay words.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Host, paths};

/// In order of precedence.
const UNIT_FOLDERS: &[&str] = &[
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// `kubelet.service` as others have defined it.
#[derive(Default)]
pub struct KubeletUnit {
    pub exists: bool,
    /// `ExecStart` as it would be without our drop-in, in the unit's own syntax.
    pub command: Option<String>,
    /// A drop-in that sorts after ours and replaces the command.
    pub overridden_by: Option<String>,
}

impl KubeletUnit {
    pub fn read(host: &Host) -> Result<Self> {
        let mut unit = Self::default();
        let mut drop_ins = BTreeMap::new();
        for folder in UNIT_FOLDERS.iter().rev() {
            if let Some(text) = host.read(&format!("{folder}/kubelet.service"))? {
                unit.exists = true;
                unit.command = last_exec_start(&text);
            }
            let folder = format!("{folder}/kubelet.service.d");
            for name in host.list(&folder) {
                drop_ins.insert(name.clone(), format!("{folder}/{name}"));
            }
        }
        let ours = paths::file_name(paths::KUBELET_DROP_IN);
        drop_ins.retain(|name, _| name.ends_with(".conf") && name != ours);
        for (name, path) in drop_ins {
            match last_exec_start(&host.read(&path)?.unwrap_or_default()) {
                Some(_) if name.as_str() > ours => unit.overridden_by = Some(path),
                Some(command) => unit.command = Some(command),
                None => {}
            }
        }
        unit.command.take_if(|command| command.is_empty());
        Ok(unit)
    }
}

fn last_exec_start(unit: &[u8]) -> Option<String> {
    let unit = String::from_utf8_lossy(unit);
    let lines = unit.lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
    let joined = lines.join("\n").replace("\\\n", " ");
    let mut settings = joined.lines().filter_map(|line| line.split_once('='));
    let (_, command) = settings.rfind(|(key, _)| key.trim_end() == "ExecStart")?;
    Some(command.trim().to_owned())
}

/// One word of an `Exec…=` line.
pub fn command_word(word: &str) -> String {
    quote(word).replace('%', "%%").replace('$', "$$")
}

/// A line of an `EnvironmentFile`, whose variable gives back `words` when a command names it.
pub fn variable(name: &str, words: &[String]) -> String {
    let words: Vec<_> = words.iter().map(|word| quote(word)).collect();
    let value = escape(&words.join(" "), &['\\', '"', '$', '`']);
    format!("{name}=\"{value}\"\n")
}

fn quote(word: &str) -> String {
    if word.contains([' ', '"', '\'', '\\']) {
        format!("\"{}\"", escape(word, &['\\', '"']))
    } else {
        word.to_owned()
    }
}

/// `special` must start with the backslash.
fn escape(text: &str, special: &[char]) -> String {
    let escape_one = |text: String, c: &char| text.replace(*c, &format!("\\{c}"));
    special.iter().fold(text.to_owned(), escape_one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_command_counts_and_may_span_lines() {
        let unit = "[Service]\r\nExecStart=\nExecStart = /k \\\r\n# c\n  $A\nExecStartPre=/p\n";
        assert_eq!(last_exec_start(unit.as_bytes()).unwrap(), "/k  $A");
    }

    #[test]
    fn a_command_word_expands_nothing() {
        assert_eq!(command_word("/a b/%i$X\""), r#""/a b/%%i$$X\"""#);
    }

    /// Inside double quotes systemd's two passes follow the shell's rules.
    #[test]
    fn any_flag_survives_the_environment_file() {
        let mut rng = fastrand::Rng::with_seed(7);
        let alphabet: Vec<_> = "ab =\"'\\$`%#;<é".chars().collect();
        for _ in 0..1000 {
            let mut word = || {
                (0..6)
                    .filter_map(|_| rng.choice(&alphabet))
                    .collect::<String>()
            };
            let flags = [format!("--a={}", word()), format!("--b={}", word())];
            let line = shell_words::split(&variable("V", &flags)).unwrap();
            let value = line[0].strip_prefix("V=").unwrap();
            assert_eq!(shell_words::split(value).unwrap(), flags);
        }
    }
}
