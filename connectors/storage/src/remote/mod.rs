//! A bucket or a cluster. The process has one client for each, and for each set of credentials.

mod clouds;
pub mod errors;
mod hdfs;
pub mod s3;
pub mod store;
pub mod transport;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use culvert_connector::{Error, Result, Settings};
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::store::RemoteStore;
use crate::hadoop::Configuration;

/// The beginnings of the settings that can bear on a client.
const RELEVANT: [&str; 7] = ["fs.", "dfs.", "hadoop.", "ipc.", "spark.kerberos.", "spark.yarn.", "java.security."];

pub struct Remote {
    /// Such as `s3://bucket`.
    root: String,
    address: String,
    system: System,
    client: OnceCell<Client>,
}

enum System {
    S3(Box<s3::Config>),
    Hdfs(Configuration),
    Google(Configuration),
    Azure(Configuration),
}

enum Client {
    S3(s3::Bucket),
    Hdfs(hdfs::Cluster),
    Other(Arc<dyn ObjectStore>),
}

impl Remote {
    pub fn find(scheme: &str, authority: &str, settings: &Settings) -> Result<Arc<Self>> {
        static KNOWN: LazyLock<Mutex<HashMap<Vec<String>, Arc<Remote>>>> = LazyLock::new(Mutex::default);
        let relevant = settings.entries().filter(|(key, _)| RELEVANT.iter().any(|start| key.starts_with(start)));
        let key: Vec<_> =
            [(scheme, authority)].into_iter().chain(relevant).flat_map(<[_; 2]>::from).map(str::to_owned).collect();
        if let Some(known) = KNOWN.lock().get(&key) {
            return Ok(Arc::clone(known));
        }
        let remote = Arc::new(Self::try_new(scheme, authority, settings)?);
        Ok(Arc::clone(KNOWN.lock().entry(key).or_insert(remote)))
    }

    /// The one place that knows which file systems there are. No error quotes the authority, which can hold a password.
    fn try_new(scheme: &str, authority: &str, settings: &Settings) -> Result<Self> {
        let configuration = Configuration::load(settings)?;
        let is_plain =
            |more: &str| authority.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c) || more.contains(c));
        let named = |more| match is_plain(more) && !authority.is_empty() {
            true => Ok(authority),
            false => Err(Error::job(format!("what follows `{scheme}://` is no name of a bucket or a server"))
                .with_help("give credentials as settings or options, and not in the path")),
        };
        let (root, system) = match scheme {
            "s3" | "s3a" | "s3n" | "oss" | "cos" | "cosn" => {
                let config = s3::Config::load(scheme, named("")?, &configuration)?;
                (config.root(), System::S3(Box::new(config)))
            }
            "hdfs" | "viewfs" => {
                let authority = if authority.is_empty() { authority } else { named(":")? };
                (hdfs::root(scheme, authority, &configuration)?, System::Hdfs(configuration))
            }
            "gs" => (format!("gs://{}", named("")?), System::Google(configuration)),
            "abfs" | "abfss" => (format!("abfss://{}", named("@")?), System::Azure(configuration)),
            _ => {
                return Err(Error::unsupported(format!("the file system `{scheme}:`"))
                    .with_help("the file systems are file, s3, s3a, oss, cos, gs, abfss and hdfs"));
            }
        };
        let address = match &system {
            System::S3(config) => config.server().map_or_else(|| root.clone(), |server| format!("{root}@{server}")),
            _ => root.clone(),
        };
        Ok(Self { root, address, system, client: OnceCell::new() })
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn store(self: &Arc<Self>) -> RemoteStore {
        RemoteStore(Arc::clone(self))
    }

    /// Of each request.
    pub fn retries(&self) -> usize {
        match &self.system {
            System::S3(config) => config.retries,
            _ => transport::DEFAULT_RETRIES,
        }
    }

    pub fn is_s3(&self) -> bool {
        matches!(self.system, System::S3(_))
    }

    /// Whether folders exist by themselves, and files can be renamed.
    pub fn has_folders(&self) -> bool {
        matches!(self.system, System::Hdfs(_))
    }

    async fn client(&self) -> Result<&Client> {
        let connect = async || {
            Ok::<_, Error>(match &self.system {
                System::S3(config) => Client::S3(config.connect().await?),
                System::Hdfs(configuration) => Client::Hdfs(hdfs::Cluster::connect(&self.root, configuration).await?),
                System::Google(configuration) => Client::Other(clouds::google(&self.root, configuration)?),
                System::Azure(configuration) => Client::Other(clouds::azure(&self.root, configuration)?),
            })
        };
        self.client.get_or_try_init(connect).await
    }

    pub async fn bucket(&self) -> Result<&s3::Bucket> {
        match self.client().await? {
            Client::S3(bucket) => Ok(bucket),
            _ => Err(Error::internal(format!("{} is not on S3", self.root))),
        }
    }

    /// A bucket has none without a key in it.
    pub async fn has_folder(&self, path: &Path) -> Result<bool> {
        match self.client().await? {
            Client::Hdfs(cluster) => cluster.has_folder(path).await,
            _ => Ok(false),
        }
    }

    pub async fn remove_empty_folder(&self, path: &Path) {
        if let Ok(Client::Hdfs(cluster)) = self.client().await {
            cluster.remove_empty_folder(path).await;
        }
    }
}
