//! What is wrong, grouped by cause and capped, so that it reads the same at any size of fleet.

use jiff::Timestamp;
use serde::Serialize;

use crate::text::{ago, paragraph, table};

/// Enough for a script to act on.
const MAX_EXAMPLES: usize = 100;
/// Enough for a person to see a pattern.
const MAX_PRINTED_EXAMPLES: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocker {
    pub cause: String,
    /// How many are affected, among the examples or not.
    pub count: u64,
    /// What the cause means and what to do.
    pub message: String,
    /// Oldest first.
    pub examples: Vec<Example>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Example {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// When the instance was launched, or else when the object was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Example {
    pub fn group(name: &str, message: Option<String>) -> Self {
        Self {
            group: Some(name.into()),
            message,
            ..Self::default()
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let node = self.node.as_ref().filter(|_| self.node != self.instance_id);
        let cells = [
            self.pod.clone(),
            self.instance_id.clone(),
            node.map(|node| format!("node {node}")),
            self.group.as_ref().map(|group| format!("group {group}")),
            self.started_at
                .map(|time| format!("started {}", ago(time, now))),
        ];
        cells.into_iter().map(Option::unwrap_or_default).collect()
    }
}

impl Blocker {
    /// A problem of the cluster as a whole.
    pub fn general(cause: &str, message: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            count: 1,
            message: message.into(),
            examples: Vec::new(),
        }
    }

    /// `None` when nothing has this problem.
    pub fn of(cause: &str, message: &str, examples: Vec<Example>) -> Option<Self> {
        Self::of_at_least(0, cause, message, examples)
    }

    pub fn of_at_least(
        count: u64,
        cause: &str,
        message: &str,
        mut examples: Vec<Example>,
    ) -> Option<Self> {
        let count = count.max(examples.len() as u64);
        examples.sort_by_key(|example| example.started_at.unwrap_or(Timestamp::MAX));
        examples.truncate(MAX_EXAMPLES);
        (count > 0).then(|| Self {
            count,
            examples,
            ..Self::general(cause, message)
        })
    }

    pub fn heading(&self) -> String {
        if self.examples.is_empty() && self.count == 1 {
            self.cause.clone()
        } else {
            format!("{} ({})", self.cause, self.count)
        }
    }

    pub fn render(&self, now: Timestamp) -> String {
        let mut text = format!("{}\n{}", self.heading(), paragraph("  ", &self.message));
        let shown = &self.examples[..self.examples.len().min(MAX_PRINTED_EXAMPLES)];
        let rows: Vec<_> = shown.iter().map(|example| example.cells(now)).collect();
        for (index, line) in table(&rows).iter().enumerate() {
            text += &format!("  - {line}\n");
            // A run of examples with one message says it once, at its end.
            let message = &shown[index].message;
            if shown
                .get(index + 1)
                .is_none_or(|next| next.message != *message)
            {
                text += &paragraph("      ", message.as_deref().unwrap_or_default());
            }
        }
        let more = self.count.saturating_sub(shown.len() as u64);
        if more > 0 && !shown.is_empty() {
            text += &format!("  - and {more} more\n");
        }
        text
    }
}

/// What a report prints above its conclusion.
pub fn render_all(blockers: &[Blocker], notes: &[String], now: Timestamp) -> String {
    let blockers = blockers.iter().map(|blocker| blocker.render(now) + "\n");
    let notes = (notes.iter()).map(|note| paragraph("", &format!("Note: {note}")));
    blockers.chain(notes).collect()
}
