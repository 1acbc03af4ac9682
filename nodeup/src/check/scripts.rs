//! The config that a script would write, as under kops, which takes no MIME type of ours.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::config::parse;
use crate::host::paths;

const QUOTES: [char; 3] = ['\'', '"', '\\'];

/// `None` if `text` is neither an InstanceGroup nor a script that writes the config.
pub fn written_config(text: &str, name: &str) -> Result<Option<String>> {
    if !is_instance_group(text) {
        return here_document(text, name);
    }
    let group: Value = parse::yaml(text, name)?;
    let parts = group["spec"]["additionalUserData"].as_array();
    let mut found = Vec::new();
    for part in parts.into_iter().flatten() {
        let field = |key: &str| part[key].as_str().unwrap_or_default();
        let Some(config) = here_document(field("content"), name)? else {
            continue;
        };
        ensure!(
            field("type") == "text/x-shellscript" && field("content").starts_with("#!"),
            "{name}: cloud-init would not run the part that writes the config: give it \
             `type: text/x-shellscript`, and begin its content with #!/bin/sh"
        );
        ensure!(
            field("name") < "nodeup.sh",
            "{name}: scripts run in order of name, so kops would start the kubelet first: name \
             ours 00-muster.sh"
        );
        ensure!(
            (field("content").lines())
                .any(|line| is_command(line) && line.contains("nodeup install")),
            "{name}: the script writes the config, and never uses it: end it with \
             `/opt/muster/bin/nodeup install`"
        );
        found.push(config);
    }
    ensure!(
        found.len() == 1,
        "{name}: exactly one script in spec.additionalUserData must write {} from a \
         here-document, and {} do",
        paths::CONFIG,
        found.len()
    );
    Ok(found.pop())
}

pub fn is_instance_group(text: &str) -> bool {
    (text.lines()).any(|line| line.trim_start().starts_with("additionalUserData:"))
}

fn here_document(script: &str, name: &str) -> Result<Option<String>> {
    let mut lines = script.lines();
    let Some((_, opening)) = lines.find_map(|line| {
        let writes_ours = is_command(line)
            && line
                .split(ends_word)
                .any(|word| word.trim_matches(QUOTES) == paths::CONFIG);
        line.split_once("<<").filter(|_| writes_ours)
    }) else {
        return Ok(None);
    };
    let strips_tabs = opening.starts_with('-');
    let word = opening
        .trim_start_matches('-')
        .trim_start()
        .split(ends_word)
        .next();
    let word = word.unwrap_or_default();
    let end = word.trim_matches(QUOTES);
    let mut config = String::new();
    for line in lines {
        let line = line.trim_start_matches(|c| strips_tabs && c == '\t');
        if line == end {
            ensure!(
                word != end || !config.contains(['$', '`']),
                "{name}: the shell would expand parts of the config, so it cannot be checked here: \
                 quote the here-document's word, or check the file that it writes"
            );
            return Ok(Some(config));
        }
        config.extend([line, "\n"]);
    }
    bail!(
        "{name}: the here-document with the config never ends: put its closing word alone on a line, indented as `cat` is"
    )
}

fn is_command(line: &str) -> bool {
    !line.trim_start().starts_with('#')
}

fn ends_word(character: char) -> bool {
    character.is_whitespace() || "<>|;&".contains(character)
}
