//! Watches that survive silence, expired resource versions and API server restarts.

mod overlapped;

use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::client::ClientBuilder;
use kube::{Api, Client, Config, Resource};
use kube_runtime::watcher::{self, Error, Event};
use serde::de::DeserializeOwned;
use tower::util::MapResponseLayer;

pub use overlapped::overlapped;

use crate::model::WATCH_SECONDS;
use crate::retry::Backoff;

pub type Events<K> = BoxStream<'static, watcher::Result<Event<K>>>;

/// For list pages, which kube gives no deadline.
const READ_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
const FIRST_RETRY: Duration = Duration::from_millis(200);

/// A client with connections of its own. A quiet watch and a dead one look alike from above, so
/// `on_contact` is called whenever the server accepts a list or a watch.
pub fn client(
    mut config: Config,
    on_contact: impl Fn() + Clone + Send + 'static,
) -> kube::Result<Client> {
    config.read_timeout = Some(READ_DEADLINE);
    config.reset_reader_on_write = true;
    let layer = MapResponseLayer::new(move |response: http::Response<_>| {
        if response.status().is_success() {
            on_contact();
        }
        response
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer).build())
}

/// kube's watcher: a whole list, then the changes since.
pub fn sequential<K>(api: Api<K>, config: watcher::Config) -> Events<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher::watcher(api, config).boxed()
}

/// Hands each event and error from `start`'s watch to `handle`, until that returns false.
pub async fn follow<K: Clone>(
    start: fn(Api<K>, watcher::Config) -> Events<K>,
    api: Api<K>,
    selector: Option<&str>,
    longest_retry: Duration,
    mut handle: impl FnMut(Result<Event<K>, &Error>) -> bool,
) {
    let mut config = watcher::Config::default().timeout(WATCH_SECONDS);
    config.label_selector = selector
        .filter(|selector| !selector.is_empty())
        .map(str::to_owned);
    let mut backoff = Backoff::new(FIRST_RETRY, longest_retry);
    loop {
        let mut events = start(api.clone(), config.clone());
        let mut listed = false;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    listed |= matches!(event, Event::InitDone);
                    // Until then the list may yet fail, as it did before.
                    if listed && matches!(event, Event::Apply(_) | Event::Delete(_)) {
                        backoff.reset();
                    }
                    if !handle(Ok(event)) {
                        return;
                    }
                }
                Err(error) => {
                    if !handle(Err(&error)) {
                        return;
                    }
                    backoff.wait().await;
                    if needs_new_list(&error) {
                        break;
                    }
                }
            }
        }
    }
}

fn needs_new_list(error: &Error) -> bool {
    match error {
        Error::InitialListFailed(_) | Error::NoResourceVersion | Error::WatchError(_) => true,
        // kube would retry these for ever: an expired version, and one from the future after etcd
        // was restored.
        Error::WatchStartFailed(kube::Error::Api(status)) => matches!(status.code, 404 | 410 | 504),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use k8s_openapi::api::core::v1::Node;
    use kube::client::Body;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn changes_during_a_list_that_keeps_failing_do_not_hasten_its_retries() {
        let unused = |_| std::future::pending::<Result<http::Response<Body>, Infallible>>();
        let api = Api::<Node>::all(Client::new(tower::service_fn(unused), "default"));
        let start = |_, _| {
            let change = Ok(Event::Apply(Node::default()));
            futures::stream::iter([Ok(Event::Init), change, Err(Error::NoResourceVersion)]).boxed()
        };
        let mut lists = 0;
        let following = follow(start, api, None, Duration::from_secs(4), |event| {
            lists += usize::from(matches!(event, Ok(Event::Init)));
            true
        });
        let _ = tokio::time::timeout(Duration::from_secs(60), following).await;
        assert!((10..50).contains(&lists), "{lists} lists in a minute");
    }
}
