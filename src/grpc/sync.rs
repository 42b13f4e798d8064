//! The Sync call.
//!
//! One task takes requests into the policy set as they come, whether or not the client reads. It
//! compiles only when the client has room for a response, so a slow reader gets the latest state.

use std::sync::Arc;

use futures::StreamExt;
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::compile::abridge;
use super::service::{Responses, Service};
use super::{convert, pb};
use crate::compile::{self, Live, Manifest, Options, PolicySet};
use crate::diagnostic::{Diagnostic, ObjectRef};

/// How many waiting requests are taken in at once.
const BATCH: usize = 256;

type Sender = mpsc::Sender<Result<pb::SyncResponse, Status>>;

pub async fn call(
    service: &Service,
    requests: Streaming<pb::SyncRequest>,
) -> Result<Responses<pb::SyncResponse>, Status> {
    let (sender, receiver) = mpsc::channel(1);
    let service = service.clone();
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(status) = serve(&service, requests, &sender).await {
            // Nobody is left to tell if this fails.
            drop(sender.send(Err(status)).await);
        }
    }));
    let responses = futures::stream::unfold((receiver, task), |(mut receiver, task)| async {
        Some((receiver.recv().await?, (receiver, task)))
    });
    Ok(responses.boxed())
}

struct Session {
    set: PolicySet,
    revision: u64,
    synced: bool,
    /// Whether a request awaits its answer.
    owes_answer: bool,
    notes: Vec<Diagnostic>,
}

async fn serve(
    service: &Service,
    requests: Streaming<pb::SyncRequest>,
    sender: &Sender,
) -> Result<(), Status> {
    let mut batches = requests.ready_chunks(BATCH);
    let mut catalogs = service.catalogs.subscribe();
    let Some(first) = batches.next().await else { return Ok(()) };
    let first = first.into_iter().collect::<Result<Vec<_>, _>>()?;
    let options = Options::try_from(first.first().and_then(|it| it.options.clone()).unwrap_or_default())?;
    let set = PolicySet::new(options, service.catalog()?)?;
    let session =
        Box::new(Session { set, revision: 0, synced: false, owes_answer: false, notes: Vec::new() });
    let mut session = service.compute(move || session.take(first)).await??;

    let (mut is_open, mut discovery_changed) = (true, false);
    while is_open || session.owes_answer {
        let is_due = session.owes_answer || (session.synced && discovery_changed);
        tokio::select! {
            biased;
            room = sender.reserve(), if is_due => {
                let Ok(room) = room else { break };
                discovery_changed = false;
                session.set.set_catalog(service.catalog()?);
                let response;
                (session, response) = service.compute(move || session.answer()).await?;
                if let Some(response) = response {
                    room.send(Ok(response));
                }
            }
            batch = batches.next(), if is_open => match batch {
                Some(batch) => {
                    let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
                    session = service.compute(move || session.take(batch)).await??;
                }
                None => is_open = false,
            },
            Ok(()) = catalogs.changed() => discovery_changed = true,
        }
    }
    Ok(())
}

impl Session {
    fn take(mut self: Box<Self>, requests: Vec<pb::SyncRequest>) -> Result<Box<Self>, Status> {
        for request in requests {
            // Deletes go first: a request that has both replaces the object, and no route is lost.
            for object in request.deletes {
                let pb::ObjectRef { api_version, kind, namespace, name } = object;
                let object = ObjectRef { api_version, kind, namespace, name };
                if !self.set.remove(&object) && self.notes.len() < BATCH {
                    self.notes.push(
                        Diagnostic::info("not-in-set", "it cannot be deleted, as the set does not hold it")
                            .about(object),
                    );
                }
            }
            for (index, text) in request.upserts.iter().enumerate() {
                let manifest = Manifest::read(text)
                    .map_err(|error| convert::unreadable(format!("upserts[{index}]"), &error))?;
                manifest.0.into_iter().try_for_each(|item| self.set.upsert(item))?;
            }
            if !request.live.is_empty() {
                self.set
                    .set_live(Live::read(&request.live, self.set.options()).map_err(compile::Error::from)?);
            }
            self.revision = request.revision;
            self.synced |= request.synced;
            self.owes_answer = self.synced;
        }
        Ok(self)
    }

    /// The response, unless nobody asked and nothing changed.
    fn answer(mut self: Box<Self>) -> (Box<Self>, Option<pb::SyncResponse>) {
        let update = self.set.update();
        if !std::mem::take(&mut self.owes_answer) && !update.changed && update.policies.is_empty() {
            return (self, None);
        }
        let mut response = pb::SyncResponse {
            revision: self.revision,
            configurations: update.changed.then(|| Arc::as_ref(&update.configurations).into()),
            policies: convert::each(update.policies),
            diagnostics: convert::each(self.notes.drain(..).chain(update.diagnostics)),
        };
        abridge(response.encoded_len(), &mut response.policies, &mut response.diagnostics);
        (self, Some(response))
    }
}
