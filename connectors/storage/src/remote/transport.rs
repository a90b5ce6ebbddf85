//! How requests reach a bucket, and which of them are sent again.

use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

use super::errors::of_reply;

pub const DEFAULT_RETRIES: usize = 10;

/// For throttling, server errors and connections that fail.
pub fn retry_config(max_retries: usize) -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(10), base: 2. };
    RetryConfig { backoff, max_retries, retry_timeout: Duration::from_secs(300) }
}

tokio::task_local! {
    static UNREPEATED: ();
}

/// Sends each of these requests only once.
pub async fn unrepeated<T>(requests: impl Future<Output = T>) -> T {
    UNREPEATED.scope((), requests).await
}

pub fn may_repeat() -> bool {
    UNREPEATED.try_get().is_err()
}

/// Has a request that got no reply sent again, unless it is [`unrepeated`].
///
/// Left to itself, `object_store` repeats any request whose connection was closed, but no delete or conditional write
/// whose connection was reset. MinIO resets the one that follows a refused write.
#[derive(Debug)]
pub struct Repeating;

impl HttpConnector for Repeating {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(RepeatingClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct RepeatingClient(HttpClient);

#[async_trait]
impl HttpService for RepeatingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // `object_store` always repeats the first kind, and never the second.
        let kind = if may_repeat() { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
        let reply = self.0.execute(request).await.map_err(|error| HttpError::new(kind, error))?;
        match reply.status().as_u16() {
            status @ (408 | 429 | 500..) if !may_repeat() => {
                let body = reply.into_body().bytes().await.unwrap_or_default();
                Err(HttpError::new(kind, of_reply(status, &String::from_utf8_lossy(&body))))
            }
            _ => Ok(reply),
        }
    }
}
