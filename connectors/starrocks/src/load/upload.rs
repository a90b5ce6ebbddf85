//! The one task that sends the writers' bodies, because a label takes one request at a time.
//! On Doris it takes only one in all, of which they are the pieces.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use culvert_connector::{Attempt, Error, Result, tasks};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::headers::LoadHeaders;
use crate::client::{Client, Commit, Transaction};
use crate::flavor::Flavor;
use crate::labels::{Claim, Survey, numbered_label};
use crate::staging::StagingTable;

/// With the one being sent and one in each writer, this bounds the memory of a load.
const WAITING_BODIES: usize = 2;
/// How long an abort waits for a transaction that is being begun.
const BEGINNING_TIME: Duration = Duration::from_secs(3);

/// Which transaction takes the rows.
#[derive(Debug, Clone)]
pub enum Destination {
    /// One under a numbered label, whose commit publishes them.
    Shared { table: String, claim: Arc<Claim> },
    /// One on a staging table, under a label that nobody else uses. It is one of many if workers load that table.
    Private { staging: StagingTable, label: String },
}

#[derive(Debug)]
pub enum Uploaded {
    NoRows,
    Rows(Transaction),
    /// Another attempt has committed the key, so the rows were thrown away.
    Needless,
}

/// The writers' end.
#[derive(Debug, Clone)]
pub struct Outbox {
    bodies: mpsc::Sender<Vec<u8>>,
    exchange: Arc<Exchange>,
}

/// What the task shares with the writers' end.
#[derive(Debug, Default)]
struct Exchange {
    spare_buffers: Mutex<Vec<Vec<u8>>>,
    failure: OnceLock<Error>,
    /// The writers are also gone when an upload is dropped, a moment before its task stops.
    is_complete: AtomicBool,
    /// Held while the task begins its transaction.
    beginning: tokio::sync::Mutex<()>,
}

impl Outbox {
    /// Waits while the server is behind. Gives an empty buffer in return.
    pub async fn send(&self, body: Vec<u8>) -> Result<Vec<u8>> {
        if self.bodies.send(body).await.is_err() {
            return Err(self
                .exchange
                .failure
                .get()
                .cloned()
                .unwrap_or_else(|| Error::transient("the load was stopped")));
        }
        Ok(self.exchange.spare_buffers.lock().pop().unwrap_or_default())
    }
}

/// Dropping it stops the task.
#[derive(Debug)]
pub struct Sending {
    task: tokio::sync::Mutex<AbortOnDropHandle<Result<Uploaded>>>,
    exchange: Arc<Exchange>,
}

impl Sending {
    /// Waits for a `begin` that is under way. Landing after the abort, it would leave a transaction open.
    pub async fn stop(&self) {
        let _beginning = tokio::time::timeout(BEGINNING_TIME, self.exchange.beginning.lock()).await;
        let mut task = self.task.lock().await;
        if !task.is_finished() {
            task.abort();
            let _ = (&mut *task).await;
        }
    }
}

#[derive(Debug)]
pub struct Upload {
    outbox: Outbox,
    pub sending: Arc<Sending>,
}

impl Upload {
    pub fn start(client: Arc<Client>, attempt: Attempt, destination: Destination, headers: LoadHeaders) -> Self {
        let (bodies, inbox) = mpsc::channel(WAITING_BODIES);
        let exchange = Arc::<Exchange>::default();
        let sender = Sender { client, attempt, destination, headers, inbox, exchange: Arc::clone(&exchange) };
        let task = AbortOnDropHandle::new(tasks::spawn(sender.run())).into();
        let sending = Arc::new(Sending { task, exchange: Arc::clone(&exchange) });
        Self { outbox: Outbox { bodies, exchange }, sending }
    }

    pub fn outbox(&self) -> Outbox {
        self.outbox.clone()
    }

    /// Returns once every writer is gone and its bodies have been sent.
    pub async fn finish(self) -> Result<Uploaded> {
        self.outbox.exchange.is_complete.store(true, Ordering::Release);
        drop(self.outbox);
        let mut task = self.sending.task.lock().await;
        (&mut *task).await?
    }
}

struct Sender {
    client: Arc<Client>,
    attempt: Attempt,
    destination: Destination,
    headers: LoadHeaders,
    inbox: mpsc::Receiver<Vec<u8>>,
    exchange: Arc<Exchange>,
}

impl Sender {
    async fn run(mut self) -> Result<Uploaded> {
        let outcome = match self.send_all().await {
            Err(error) => unless_needless(&self.client, &self.attempt, error).await.map(|()| Uploaded::Needless),
            uploaded => uploaded,
        };
        match &outcome {
            Ok(_) => while self.inbox.recv().await.is_some() {},
            Err(error) => drop(self.exchange.failure.set(error.clone())),
        }
        outcome
    }

