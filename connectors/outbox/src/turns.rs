//! Lets one attempt send at a time, and keeps how far it has got.
//!
//! A turn is a numbered file, which is created only if absent and then rewritten by its owner alone. The last one
//! holds the state. An owner that falls silent is taken over: if it was only slow, one request is sent twice.

use std::time::{Duration, SystemTime};

use culvert_connector::{Error, Result};
use culvert_storage::Location;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::folder::Folder;

/// An owner rewrites its turn at least this often.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
const SILENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Which requests are being sent, as their manifest's `content`.
    pub content: String,
    /// How many of them the target has taken.
    pub sent: u64,
    /// False proves that no request has had an effect. It is true while anyone may be sending.
    pub may_have_effect: bool,
    is_owned: bool,
    /// Random, so that no two writes are alike.
    beat: u64,
}

fn file(folder: &Folder, number: u64) -> Result<Location> {
    folder.root.join(&format!("turns/{number}"))
}

/// Records that nothing has been sent, unless there is a record.
pub async fn start(folder: &Folder) -> Result<()> {
    file(folder, 0)?.create(serde_json::to_vec(&Progress::default())?).await.map(drop)
}

/// How long ago the record was started, which was before anything was sent.
pub async fn age(folder: &Folder) -> Result<Duration> {
    let started = file(folder, 0)?.stat().await?.map_or(SystemTime::UNIX_EPOCH, |file| file.modified.into());
    Ok(started.elapsed().unwrap_or_default())
}

/// `None` if the record is gone.
pub async fn last(folder: &Folder) -> Result<Option<(u64, Progress)>> {
    let names = folder.root.join("turns")?.names().await?;
    let Some(number) = names.iter().filter_map(|name| name.parse().ok()).max() else { return Ok(None) };
    let file = file(folder, number)?;
    let damaged = |error| Error::in_doubt(format!("{file} is damaged: {error}"));
    let read = |bytes: bytes::Bytes| Ok((number, serde_json::from_slice(&bytes).map_err(damaged)?));
    file.read().await?.map(read).transpose()
}

pub struct Turn<'a> {
    folder: &'a Folder,
    number: u64,
    /// `may_have_effect` is as it was before this turn.
    pub progress: Progress,
}

impl<'a> Turn<'a> {
    /// Waits while another attempt is sending. `None` once all is sent, or if the record is gone.
    pub async fn take(folder: &'a Folder) -> Result<Option<Self>> {
        let (mut seen, mut polled, mut silence) = (None, Instant::now(), Duration::ZERO);
        while let Some((number, progress)) = last(folder).await?
            && !folder.is_sent().await?
        {
            // A stall of the machine or the store has held the owner up too, so it counts for little.
            let waited = std::mem::replace(&mut polled, Instant::now()).elapsed().min(HEARTBEAT);
            silence =
                if seen.replace(progress.beat) == Some(progress.beat) { silence + waited } else { Duration::ZERO };
            if !progress.is_owned || silence > SILENCE {
                let turn = Self { folder, number: number + 1, progress };
                if file(folder, turn.number)?.create(turn.record(true, true)?).await? {
                    return Ok(Some(turn));
                }
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }

    pub async fn is_over(&self) -> Result<bool> {
        Ok(file(self.folder, self.number + 1)?.stat().await?.is_some() || self.folder.is_sent().await?)
    }

    pub async fn save(&self) -> Result<()> {
        file(self.folder, self.number)?.write(self.record(true, true)?).await
    }

    /// `has_effect` is whether anything that was sent in this turn may have one.
    pub async fn release(self, has_effect: bool) -> Result<()> {
        let record = self.record(false, has_effect || self.progress.may_have_effect)?;
        file(self.folder, self.number)?.write(record).await
    }

    fn record(&self, is_owned: bool, may_have_effect: bool) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Progress { is_owned, may_have_effect, beat: rand::random(), ..self.progress.clone() })?)
    }
}
