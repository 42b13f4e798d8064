//! A collection followed for ever: list, watch from there, and list again when the server has forgotten.
//!
//! Each watch is asked to end after a short while, so one that outlives that has gone silent and is
//! replaced. Failures are reported and retried with backoff.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http::header::{ACCEPT, ACCEPT_ENCODING};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::{Backoff, Cluster, Detail, Error, Object, Page, Request, Target};

const WATCH_LENGTH: Duration = Duration::from_secs(25);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// A right that is missing tends to stay so, and each try is a line in the audit log.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(5);
/// A watch that ends sooner than this did not work, and the next one waits.
const SHORTEST_GOOD_WATCH: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    /// A list begins. An earlier one that never reached `Synced` is void.
    Listing,
    Listed(Object),
    /// The list is whole: what it did not name is gone.
    Synced,
    /// Added or modified.
    Changed(Object),
    /// Deleted, or no longer selected; as it last was.
    Deleted(Object),
    /// Changes may go unseen until the next `Synced` or `Resumed`.
    Failed(Error),
    /// The watch goes on from where it failed, and will miss nothing.
    Resumed,
}

impl Cluster {
    /// Follows the collection `target`, which may have selectors, until the stream is dropped.
    pub fn watch(&self, target: &Target, detail: Detail) -> BoxStream<'static, WatchEvent> {
        let watcher = Watcher {
            cluster: self.clone(),
            target: target.clone(),
            detail,
            resource_version: String::new(),
            ready: VecDeque::new(),
            backoff: Backoff::default(),
            pause: Duration::ZERO,
            failing: false,
        };
        stream::unfold((watcher, Stage::List), |(mut watcher, mut stage)| async move {
            loop {
                if let Some(event) = watcher.ready.pop_front() {
                    return Some((event, (watcher, stage)));
                }
                stage = watcher.step(stage).await;
            }
        })
        .boxed()
    }
}

enum Stage {
    List,
    Listing(BoxStream<'static, Result<Page, Error>>),
    Watch,
    Watching { lines: BoxStream<'static, io::Result<String>>, since: Instant },
}

struct Watcher {
    cluster: Cluster,
    target: Target,
    detail: Detail,
    resource_version: String,
    ready: VecDeque<WatchEvent>,
    backoff: Backoff,
    /// Before the next request.
    pause: Duration,
    failing: bool,
}

impl Watcher {
    async fn step(&mut self, stage: Stage) -> Stage {
        if !self.pause.is_zero() {
            sleep(std::mem::take(&mut self.pause)).await;
        }
        match stage {
            Stage::List => {
                self.ready.push_back(WatchEvent::Listing);
                Stage::Listing(self.cluster.pages(&self.target, self.detail))
            }
            Stage::Listing(mut pages) => match pages.next().await {
                Some(Ok(page)) => {
                    self.resource_version = page.resource_version;
                    self.ready.extend(page.objects.into_iter().map(WatchEvent::Listed));
                    Stage::Listing(pages)
                }
                Some(Err(error)) => self.fail(error, Stage::List),
                None => {
                    self.failing = false;
                    self.ready.push_back(WatchEvent::Synced);
                    Stage::Watch
                }
            },
            Stage::Watch => match self.open().await {
                Ok(lines) => {
                    if std::mem::take(&mut self.failing) {
                        self.ready.push_back(WatchEvent::Resumed);
                    }
                    Stage::Watching { lines, since: Instant::now() }
                }
                Err(error) if error.code() == Some(410) => self.end(Instant::now(), Stage::List),
                // A position that is ahead of the server's, as after a restore, is a 504.
                Err(error) if error.is_transient() && error.code() != Some(504) => {
                    self.fail(error, Stage::Watch)
                }
                Err(error) => self.fail(error, Stage::List),
            },
            Stage::Watching { mut lines, since } => match timeout(LONGEST_SILENCE, lines.next()).await {
                Ok(Some(Ok(line))) => match self.read(&line) {
                    Ok(()) => Stage::Watching { lines, since },
                    Err(error) if error.code() == Some(410) => self.end(since, Stage::List),
                    Err(error) => self.fail(error, Stage::List),
                },
                // Proxies cut long connections. If the server is gone, the next request will tell.
                Ok(Some(Err(_)) | None) => self.end(since, Stage::Watch),
                Err(_) => self.fail(Error::silent(LONGEST_SILENCE), Stage::Watch),
            },
        }
    }

    fn fail(&mut self, error: Error, next: Stage) -> Stage {
        let least = if error.is_forbidden() { Some(FORBIDDEN_PAUSE) } else { error.retry_after() };
        self.pause = self.backoff.pause().max(least.unwrap_or_default());
        self.failing = true;
        self.ready.push_back(WatchEvent::Failed(error));
        next
    }

    fn end(&mut self, since: Instant, next: Stage) -> Stage {
        if since.elapsed() < SHORTEST_GOOD_WATCH {
            self.pause = self.backoff.pause();
        } else {
            self.backoff.reset();
        }
        next
    }

    async fn open(&mut self) -> Result<BoxStream<'static, io::Result<String>>, Error> {
        let target = (self.target.clone())
            .with("watch", "true")
            .with("allowWatchBookmarks", "true")
            .with("resourceVersion", &self.resource_version)
            .with("timeoutSeconds", WATCH_LENGTH.as_secs().to_string());
        // A compressed watch is one gzip member for each event, of which the client reads only the first.
        let mut request = Request::get(target.url()?).header(ACCEPT_ENCODING, "identity");
        if self.detail == Detail::Metadata {
            request = request.header(ACCEPT, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        }
        let response = timeout(OPEN_TIMEOUT, self.cluster.open(&request)).await;
        let body = response.map_err(|_| Error::silent(OPEN_TIMEOUT))??.into_body();
        Ok(body.into_data_stream().map_err(io::Error::other).into_async_read().lines().boxed())
    }

    fn read(&mut self, line: &str) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let line: Line<'_> = serde_json::from_str(line)?;
        if line.r#type == "ERROR" {
            return Err(Error::refused(500, line.object.get().as_bytes(), None));
        }
        let object = Object::read(line.object, "{")?;
        self.resource_version.clone_from(&object.metadata.resource_version);
        match line.r#type {
            "ADDED" | "MODIFIED" => self.ready.push_back(WatchEvent::Changed(object)),
            "DELETED" => self.ready.push_back(WatchEvent::Deleted(object)),
            _ => {}
        }
        Ok(())
    }
}
