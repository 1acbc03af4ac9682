//! A scale-up as a kops user sees it. kops itself is modelled: its bootstrap verifier looks each
//! instance up twice before the kubelet starts, and its node controller once more for the role label.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use kube::api::Patch;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Bench;
use super::arrivals::{GAP, by_name};
use super::results::{Cell, Run};
use crate::TestBed;
use crate::cloud::{Instance, Preset};

const TAG_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/label/";
const ROLE: &str = "node-role.kubernetes.io/node";
const VERIFIER_CALLS: usize = 2;
/// The AWS SDK's standard retries.
const ATTEMPTS: u32 = 3;
const LONGEST_BACKOFF: Duration = Duration::from_secs(20);

pub(super) async fn run(bench: &Bench, cell: Cell) -> Result<Run> {
    let bed = bench.empty_bed().await?;
    let kops = Kops {
        bed: &bed,
        http: reqwest::Client::builder().no_proxy().build()?,
    };
    let tag = |instance: &mut Instance| {
        instance
            .tags
            .insert(format!("{TAG_PREFIX}{ROLE}"), String::new());
    };
    let instances: Vec<_> = (0..cell.nodes)
        .map(|_| bed.cloud.launch_with(tag))
        .collect();
    let watch = bed.plane.watch_nodes().await?;
    let prefix = format!("--node-label-tag-prefix={TAG_PREFIX}");
    let running = bench.start_warm(&bed, cell, &[&prefix]).await?;

    let launched = |index: usize| running.since + GAP * index as u32;
    let (queue, queued) = unbounded_channel();
    let boots = instances.iter().enumerate().map(async |(index, instance)| {
        tokio::time::sleep_until(launched(index).into()).await;
        kops.verify(instance).await?;
        let node = bed.fleet.boot_on(instance, &cell.fleet.boot()).await?;
        anyhow::Ok(queue.send(node.name)?)
    });
    let done_at = || -> Vec<Option<Instant>> {
        let nodes = by_name(&watch);
        let done = |instance: &Instance| {
            let node = nodes.get(&instance.id)?;
            Some(node.initialized?.max(node.role_labelled?))
        };
        instances.iter().map(done).collect()
    };
    let limit = bench.options.limit_or(match cell.cloud {
        Preset::Blackout => Duration::from_secs(10),
        // Twice what kops's own calls take at the healthy refill rate.
        _ => Duration::from_millis(300 * cell.nodes as u64).max(Duration::from_secs(30)),
    });
    tokio::select! {
        Err(error) = try_join_all(boots) => return Err(error),
        Err(error) = kops.label_nodes(&queue, queued) => return Err(error),
        waited = running.wait(limit, async || done_at().iter().all(Option::is_some)) => waited?,
    };

    let times = done_at().into_iter().enumerate();
    let times = times.filter_map(|(index, done)| Some(done? - launched(index)));
    let mut run = Run::new(cell, running.since.elapsed(), times.collect());
    run.deleted = watch.deleted().len();
    run.cost = Some(running.cost(&bed).await?);
    Ok(run)
}

struct Kops<'a> {
    bed: &'a TestBed,
    http: reqwest::Client,
}

impl Kops<'_> {
    /// A node asks until the verifier lets it through.
    async fn verify(&self, instance: &Instance) -> Result<()> {
        for _ in 0..VERIFIER_CALLS {
            self.describe(&instance.id, u32::MAX).await?;
        }
        Ok(())
    }

    /// One worker, with its cache on: a Node costs one lookup however often it changes.
    async fn label_nodes(
        &self,
        queue: &UnboundedSender<String>,
        mut queued: UnboundedReceiver<String>,
    ) -> Result<()> {
        let nodes = self.bed.plane.nodes();
        let label = Patch::Merge(json!({"metadata": {"labels": {ROLE: ""}}}));
        while let Some(name) = queued.recv().await {
            if !self.describe(&name, ATTEMPTS).await? {
                queue.send(name)?;
            } else if let Some(node) = nodes.get_metadata_opt(&name).await?
                && !node.metadata.labels.unwrap_or_default().contains_key(ROLE)
            {
                nodes
                    .patch_metadata(&name, &Default::default(), &label)
                    .await?;
            }
        }
        Ok(())
    }

    /// Whether one of the attempts was answered.
    async fn describe(&self, id: &str, attempts: u32) -> Result<bool> {
        for attempt in 0..attempts {
            if attempt > 0 {
                let ceiling = Duration::from_secs(1 << attempt.min(5)).min(LONGEST_BACKOFF);
                tokio::time::sleep(ceiling.mul_f64(fastrand::f64())).await;
            }
            let request = (self.http.post(self.bed.cloud.endpoint()))
                .header("Authorization", "AWS4-HMAC-SHA256 Credential=AKIAKOPS/")
                .body(format!(
                    "Action=DescribeInstances&Version=2016-11-15&InstanceId.1={id}"
                ));
            let response = request.send().await?;
            let answered = response.status().is_success();
            response.bytes().await?;
            if answered {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
