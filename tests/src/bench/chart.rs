//! Schedulable Nodes over time in the largest burst: a panel for each cloud, as SVG.

use std::collections::BTreeMap;

use super::options::{Case, Contender, FleetKind, name};
use super::results::{Cell, Run, Sample};
use crate::cloud::Preset;

const PANEL_WIDTH: f64 = 250.0;
const PANEL_HEIGHT: f64 = 200.0;
const LEFT: f64 = 60.0;
const TOP: f64 = 60.0;
const GUTTER: f64 = 30.0;
const LEGEND_COLUMNS: usize = 3;

/// Upstream ignores the report, so one of its fleets is enough.
const LINES: [(Contender, FleetKind, &str, &str); 6] = [
    (
        Contender::Muster,
        FleetKind::Reports,
        "Muster with nodeup",
        r##"stroke="#0072b2" stroke-width="3""##,
    ),
    (
        Contender::Muster,
        FleetKind::NoReports,
        "Muster without nodeup",
        r##"stroke="#56b4e9" stroke-width="2""##,
    ),
    (
        Contender::Floor,
        FleetKind::Reports,
        "Floor: one bare patch a Node",
        r##"stroke="#666" stroke-dasharray="4 3""##,
    ),
    (
        Contender::UpstreamTuned,
        FleetKind::Reports,
        "Upstream, tuned",
        r##"stroke="#d55e00" stroke-width="2""##,
    ),
    (
        Contender::Upstream100,
        FleetKind::Reports,
        "Upstream, 100 workers",
        r##"stroke="#e69f00" stroke-width="2""##,
    ),
    (
        Contender::UpstreamDefault,
        FleetKind::Reports,
        "Upstream, defaults",
        r##"stroke="#cc79a7" stroke-width="2""##,
    ),
];

struct Line<'a> {
    label: &'a str,
    style: &'a str,
    run: &'a Run,
}

