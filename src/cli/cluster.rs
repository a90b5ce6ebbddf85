//! `culvert cluster`, and the arguments by which a job runs on one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::RangedU64ValueParser;
use culvert_connector::{Error, Result};
use culvert_log::Log;

use super::limits::LimitArgs;
use super::print;
use super::signals::Signals;
use crate::Registry;
use crate::cluster::{Certificates, Client, Scheduler, SchedulerUrl, Trust, Worker, WorkerOptions};
use crate::run::Cluster;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    role: Role,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Hand out the tasks of all jobs. A cluster has one
    Scheduler {
        #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:50050")]
        listen: SocketAddr,
        #[command(flatten)]
        trust: TrustArgs,
    },
    /// Run tasks
    Worker {
        #[arg(long, value_name = "URL")]
        scheduler: String,
        /// Where the others fetch its rows [default: a free port of the address that faces the scheduler]
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<SocketAddr>,
        /// How many tasks run at once [default: one for each core]
        #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
        slots: Option<usize>,
        #[command(flatten)]
        limits: LimitArgs,
        #[command(flatten)]
        trust: TrustArgs,
    },
}

#[derive(clap::Args)]
struct TrustArgs {
    /// For mutual TLS, the PEM certificate of the authority that has signed those of all the cluster's processes
    #[arg(long, env = "CULVERT_CLUSTER_CA", value_name = "FILE", requires_all = ["cluster_cert", "cluster_key"])]
    cluster_ca: Option<PathBuf>,
    /// This process's PEM certificate chain, with the DNS name `culvert-cluster`
    #[arg(long, env = "CULVERT_CLUSTER_CERT", value_name = "FILE", requires = "cluster_ca")]
    cluster_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, env = "CULVERT_CLUSTER_KEY", value_name = "FILE", requires = "cluster_ca")]
    cluster_key: Option<PathBuf>,
    /// Without TLS, let anyone on the network run jobs, and read their data and passwords
    #[arg(long)]
    trusted_network: bool,
}

impl TrustArgs {
    fn trust(&self) -> Result<Trust> {
        let files = self.cluster_ca.as_deref().zip(self.cluster_cert.as_deref()).zip(self.cluster_key.as_deref());
        Trust::try_new(
            files.map(|((authority, chain), key)| Certificates { authority, chain, key }),
            self.trusted_network,
        )
    }
}

#[derive(clap::Args)]
pub(super) struct DriverArgs {
    /// Run the queries on the workers of the scheduler at this URL
    #[arg(long, env = "CULVERT_CLUSTER", value_name = "URL", hide_env_values = true)]
    cluster: Option<String>,
    /// Where the workers reach this process [default: a free port of the address that faces the scheduler]
    #[arg(long, value_name = "ADDRESS:PORT", requires = "cluster")]
    driver_listen: Option<SocketAddr>,
    #[command(flatten)]
    trust: TrustArgs,
}

impl DriverArgs {
    pub fn cluster(&self) -> Result<Option<Arc<dyn Cluster>>> {
        let Some(url) = self.cluster.as_deref().filter(|url| !url.is_empty()) else { return Ok(None) };
        let (trust, log) =
            (self.trust.trust()?, super::log::started().ok_or_else(|| Error::internal("there is no log"))?);
        Ok(Some(Arc::new(Client::try_new(SchedulerUrl::parse(url, &trust)?, trust, self.driver_listen, log.clone())?)))
    }
}

/// A signal ends it at once. The cluster takes that as it takes any loss.
pub(super) async fn run(args: Args, registry: &Registry, log: &Log) -> Result<()> {
    let signals = Signals::listen()?;
    let serve = async {
        match args.role {
            Role::Scheduler { listen, trust } => {
                let scheduler = Scheduler::bind(listen, trust.trust()?)?;
                print(&format!("Listening on {}\n", scheduler.url()))?;
                scheduler.serve().await
            }
            Role::Worker { scheduler, listen, slots, limits, trust } => {
                let slots = slots.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
                let (trust, resources) = (trust.trust()?, limits.resources_for(slots)?);
                let (scheduler, registry, log) =
                    (SchedulerUrl::parse(&scheduler, &trust)?, registry.clone(), log.clone());
                let options = WorkerOptions { scheduler, trust, listen, slots, resources, registry, log };
                match Worker::run(options, |url| _ = print(&format!("Listening on {url}\n"))).await? {}
            }
        }
    };
    signals.stop.run_until_cancelled(serve).await.unwrap_or(Ok(()))
}
