//! Starts tasks and threads in the caller's span, so that their log lines carry its job, pipeline and task.
//!
//! `connectors/clippy.toml` forbids every other way.
#![expect(clippy::disallowed_methods, reason = "this is where they are wrapped")]

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::{AbortHandle, JoinHandle};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

const LINGERING_TIME: Duration = Duration::from_secs(3);

static LINGERING: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(work.in_current_span())
}

pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    tokio::task::spawn_blocking(in_current_span(work))
}

/// Gives the requests of a dropped writer a few seconds to end. A server finishes a request whose sender has left, so an
/// abort that did not wait for them would miss what they make.
pub fn linger(requests: impl Future<Output = ()> + Send + 'static) {
    if tokio::runtime::Handle::try_current().is_ok() {
        spawn(LINGERING.track_future(tokio::time::timeout(LINGERING_TIME, requests)));
    }
}

/// Waits for all that [`linger`] in this process.
pub async fn lingering_ended() {
    LINGERING.close();
    tokio::time::timeout(LINGERING_TIME, LINGERING.wait()).await.ok();
}

/// For work that another thread runs.
pub fn in_current_span<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let span = Span::current();
    move || span.in_scope(work)
}

/// Tokio's, whose tasks keep the span.
#[derive(Debug)]
pub struct JoinSet<T>(tokio::task::JoinSet<T>);

impl<T: Send + 'static> JoinSet<T> {
    pub fn spawn(&mut self, work: impl Future<Output = T> + Send + 'static) -> AbortHandle {
        self.0.spawn(work.in_current_span())
    }

    pub fn spawn_blocking(&mut self, work: impl FnOnce() -> T + Send + 'static) -> AbortHandle {
        self.0.spawn_blocking(in_current_span(work))
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> Self {
        Self(tokio::task::JoinSet::new())
    }
}

impl<T> Deref for JoinSet<T> {
    type Target = tokio::task::JoinSet<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for JoinSet<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Has DataFusion's own tasks keep the span too, unless the process has given it a tracer already.
pub fn follow_datafusion() {
    set_join_set_tracer(&KeepSpan).ok();
}

struct KeepSpan;

type Erased = Box<dyn Any + Send>;

impl JoinSetTracer for KeepSpan {
    fn trace_future(&self, future: BoxFuture<'static, Erased>) -> BoxFuture<'static, Erased> {
        future.in_current_span().boxed()
    }

    fn trace_block(&self, block: Box<dyn FnOnce() -> Erased + Send>) -> Box<dyn FnOnce() -> Erased + Send> {
        Box::new(in_current_span(block))
    }
}
