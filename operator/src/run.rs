//! The life of the process: start, stand by, lead, stop.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::Event;
use kube::{Client, Config};
use parking_lot::{Mutex, RwLock};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::api::{self, Api};
use crate::cloud::{self, Aws, Limiter};
use crate::config::Settings;
use crate::context::Context;
use crate::leader::{Elector, Fence};
use crate::nodes::{self, DeletionBudget, Events, Fleet, Lane};
use crate::observe::server::{self, Endpoints};
use crate::observe::{Health, Metrics, Traces, logs};
use crate::{dry_run, groups, watch};

/// How long writes in flight may take after SIGTERM. New Nodes wait for the standby meanwhile.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

/// Each of these runs for ever, so one that ends has panicked.
type Tasks = JoinSet<()>;

pub async fn run(settings: Settings) -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let stop = stop_signal()?;
    let config = api::load_config(&settings.flags).await?;
    let client =
        || Client::try_from(config.clone()).context("cannot use the kubeconfig's credentials");
    let (api_client, lease_client) = (client()?, client()?);
    let traces = Traces::from_environment()?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        api_server = config.cluster_url.host(),
        "starting"
    );
    for note in &settings.ignored {
        tracing::warn!("cloud config: {note}");
    }

    let mut tasks = Tasks::new();
    let endpoints = stand_by(&settings, &config, &mut tasks).await?;
    let fence = Arc::new(Fence::default());
    let election = &settings.flags.election;
    let mut elector = (election.enabled && !settings.flags.dry_run).then(|| {
        Elector::new(
            lease_client,
            election.clone(),
            fence.clone(),
            endpoints.health.clone(),
        )
    });

    let prepare = async {
        let prepared = context(settings, api_client, fence.clone(), traces, &endpoints).await;
        endpoints.health.note_started();
        match &mut elector {
            Some(elector) => elector.acquire().await,
            // In a dry run the fence stays shut, so not even a bug can write.
            None if prepared.0.dry_run.is_some() => {}
            None => fence.open_for_good(),
        }
        prepared
    };
    let (context, event_inbox) = tokio::select! {
        prepared = prepare => prepared,
        () = stop.cancelled() => return Ok(()),
        _ = tasks.join_next() => return Err(task_ended()),
    };

    endpoints.acting.get_or_init(|| context.clone());
    context.metrics.leader.set(1);
    let mut workers = start_controllers(&context, config, event_inbox, &stop, &mut tasks)?;
    let finished = async {
        if context.dry_run.is_some() {
            return stop
                .run_until_cancelled(dry_run::report(&context))
                .await
                .unwrap_or(Ok(()));
        }
        stop.cancelled().await;
        tracing::info!("stopping");
        let drained = async { while workers.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(DRAIN_DEADLINE, drained).await;
        Ok(())
    };
    let deposed = async {
        match &mut elector {
            Some(elector) => elector.hold().await,
            None => std::future::pending().await,
        }
    };
    // Returning drops the task sets, which cancels whatever is in flight.
    let result = tokio::select! {
        result = finished => result,
        why = deposed => return Err(why),
        _ = tasks.join_next() => Err(task_ended()),
    };
    workers.shutdown().await;
    tasks.shutdown().await;
    if let Some(elector) = &mut elector {
        elector.release().await;
    }
    context.traces.flush().await;
    result
}

/// What every replica does: keep the cache of Nodes warm and answer probes.
async fn stand_by(
    settings: &Settings,
    config: &Config,
    tasks: &mut Tasks,
) -> Result<Arc<Endpoints>> {
    let flags = &settings.flags;
    let (fleet, health) = (Arc::new(Fleet::default()), Arc::new(Health::default()));
    let endpoints = Arc::new(Endpoints {
        metrics: Arc::new(Metrics::new(&flags.election.name)),
        health: health.clone(),
        fleet: fleet.clone(),
        acting: OnceLock::new(),
    });
    // A dry run is often started beside the operator that has the port.
    if !flags.dry_run {
        tasks.spawn(server::serve(
            server::bind(flags.metrics_bind_address).await?,
            endpoints.clone(),
        ));
    }
    let contacted = health.clone();
    let client = watch::client(config.clone(), move || contacted.note_watch_contact())?;
    tasks.spawn(fleet.follow(client, flags.node_selector.clone(), flags.dry_run, health));
    Ok(endpoints)
}

