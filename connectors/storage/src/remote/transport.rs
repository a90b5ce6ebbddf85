//! How requests reach a bucket, and which of them are sent again.

use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

pub const DEFAULT_RETRIES: usize = 10;

/// For throttling, server errors and connections that fail.
pub fn retry_config(max_retries: usize) -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(10), base: 2. };
    RetryConfig { backoff, max_retries, retry_timeout: Duration::from_secs(300) }
}

/// Has every request that got no reply sent again.
///
/// `object_store` does so where the connection was closed, so all our requests bear it. After a reset it would give up
/// on a delete or a conditional write, and MinIO resets the request that follows a refused write.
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
        self.0.execute(request).await.map_err(|error| HttpError::new(HttpErrorKind::Request, error))
    }
}
