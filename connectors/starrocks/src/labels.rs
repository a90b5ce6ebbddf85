//! The labels of one commit key, through which attempts that share nothing else publish one copy.
//!
//! An append is a transaction under a numbered label, `<key>_0`, `<key>_1` and so on. An attempt
//! never reuses a number, because calls name a transaction only by its label. Once it has begun its
//! own label it looks at all the others: it gives up if one is committed, and rolls back any that is
//! open. Of two transactions, the one that began later therefore sees the other, and at most one of
//! them commits.
//!
//! A statement that publishes runs under `<key>_publish`, which the server lets succeed only once. It cannot be
//! rolled back, so an append first drops the tables that such a statement of a cluster's attempt would copy.

use culvert_connector::{CommitKey, Error, Fence, Result};
use parking_lot::Mutex;

use crate::client::{Client, Headers, LabelState, Transaction};
use crate::flavor::Flavor;

/// Rolled-back labels are forgotten before the later ones, so a walk ends only after this many
/// unknown numbers in a row.
const GAP: u32 = 3;

pub fn numbered_label(key: &CommitKey, number: u32) -> String {
    format!("{key}_{number}")
}

pub fn statement_label(key: &CommitKey) -> String {
    format!("{key}_publish")
}

/// What the server knows of a key's labels.
#[derive(Debug)]
pub struct Survey {
    /// The numbered labels that it remembers, in order.
    numbered: Vec<(u32, LabelState)>,
    /// The label under which the key has been committed.
    pub committed: Option<String>,
}

impl Survey {
    /// Looks at least as far as `number`. Waits for a statement that is publishing, which cannot be
    /// rolled back.
    pub async fn take(client: &Client, key: &CommitKey, number: u32) -> Result<Self> {
        let mut numbered = Vec::new();
        let (mut next, mut end) = (0, number + GAP);
        while next < end {
            let state = client.label_state(&numbered_label(key, next)).await?;
            if state != LabelState::Unknown {
                numbered.push((next, state));
                end = end.max(next + 1 + GAP);
            }
            next += 1;
        }
        if let Some((number, _)) = numbered.iter().find(|(_, state)| state.is_committed()) {
            return Ok(Self { committed: Some(numbered_label(key, *number)), numbered });
        }
        let label = statement_label(key);
        let settled = || async { Ok(Some(client.label_state(&label).await?).filter(|state| !state.is_open())) };
        let state = match settled().await? {
            Some(state) => Some(state),
            None => client.poll(client.publish_timeout, settled).await?,
        };
        let state = state.ok_or_else(|| Error::transient(format!("the statement {label} is still running")))?;
        Ok(Self { numbered, committed: state.is_committed().then_some(label) })
    }

    pub fn state(&self, number: u32) -> LabelState {
        self.numbered.iter().find(|(known, _)| *known == number).map_or(LabelState::Unknown, |(_, state)| *state)
    }

    pub fn open(&self) -> impl Iterator<Item = u32> {
        self.numbered.iter().filter(|(_, state)| state.is_open()).map(|(number, _)| *number)
    }

    /// Whether the committed label is so far along that no walk would reach it, once the rolled-back
    /// ones before it are forgotten.
    pub fn is_commit_remote(&self) -> bool {
        self.numbered.iter().any(|(number, state)| state.is_committed() && *number >= GAP)
    }

    fn first_unused(&self) -> u32 {
        self.numbered.last().map_or(0, |(number, _)| number + 1)
    }
}

/// Rolls back labels that a survey found open. Gives the one that was committed first, if any was.
pub async fn roll_back_all(client: &Client, key: &CommitKey, numbers: Vec<u32>) -> Result<Option<String>> {
    for label in numbers.into_iter().map(|number| numbered_label(key, number)) {
        tracing::info!("rolling back the transaction {label}");
        if client.roll_back(&label).await?.is_committed() {
            return Ok(Some(label));
        }
    }
    Ok(None)
}