pub(super) fn draw(samples: &BTreeMap<Cell, Sample>) -> Option<String> {
    let bursts = || samples.keys().filter(|cell| cell.case == Case::Burst);
    let nodes = bursts().map(|cell| cell.nodes).max()?;
    let mut panels: Vec<(Preset, Vec<Line>)> = Vec::new();
    for cloud in [Preset::Healthy, Preset::Scarce, Preset::Blackout] {
        let line = |&(contender, fleet, label, style): &(_, _, &'static str, &'static str)| {
            let cloud = if contender == Contender::Floor {
                Preset::Healthy
            } else {
                cloud
            };
            let cell = Cell {
                case: Case::Burst,
                nodes,
                fleet,
                cloud,
                contender,
            };
            Some(Line {
                label,
                style,
                run: samples.get(&cell)?.typical(),
            })
        };
        let lines: Vec<_> = LINES.iter().filter_map(line).collect();
        if lines
            .iter()
            .any(|line| line.run.cell.contender != Contender::Floor)
        {
            panels.push((cloud, lines));
        }
    }
    let all_lines = || panels.iter().flat_map(|(_, lines)| lines);
    let longest = all_lines()
        .map(|line| line.run.last.unwrap_or(line.run.watched))
        .reduce(f64::max)?;
    let tick = [1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0]
        .into_iter()
        .find(|tick| longest / tick <= 6.5);
    let tick = tick.unwrap_or((longest / 360.0).ceil() * 60.0);

    let legend_top = TOP + PANEL_HEIGHT + 60.0;
    let (width, height) = (LEFT + 3.0 * (PANEL_WIDTH + GUTTER), legend_top + 60.0);
    let mut svg = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#222">"##
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
        format!(
            r#"<text x="{LEFT}" y="24" font-size="15" font-weight="bold">Schedulable Nodes, of {nodes} waiting (real API server, simulated EC2)</text>"#
        ),
    ];
    for (index, (cloud, lines)) in panels.iter().enumerate() {
        let axes = Axes {
            left: LEFT + index as f64 * (PANEL_WIDTH + GUTTER),
            seconds: longest.max(tick) * 1.03,
            nodes,
        };
        axes.draw(
            &mut svg,
            &format!("EC2 quota: {}", name(*cloud)),
            tick,
            index == 0,
        );
        svg.extend(lines.iter().rev().map(|line| axes.plot(line)));
    }
    let shown = LINES
        .iter()
        .filter(|(.., label, _)| all_lines().any(|line| line.label == *label));
    for (index, (.., label, style)) in shown.enumerate() {
        let x = LEFT + (index % LEGEND_COLUMNS) as f64 * (PANEL_WIDTH + GUTTER);
        let y = legend_top + (index / LEGEND_COLUMNS) as f64 * 20.0;
        svg.push(format!(
            r#"<path d="M{x} {y}h24" {style}/><text x="{}" y="{}">{label}</text>"#,
            x + 30.0,
            y + 4.0
        ));
    }
    if all_lines().any(|line| line.run.last.is_none()) {
        let y = legend_top + 44.0;
        svg.push(format!(r#"<text x="{LEFT}" y="{y}">A ring marks a run that was stopped at its time limit.</text>"#));
    }
    Some(svg.join("\n") + "\n</svg>\n")
}

struct Axes {
    left: f64,
    seconds: f64,
    nodes: usize,
}

impl Axes {
    fn point(&self, seconds: f64, nodes: usize) -> (f64, f64) {
        let x = self.left + PANEL_WIDTH * seconds / self.seconds;
        let y = TOP + PANEL_HEIGHT * (1.0 - nodes as f64 / self.nodes as f64);
        ((x * 10.0).round() / 10.0, (y * 10.0).round() / 10.0)
    }

    fn draw(&self, svg: &mut Vec<String>, title: &str, tick: f64, with_counts: bool) {
        let left = self.left;
        svg.push(format!(
            r#"<text x="{left}" y="{}" font-weight="bold">{title}</text>"#,
            TOP - 10.0
        ));
        for count in (0..=5).map(|fifths| self.nodes * fifths / 5) {
            let (_, y) = self.point(0.0, count);
            svg.push(format!(
                r##"<path d="M{left} {y}h{PANEL_WIDTH}" stroke="#ddd"/>"##
            ));
            if with_counts {
                svg.push(format!(
                    r#"<text x="{}" y="{}" text-anchor="end">{count}</text>"#,
                    left - 8.0,
                    y + 4.0
                ));
            }
        }
        for seconds in (0..)
            .map(|n| f64::from(n) * tick)
            .take_while(|&at| at <= self.seconds)
        {
            let (x, y) = self.point(seconds, 0);
            svg.push(format!(
                r#"<text x="{x}" y="{}" text-anchor="middle">{seconds}</text>"#,
                y + 18.0
            ));
        }
        let (x, y) = self.point(self.seconds / 2.0, 0);
        svg.push(format!(
            r#"<text x="{x}" y="{}" text-anchor="middle">seconds from start</text>"#,
            y + 34.0
        ));
    }

    fn plot(&self, Line { style, run, .. }: &Line) -> String {
        let stop = run.last.is_none().then_some((run.watched, run.done));
        let points = [(0.0, 0)]
            .into_iter()
            .chain(run.curve.iter().copied())
            .chain(stop);
        let points = points.map(|(seconds, nodes)| self.point(seconds, nodes));
        let points: Vec<_> = points.map(|(x, y)| format!("{x},{y}")).collect();
        let mut drawn = format!(
            r#"<polyline points="{}" fill="none" stroke-linejoin="round" {style}/>"#,
            points.join(" ")
        );
        if let Some((x, y)) = stop.map(|(seconds, nodes)| self.point(seconds, nodes)) {
            drawn += &format!(r##"<circle cx="{x}" cy="{y}" r="4" fill="#fff" {style}/>"##);
        }
        drawn
    }
}
