//! A watch that starts at the first page of its list, where kube's starts after the last.
//!
//! Workers write while the pages arrive. A watch that starts later must catch up on all of that,
//! and the API server ends a watch that falls behind, then copies the whole backlog for each retry.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use kube::api::{ListParams, ObjectList, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use kube_runtime::watcher::{Config, Error, Event, Result};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Events, WATCH_SECONDS};

const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);

/// The events of kube's watcher, except that `Apply` and `Delete` may come before `InitDone`. It
/// lists only once, so it is to be dropped after an error that needs a new list.
pub fn overlapped<K>(api: Api<K>, config: Config) -> Events<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let start = async move {
        let list = ListParams {
            label_selector: config.label_selector.clone(),
            limit: config.page_size,
            ..ListParams::default()
        };
        let first = api.list(&list).await.map_err(Error::InitialListFailed)?;
        let version = first.metadata.resource_version.clone();
        let watch = Watch {
            api: api.clone(),
            params: WatchParams {
                label_selector: config.label_selector,
                timeout: config.timeout,
                ..WatchParams::default()
            },
            version: version.ok_or(Error::NoResourceVersion)?,
            connection: None,
        };
        let changes = stream::unfold(watch, async |mut watch| Some((watch.next().await, watch)));
        Ok(merge(objects(api, list, first).boxed(), changes.boxed()))
    };
    let events = stream::once(start).try_flatten();
    stream::iter([Ok(Event::Init)]).chain(events).boxed()
}

/// Those of the `first` page, and of the pages after it.
fn objects<K>(api: Api<K>, list: ListParams, first: ObjectList<K>) -> impl Stream<Item = Result<K>>
where
    K: Clone + Debug + DeserializeOwned,
{
    let later = stream::try_unfold(first.metadata.continue_, move |token| {
        let (api, list) = (api.clone(), list.clone());
        async move {
            let Some(token) = token.filter(|token| !token.is_empty()) else {
                return Ok(None);
            };
            let page = api.list(&list.continue_token(&token)).await;
            let page = page.map_err(Error::InitialListFailed)?;
            Ok(Some((page.items, page.metadata.continue_)))
        }
    });
    let pages = stream::iter([Ok(first.items)]).chain(later);
    (pages.map_ok(|page| stream::iter(page.into_iter().map(Ok)))).try_flatten()
}

/// The changes since `version`, over one connection after another.
struct Watch<K> {
    api: Api<K>,
    params: WatchParams,
    version: String,
    connection: Option<BoxStream<'static, kube::Result<WatchEvent<K>>>>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watch<K> {
    async fn next(&mut self) -> Result<Event<K>> {
        loop {
            let Some(connection) = &mut self.connection else {
                let connect = self.api.watch(&self.params, &self.version);
                if let Ok(connected) = timeout(LONGEST_SILENCE, connect).await {
                    self.connection = Some(connected.map_err(Error::WatchStartFailed)?.boxed());
                }
                continue;
            };
            let Ok(Some(event)) = timeout(LONGEST_SILENCE, connection.next()).await else {
                self.connection = None;
                continue;
            };
            match event.map_err(Error::WatchFailed)? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    return self.advance_to(object).map(Event::Apply);
                }
                WatchEvent::Deleted(object) => return self.advance_to(object).map(Event::Delete),
                WatchEvent::Bookmark(mark) => self.version = mark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(Error::WatchError(status.boxed())),
            }
        }
    }

    fn advance_to(&mut self, object: K) -> Result<K> {
        self.version = object.resource_version().ok_or(Error::NoResourceVersion)?;
        Ok(object)
    }
}

/// The time from the first page to the last.
struct Overlap<K> {
    listed: BoxStream<'static, Result<K>>,
    changes: Events<K>,
    /// Every page is as old as the first, so whatever the watch has said of a name is newer.
    seen: HashSet<String>,
    /// Kept for later, since the pause that follows an error would hold up the list.
    watch_error: Option<Error>,
}