/// Makes sure that no transaction of the key but `own` can commit, and says whether one already has.
pub async fn stop_others(
    client: &Client,
    key: &CommitKey,
    survey: &Survey,
    own: Option<u32>,
    fence: &dyn Fence,
) -> Result<bool> {
    let others: Vec<_> = survey.open().filter(|number| Some(*number) != own).collect();
    if survey.committed.is_some() || others.is_empty() {
        return Ok(survey.committed.is_some());
    }
    fence.confirm().await?;
    Ok(roll_back_all(client, key, others).await?.is_some())
}

/// An attempt's hold on a numbered label. It outlives the task that takes it, for `abort`.
#[derive(Debug, Default)]
pub struct Claim(Mutex<Option<Held>>);

#[derive(Debug, Clone, Copy)]
struct Held {
    number: u32,
    /// Until the server has answered, the label may be another attempt's.
    is_certain: bool,
}

impl Claim {
    pub fn number(&self) -> Option<u32> {
        self.0.lock().map(|held| held.number)
    }

    /// Begins the key's only live transaction, on StarRocks. `None` if the key has been committed.
    pub async fn take(
        &self,
        client: &Client,
        key: &CommitKey,
        table: &str,
        headers: &Headers,
        fence: &dyn Fence,
    ) -> Result<Option<Transaction>> {
        let mut taken = None;
        loop {
            let Some(number) = self.choose(client, key, fence).await? else {
                return Ok(None);
            };
            let label = numbered_label(key, number);
            if taken == Some(number) {
                self.settle(false);
                return Err(Error::transient(format!("the label {label} is in use, and yet has no state")));
            }
            let transaction = client.begin(&label, table, headers).await?;
            self.settle(transaction.is_some());
            match transaction {
                Some(transaction) => return Ok(self.prevail(client, key, number, fence).await?.then_some(transaction)),
                None => taken = Some(number),
            }
        }
    }

    /// Stops the key's transactions, and gives the number to begin next. `None` if the key has been committed.
    pub async fn choose(&self, client: &Client, key: &CommitKey, fence: &dyn Fence) -> Result<Option<u32>> {
        let survey = Survey::take(client, key, 0).await?;
        if stop_others(client, key, &survey, None, fence).await? {
            return Ok(None);
        }
        let number = survey.first_unused();
        *self.0.lock() = Some(Held { number, is_certain: false });
        Ok(Some(number))
    }

    /// Notes whether the server has given the chosen label to this attempt.
    pub fn settle(&self, is_own: bool) {
        let mut held = self.0.lock();
        *held = held.filter(|_| is_own).map(|held| Held { is_certain: true, ..held });
    }

    /// Makes a transaction that has begun the key's only live one, or rolls it back. False if the key has been committed.
    pub async fn prevail(&self, client: &Client, key: &CommitKey, number: u32, fence: &dyn Fence) -> Result<bool> {
        let survey = Survey::take(client, key, number).await?;
        // With a later number in use, this one may have been rolled back once already, and its first
        // owner may still be making calls.
        let is_overtaken = survey.committed.is_none() && survey.first_unused() > number + 1;
        if !is_overtaken && !stop_others(client, key, &survey, Some(number), fence).await? {
            return Ok(true);
        }
        self.release(client, key, fence).await?;
        if is_overtaken { Err(Error::transient("another attempt of this run is loading too")) } else { Ok(false) }
    }

    /// Rolls back the label, if this attempt holds one.
    pub async fn release(&self, client: &Client, key: &CommitKey, fence: &dyn Fence) -> Result<()> {
        let Some(Held { number, is_certain }) = *self.0.lock() else {
            return Ok(());
        };
        let label = numbered_label(key, number);
        // Doris does not answer before the transaction is prepared.
        let may_be_own =
            |state| state == LabelState::Loading || (client.flavor == Flavor::Doris && state == LabelState::Prepared);
        // A label that may be a later attempt's is left to that attempt.
        let is_free_to_end =
            is_certain || (may_be_own(client.label_state(&label).await?) && fence.confirm().await.is_ok());
        if is_free_to_end {
            client.roll_back(&label).await?;
        }
        *self.0.lock() = None;
        Ok(())
    }
}
