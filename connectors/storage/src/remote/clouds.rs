//! Google's and Azure's stores, by `object_store`'s builders and the environment that they read.

use std::sync::Arc;

use culvert_connector::Result;
use object_store::ObjectStore;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;

use super::errors::convert;
use super::transport::{DEFAULT_RETRIES, Repeating, retry_config};
use crate::hadoop::Configuration;

pub fn google(root: &str, configuration: &Configuration) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_url(root)
        .with_http_connector(Repeating)
        .with_retry(retry_config(DEFAULT_RETRIES));
    let keys = ["fs.gs.auth.service.account.json.keyfile", "google.cloud.auth.service.account.json.keyfile"];
    if let Some(file) = configuration.get(&keys)? {
        builder = builder.with_service_account_path(file);
    }
    Ok(Arc::new(builder.build().map_err(|error| convert(&error))?))
}

pub fn azure(root: &str, configuration: &Configuration) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_url(root)
        .with_http_connector(Repeating)
        .with_retry(retry_config(DEFAULT_RETRIES));
    let host = root.rsplit('@').next().unwrap_or_default();
    if let Some(key) =
        configuration.get(&[format!("fs.azure.account.key.{host}"), "fs.azure.account.key".to_owned()])?
    {
        builder = builder.with_access_key(key);
    }
    Ok(Arc::new(builder.build().map_err(|error| convert(&error))?))
}