fn merge<K>(listed: BoxStream<'static, Result<K>>, changes: Events<K>) -> Events<K>
where
    K: Resource + Send + 'static,
{
    let overlap = Overlap {
        listed,
        changes,
        seen: HashSet::new(),
        watch_error: None,
    };
    let parts = stream::unfold(Some(overlap), async |overlap| {
        let mut overlap = overlap?;
        Some(match overlap.next().await {
            Some(event) => (stream::iter([event]).boxed(), Some(overlap)),
            None => (overlap.finish(), None),
        })
    });
    parts.flatten().boxed()
}

impl<K: Resource + Send + 'static> Overlap<K> {
    /// `None` once the list has ended.
    async fn next(&mut self) -> Option<Result<Event<K>>> {
        loop {
            tokio::select! {
                listed = self.listed.next() => match listed? {
                    Ok(object) if self.seen.insert(object.name_any()) => {
                        return Some(Ok(Event::InitApply(object)));
                    }
                    Ok(_outdated) => {}
                    Err(error) => return Some(Err(error)),
                },
                Some(change) = self.changes.next(), if self.watch_error.is_none() => match change {
                    Ok(change) => return Some(Ok(self.note(change))),
                    Err(error) => self.watch_error = Some(error),
                },
            }
        }
    }

    /// A change that comes before its page stands in for the entry on that page.
    fn note(&mut self, change: Event<K>) -> Event<K> {
        match change {
            Event::Apply(object) if self.seen.insert(object.name_any()) => Event::InitApply(object),
            Event::Delete(object) => {
                self.seen.insert(object.name_any());
                Event::Delete(object)
            }
            other => other,
        }
    }

    fn finish(self) -> Events<K> {
        let end = [Some(Ok(Event::InitDone)), self.watch_error.map(Err)];
        let end = stream::iter(end.into_iter().flatten());
        end.chain(self.changes).boxed()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::FutureExt;
    use futures::channel::mpsc::{UnboundedSender, unbounded};
    use k8s_openapi::api::core::v1::Node;
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    struct Feed {
        list: UnboundedSender<Result<Node>>,
        watch: UnboundedSender<Result<Event<Node>>>,
        merged: Events<Node>,
    }

    fn node(name: &str, version: u32) -> Node {
        let mut node = Node::default();
        node.metadata.name = Some(name.into());
        node.metadata.resource_version = Some(version.to_string());
        node
    }

    fn describe(event: Result<Event<Node>>) -> String {
        let id = |node: Node| node.name_any() + &node.resource_version().unwrap();
        match event {
            Ok(Event::InitApply(node)) => format!("listed {}", id(node)),
            Ok(Event::Apply(node)) => format!("changed {}", id(node)),
            Ok(Event::Delete(node)) => format!("deleted {}", id(node)),
            Ok(other) => format!("{other:?}"),
            Err(_) => "error".into(),
        }
    }

    impl Feed {
        fn new() -> Self {
            let ((list, listed), (watch, changes)) = (unbounded(), unbounded());
            let merged = merge(listed.boxed(), changes.boxed());
            Self {
                list,
                watch,
                merged,
            }
        }

        fn lists(&mut self, node: Node) -> Vec<String> {
            self.list.unbounded_send(Ok(node)).unwrap();
            self.drain()
        }

        fn changes(&mut self, change: Result<Event<Node>>) -> Vec<String> {
            self.watch.unbounded_send(change).unwrap();
            self.drain()
        }

        fn ends_list(&mut self) -> Vec<String> {
            self.list.close_channel();
            self.drain()
        }

        fn drain(&mut self) -> Vec<String> {
            std::iter::from_fn(|| self.merged.next().now_or_never()?)
                .map(describe)
                .collect()
        }
    }

    /// Its list has a second page that never comes, and each watch ends after one change.
    async fn serve(request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
        let query = request.uri().query().unwrap().to_owned();
        let asks = |text| query.contains(text);
        let answer = if asks("resourceVersion=4") {
            json!({"type": "MODIFIED", "object": node("b", 5)})
        } else if asks("resourceVersion=5") {
            json!({"type": "DELETED", "object": node("b", 6)})
        } else if asks("watch=") || asks("continue=") {
            std::future::pending().await
        } else {
            json!({"metadata": {"resourceVersion": "4", "continue": "x"}, "items": [node("a", 1)]})
        };
        Ok(http::Response::new(
            format!("{answer}\n").into_bytes().into(),
        ))
    }

    #[tokio::test(start_paused = true)]
    async fn the_watch_starts_at_the_first_page_and_resumes_where_it_ended() {
        let api = Api::<Node>::all(kube::Client::new(tower::service_fn(serve), "default"));
        let events =
            overlapped(api, Config::default()).take_until(tokio::time::sleep(LONGEST_SILENCE));
        let mut events: Vec<_> = events.map(describe).collect().await;
        events.sort();
        assert_eq!(events, ["Init", "deleted b6", "listed a1", "listed b5"]);
    }

    #[test]
    fn changes_arrive_while_the_list_goes_on_and_after_it() {
        let mut feed = Feed::new();
        assert_eq!(feed.lists(node("a", 1)), ["listed a1"]);
        assert_eq!(feed.changes(Ok(Event::Apply(node("a", 5)))), ["changed a5"]);
        assert_eq!(feed.ends_list(), ["InitDone"]);
        assert_eq!(feed.changes(Ok(Event::Apply(node("b", 6)))), ["changed b6"]);
    }

    #[test]
    fn a_late_page_does_not_undo_a_change() {
        let mut feed = Feed::new();
        assert_eq!(feed.changes(Ok(Event::Apply(node("a", 5)))), ["listed a5"]);
        assert!(feed.lists(node("a", 1)).is_empty());
    }

    #[test]
    fn a_late_page_does_not_bring_back_a_deleted_object() {
        let mut feed = Feed::new();
        assert_eq!(
            feed.changes(Ok(Event::Delete(node("a", 5)))),
            ["deleted a5"]
        );
        assert!(feed.lists(node("a", 1)).is_empty());
        assert_eq!(feed.changes(Ok(Event::Apply(node("a", 6)))), ["changed a6"]);
    }

    #[test]
    fn a_watch_that_fails_is_reported_and_resumed_after_the_list() {
        let mut feed = Feed::new();
        assert!(feed.changes(Err(Error::NoResourceVersion)).is_empty());
        assert!(feed.changes(Ok(Event::Apply(node("a", 5)))).is_empty());
        assert_eq!(feed.lists(node("a", 1)), ["listed a1"]);
        assert_eq!(feed.ends_list(), ["InitDone", "error", "changed a5"]);
    }
}