    async fn send_all(&mut self) -> Result<Uploaded> {
        // A transaction that waits for a slow query's first rows would time out.
        let Some(first) = self.inbox.recv().await else {
            return Ok(Uploaded::NoRows);
        };
        match self.client.flavor {
            Flavor::StarRocks => self.send_in_requests(first).await,
            Flavor::Doris => self.send_as_one(first).await,
        }
    }

    async fn send_as_one(&mut self, first: Vec<u8>) -> Result<Uploaded> {
        let Self { client, attempt: Attempt { key, fence, .. }, destination, headers, inbox, exchange } = self;
        let (client, key, fence) = (client.as_ref(), &*key, fence.as_ref());
        let backend = client.retry.run("finding a BE", || client.find_backend()).await?;
        // The end of the body prepares the transaction.
        let later = stream::poll_fn(|context| match inbox.poll_recv(context) {
            Poll::Ready(None) if !exchange.is_complete.load(Ordering::Acquire) => Poll::Pending,
            next => next,
        });
        let pieces = stream::iter([first]).chain(later);
        let in_use = |label: &str| Error::transient(format!("another attempt has taken the label {label}"));
        let (table, claim) = match &*destination {
            Destination::Shared { table, claim } => (table, claim),
            Destination::Private { staging, label } => {
                let loaded = client.precommit(&backend, label, staging.name(), &headers.load, pieces).await?;
                return loaded.map(Uploaded::Rows).ok_or_else(|| in_use(label));
            }
        };
        let Some(number) = client.retry.run("choosing a label", || claim.choose(client, key, fence)).await? else {
            return Ok(Uploaded::Needless);
        };
        let label = numbered_label(key, number);
        let loaded = client.precommit(&backend, &label, table, &headers.load, pieces).await?;
        claim.settle(loaded.is_some());
        let transaction = loaded.ok_or_else(|| in_use(&label))?;
        let prevails =
            client.retry.run("looking for other attempts", || claim.prevail(client, key, number, fence)).await?;
        Ok(if prevails { Uploaded::Rows(transaction) } else { Uploaded::Needless })
    }

    async fn send_in_requests(&mut self, mut body: Vec<u8>) -> Result<Uploaded> {
        let begun = match &self.destination {
            Destination::Private { staging, .. } if staging.is_of_workers() => self.begin_in_turn().await?,
            _ => self.client.retry.run("beginning a transaction", || self.begin()).await?,
        };
        let Some(mut transaction) = begun else {
            return Ok(Uploaded::Needless);
        };
        loop {
            let bytes = Bytes::from(body);
            self.client.load(&mut transaction, &self.headers.load, bytes.clone()).await?;
            if let Ok(mut buffer) = bytes.try_into_mut().map(Vec::from) {
                buffer.clear();
                self.exchange.spare_buffers.lock().push(buffer);
            }
            match self.inbox.recv().await {
                Some(next) => body = next,
                None => return Ok(Uploaded::Rows(transaction)),
            }
        }
    }

    /// A cluster can have more writers than a database has room for transactions. Each frees its own when it ends.
    async fn begin_in_turn(&self) -> Result<Option<Transaction>> {
        let limit = self.client.publish_timeout;
        let begin = || async {
            match self.begin().await {
                Err(error) if error.message().contains("current running txns on db") => Ok(None),
                begun => begun.map(Some),
            }
        };
        self.client.poll(limit, begin).await?.ok_or_else(|| {
            Error::transient(format!("the database has had no room for another transaction for {} s", limit.as_secs()))
                .with_help("raise the FEs' `max_running_txn_num_per_db`, or `publish_timeout_sec` to wait longer")
        })
    }

    async fn begin(&self) -> Result<Option<Transaction>> {
        let Self { client, attempt, headers, .. } = self;
        let _beginning = self.exchange.beginning.lock().await;
        match &self.destination {
            Destination::Shared { table, claim } => {
                claim.take(client, &attempt.key, table, &headers.begin, attempt.fence.as_ref()).await
            }
            Destination::Private { staging, label } => staging.begin(client, label, &headers.begin).await.map(Some),
        }
    }
}

/// Commits a prepared transaction on a staging table.
pub async fn fill_staging(client: &Client, Transaction { label, id, .. }: &Transaction) -> Result<()> {
    match client.retry.run("filling the staging table", || client.commit(label, *id, "commit_staging")).await? {
        Commit::Done => Ok(()),
        _ => Err(Error::transient(format!("the transaction {label} has been rolled back"))),
    }
}

/// Another attempt breaks this one's load when it takes over or clears up. Then the cause to report
/// is that this attempt is superseded, or there is nothing to report, because the key is committed.
pub async fn unless_needless(client: &Client, attempt: &Attempt, error: Error) -> Result<()> {
    if Survey::take(client, &attempt.key, 0).await.is_ok_and(|survey| survey.committed.is_some()) {
        return Ok(());
    }
    attempt.fence.confirm().await?;
    Err(error.context(format!("cannot load {}", client.target())))
}