async fn context(
    settings: Settings,
    client: Client,
    fence: Arc<Fence>,
    traces: Traces,
    Endpoints {
        metrics,
        health,
        fleet,
        ..
    }: &Endpoints,
) -> (Arc<Context>, mpsc::Receiver<Event>) {
    let flags = &settings.flags;
    let region = match &settings.region {
        Some(region) => region.clone(),
        None => cloud::identity::region().await,
    };
    tracing::info!(?region, cluster_id = settings.cluster_id, "configured");
    let limiter = Arc::new(Limiter::new(flags.cloud_qps, flags.cloud_burst));
    let tag_prefix = flags
        .node_label_tag_prefix
        .clone()
        .filter(|prefix| !prefix.is_empty());
    let (events, event_inbox) = Events::new();
    let context = Context {
        aws: Aws::new(
            &region,
            settings.role_arn.as_deref(),
            tag_prefix,
            limiter.clone(),
            metrics.clone(),
        )
        .await,
        api: Api::new(client, flags, fence, metrics.clone(), health.clone()),
        cluster_id: settings
            .cluster_id
            .clone()
            .map_or_else(OnceLock::new, OnceLock::from),
        fleet: fleet.clone(),
        events,
        deletions: Mutex::new(DeletionBudget::new(
            flags.node_deletion_grace,
            flags.max_node_deletions,
        )),
        dry_run: flags.dry_run.then(Mutex::default),
        limiter,
        inventory: Mutex::default(),
        lookup_wanted: Notify::new(),
        topology: Mutex::default(),
        topology_wanted: Notify::new(),
        zone_ids: RwLock::default(),
        zone_ids_wanted: Notify::new(),
        metrics: metrics.clone(),
        health: health.clone(),
        traces,
        region,
        settings,
    };
    (Arc::new(context), event_inbox)
}

/// Returns the workers, which end by themselves after `stop`.
fn start_controllers(
    context: &Arc<Context>,
    config: Config,
    event_inbox: mpsc::Receiver<Event>,
    stop: &CancellationToken,
    tasks: &mut Tasks,
) -> Result<JoinSet<()>> {
    let Settings { flags, policy, .. } = &context.settings;
    let maintainers = match flags.concurrent_node_status_updates {
        0 => flags.concurrent_node_syncs,
        count => count,
    };
    let mut workers = JoinSet::new();
    for (lane, count) in [
        (Lane::Initialization, flags.concurrent_node_syncs),
        (Lane::Maintenance, maintainers),
    ] {
        for _ in 0..count {
            workers.spawn(nodes::worker::run(context.clone(), lane, stop.clone()));
        }
    }
    context.fleet.start_work();
    tasks.spawn(nodes::worker::timers(context.clone()));
    tasks.spawn(nodes::events::publish(context.clone(), event_inbox));
    tasks.spawn(cloud::lookups::run(context.clone()));
    tasks.spawn(cloud::lookups::refresh(context.clone()));
    tasks.spawn(cloud::identity::cluster_id(context.clone()));
    tasks.spawn(logs::progress(context.clone()));
    if policy.controllers.node {
        tasks.spawn(cloud::optional::zone_ids(context.clone()));
        tasks.spawn(cloud::optional::topology(context.clone()));
    }
    if policy.controllers.groups && !flags.dry_run {
        tasks.spawn(groups::run(context.clone(), watch::client(config, || ())?));
    }
    Ok(workers)
}

fn stop_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        trigger.cancel();
    });
    Ok(stop)
}

fn task_ended() -> anyhow::Error {
    anyhow!("a task failed, which is a bug; exiting so as to start afresh")
}
