//! `status`: each group's funnel from launch to Ready.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use anyhow::Result;
use jiff::Timestamp;
use muster_crds::node_group::{ApiHealth, NodeGroupStatus};
use serde::Serialize;

use crate::blocker::Blocker;
use crate::cli::Output;
use crate::cluster::Cluster;
use crate::connect::Connection;
use crate::doubts::doubts;
use crate::text::{self, paragraph, span, table, whole_seconds};
use crate::watches::Watches;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

type Count = fn(&NodeGroupStatus) -> u32;
const FUNNEL: [(&str, Count); 7] = [
    ("desired", |status| status.desired),
    ("warm", |status| status.warm),
    ("launched", |status| status.launched),
    ("registered", |status| status.registered),
    ("initialized", |status| status.initialized),
    ("verified", |status| status.verified),
    ("ready", |status| status.ready),
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview<'a> {
    groups: Vec<Group<'a>>,
    totals: BTreeMap<&'static str, u64>,
    straggler_counts: BTreeMap<&'a str, u64>,
    ec2: Option<ApiHealth>,
    auto_scaling: Option<ApiHealth>,
    leader: Option<&'a str>,
    /// Why the figures may be missing or old.
    problems: Vec<Blocker>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Group<'a> {
    name: &'a str,
    auto_scaling_group_name: &'a str,
    status: Option<&'a NodeGroupStatus>,
    #[serde(skip)]
    state: &'a str,
}

pub async fn run(connection: &Connection, watch: bool, output: Output) -> Result<bool> {
    let mut watches = Watches::new(connection);
    watches.load(watch).await?;
    if !watch {
        let report = report(&watches.cluster, watches.now());
        text::print(&match output {
            Output::Json => text::json(&report)?,
            Output::Table => render(&report, watches.now()),
        })?;
        return Ok(!report.groups.is_empty());
    }
    let clear = if std::io::stdout().is_terminal() {
        CLEAR_SCREEN
    } else {
        ""
    };
    let mut shown = String::new();
    loop {
        let now = watches.now();
        let report = report(&watches.cluster, now);
        let frame = match output {
            Output::Json => serde_json::to_string(&report)?,
            Output::Table => render(&report, now),
        };
        if frame != shown {
            let heading = match output {
                Output::Json => String::new(),
                Output::Table => format!("{clear}{}\n", whole_seconds(now)),
            };
            if !text::print(&format!("{heading}{frame}\n"))? {
                return Ok(true);
            }
            shown = frame;
        }
        watches.advance().await?;
    }
}

fn report(cluster: &Cluster, now: Timestamp) -> Overview<'_> {
    // Statuses are written one by one, so they can differ for a moment. Bad news wins.
    let health = |api: fn(&NodeGroupStatus) -> ApiHealth| {
        let all = cluster.distinct_statuses().map(api);
        all.max_by_key(|health| *health != ApiHealth::Healthy)
    };
    let groups = cluster.groups.items.values().map(|group| Group {
        name: &group.name,
        auto_scaling_group_name: &group.auto_scaling_group,
        status: group.status.as_ref(),
        state: group
            .converged()
            .map_or("NoStatus", |condition| &condition.reason),
    });
    Overview {
        groups: groups.collect(),
        totals: FUNNEL
            .map(|(name, count)| (name, cluster.total(count)))
            .into(),
        straggler_counts: cluster.straggler_counts(),
        ec2: health(|status| status.ec2),
        auto_scaling: health(|status| status.auto_scaling),
        leader: cluster.leader(now),
        problems: doubts(cluster, now),
    }
}

fn render(report: &Overview, now: Timestamp) -> String {
    let mut sections = Vec::new();
    if !report.groups.is_empty() {
        sections.push(table(&rows(report)).join("\n") + "\n");
    }
    let mut summary = String::new();
    if !report.straggler_counts.is_empty() {
        let counts = report.straggler_counts.iter();
        let counts: Vec<_> = counts
            .map(|(reason, n)| format!("{reason} ({n})"))
            .collect();
        let line = format!(
            "Stragglers: {}. `kubectl muster validate` names them.",
            counts.join(", ")
        );
        summary += &paragraph("", &line);
    }
    if report.straggler_counts.contains_key("NotReady") {
        let nodes = report.totals["desired"].max(1);
        let line = format!(
            "AWS's quotas can hold Nodes at NotReady. `kubectl muster preflight --nodes {nodes}` \
             says whether they do here."
        );
        summary += &paragraph("", &line);
    }
    if let (Some(ec2), Some(auto_scaling)) = (report.ec2, report.auto_scaling) {
        summary += &format!("AWS: EC2 is {ec2:?}, Auto Scaling is {auto_scaling:?}.\n");
    }
    if let Some(leader) = report.leader {
        summary += &format!("Leader: {leader}\n");
    }
    sections.extend((!summary.is_empty()).then_some(summary));
    sections.extend(report.problems.iter().map(|problem| problem.render(now)));
    sections.join("\n")
}

fn rows(report: &Overview) -> Vec<Vec<String>> {
    let row = |name: &str, counts: [String; 7], rest: [String; 3]| {
        [&[name.to_owned()][..], &counts, &rest].concat()
    };
    let unknown = || "-".to_owned();
    let headings = FUNNEL.map(|(name, _)| name.to_uppercase());
    let mut rows = vec![row(
        "GROUP",
        headings,
        ["P50", "P99", "STATE"].map(String::from),
    )];
    for group in &report.groups {
        let counts =
            FUNNEL.map(|(_, count)| group.status.map_or_else(unknown, |s| count(s).to_string()));
        let times = group.status.and_then(|status| status.launch_to_schedulable);
        let [p50, p99] = match times {
            Some(times) => [times.p50_seconds, times.p99_seconds].map(|s| span(s.round() as i64)),
            None => [unknown(), unknown()],
        };
        rows.push(row(group.name, counts, [p50, p99, group.state.into()]));
    }
    if report.groups.len() > 1 {
        let totals = FUNNEL.map(|(name, _)| report.totals[name].to_string());
        rows.push(row("TOTAL", totals, Default::default()));
    }
    rows
}
