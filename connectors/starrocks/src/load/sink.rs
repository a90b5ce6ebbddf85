//! One attempt's write: where its rows go, and what its commit will have to do.

use std::sync::Arc;

use async_trait::async_trait;
use culvert_connector::{
    Attempt, CHANGE_COLUMN, DataSaveMode, Error, Guarantee, Reach, Receipt, Result, SchemaSaveMode, Sink, Staged,
    TargetColumn, WriteMode, WriteSpec, Writer, same_name,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::binding::bind;
use super::repeated_keys::RepeatedKeys;
use super::upload::{Destination, Sending, Upload, Uploaded, fill_staging, unless_needless};
use super::worker::{TaskWriter, on_worker};
use super::writer::{BodyWriter, WriterPlan};
use crate::bulk::{self, Depot, FileWriter, StagedFiles};
use crate::client::{Client, Transaction, Version};
use crate::connector::Declared;
use crate::encode::Encoder;
use crate::flavor::Flavor;
use crate::labels::{Claim, Survey, stop_others};
use crate::publish::{Append, Bulk, NewTable, Publication, Replacement, Transfer};
use crate::staging::StagingTable;
use crate::table::column_type::target_column;
use crate::table::creation::cannot_recreate;
use crate::table::definition::Definition;
use crate::table::partitions::{Generation, Partition};

#[derive(Debug)]
enum Route {
    /// One transaction on the target.
    Append(Definition),
    /// One transaction on a staging table, which the commit gives the target's name.
    Create { definition: String },
    /// A staging table, which the commit copies over the target's partitions.
    Overwrite(Replacement),
}

impl Route {
    /// The target's definition, if it exists.
    fn existing(&self) -> Option<&Definition> {
        match self {
            Self::Append(definition) => Some(definition),
            Self::Create { .. } => None,
            Self::Overwrite(replacement) => Some(replacement.definition()),
        }
    }
}

/// How the rows reach the cluster.
#[derive(Debug)]
enum Carrier {
    Requests(Upload),
    Files(Arc<Depot>),
    /// A transaction for each writer, on a staging table that the commit copies, whatever the route.
    Workers,
}

#[derive(Debug)]
pub struct LoadSink {
    declared: Arc<Declared>,
    client: Arc<Client>,
    /// Without the change column.
    spec: WriteSpec,
    has_changes: bool,
    route: Route,
    claim: Arc<Claim>,
    /// From `begin` until `seal` or `abort`.
    loading: Mutex<Option<(Carrier, WriterPlan)>>,
    /// That of the upload, until it has finished. A `seal` that is dropped leaves it for `abort`.
    sending: Mutex<Option<Arc<Sending>>>,
    /// On a worker, where `begin` is never called.
    worker_plan: OnceCell<WriterPlan>,
}

impl LoadSink {
    /// `existing` is the target's definition, unless the target has to be created.
    pub async fn try_new(declared: Arc<Declared>, mut spec: WriteSpec, existing: Option<Definition>) -> Result<Self> {
        let client = Arc::clone(&declared.client);
        let has_changes = spec.columns.pop_if(|column| column.name == CHANGE_COLUMN).is_some();
        if has_changes {
            let takes_deletes = match &existing {
                Some(definition) => definition.takes_deletes(&spec.columns),
                None => declared.creation.takes_deletes(),
            };
            if !takes_deletes || spec.mode != WriteMode::Append {
                return Err(no_deletes());
            }
            // Only the last change to a key is sent, and that need not be the one which the rule would keep.
            if existing.as_ref().is_some_and(|definition| definition.has_sequence) {
                return Err(Error::unsupported("updates and deletes on a table with a sequence column"));
            }
            if declared.headers.has_merge_condition {
                return Err(Error::unsupported("`merge_condition` for rows that are updates and deletes"));
            }
        }
        if declared.depot.is_some() {
            let appended = existing.as_ref().filter(|_| spec.mode == WriteMode::Append);
            bulk::check_write(&spec.columns, appended, has_changes, declared.headers.has_merge_condition)?;
        }
        if let Some(definition) = &existing {
            bind(&spec, definition)?;
        }
        let route = match existing {
            None => Route::Create { definition: declared.creation.definition(&spec.columns)? },
            Some(definition) if spec.mode == WriteMode::Append => Route::Append(definition),
            Some(definition) => {
                let whole = declared.options.common.replace_whole_partitions;
                let plan = || Replacement::plan(&client, &definition, &spec.mode, whole);
                Route::Overwrite(client.retry.run("reading the partitions", plan).await?)
            }
        };
        let (claim, loading, sending, worker_plan) = Default::default();
        Ok(Self { declared, client, spec, has_changes, route, claim, loading, sending, worker_plan })
    }

    /// Whether workers send their rows by Stream Load. In a table that merges rows, the one that stays would depend on
    /// the order of their transactions, and no count could show that all have arrived.
    fn is_loaded_by_workers(&self) -> bool {
        let Declared { creation, depot, headers, options, .. } = self.declared.as_ref();
        let is_recreated = options.common.schema_save_mode == SchemaSaveMode::Recreate;
        let keeps_duplicates = match self.route.existing() {
            Some(definition) => definition.keeps_duplicates && (!is_recreated || creation.keeps_duplicates()),
            None => creation.keeps_duplicates(),
        };
        self.spec.is_distributed
            && options.flavor == Flavor::StarRocks
            && depot.is_none()
            && keeps_duplicates
            && !headers.has_merge_condition
    }

    /// Like `make_room`. A new table stays empty until it is the target, so that its rows come under a label.
    async fn make_room_for_workers(&self, attempt: &Attempt) -> Result<Definition> {
        let loaded = StagingTable::of_workers(&attempt.key, &attempt.token);
        if matches!(self.route, Route::Overwrite(_)) {
            return self.make_room(&loaded).await;
        }
        let found = self.make_room(&StagingTable::new(&attempt.key, &attempt.token)).await?;
        match &self.route {
            Route::Create { definition } => loaded.create(&self.client, definition).await?,
            _ => loaded.create_like_target(&self.client).await?,
        }
        Ok(found)
    }

    /// Creates any staging table, and gives the definition of the table that takes the rows.
    async fn make_room(&self, staging: &StagingTable) -> Result<Definition> {
        match &self.route {
            Route::Append(definition) => self.refuse_unwanted_rows().await.map(|()| definition.clone()),
            Route::Overwrite(replacement)
                if self.declared.options.common.schema_save_mode == SchemaSaveMode::Recreate =>
            {
                staging.create(&self.client, &self.declared.creation.definition(&self.spec.columns)?).await?;
                let (wanted, found) = (Definition::read(&self.client, staging.name()).await?, replacement.definition());
                match wanted.outline().iter().zip(found.outline()).find(|(wanted, found)| *wanted != found) {
                    Some((wanted, found)) => {
                        Err(cannot_recreate(&format!("it has {found} where it would get {wanted}")))
                    }
                    None => Ok(found.clone()),
                }
            }
            Route::Overwrite(replacement) => {
                staging.create_like_target(&self.client).await?;
                Ok(replacement.definition().clone())
            }
            Route::Create { definition } => {
                staging.create(&self.client, definition).await?;
                let created = Definition::read(&self.client, staging.name()).await?;
                if self.has_changes && !created.takes_deletes(&self.spec.columns) {
                    return Err(no_deletes());
                }
                let written = self.spec.columns.iter().map(|column| &column.name);
                self.declared.creation.check_order(written, created.columns.iter().map(|column| &column.name))?;
                Ok(created)
            }
        }
    }

    async fn refuse_unwanted_rows(&self) -> Result<()> {
        if self.declared.options.common.data_save_mode != DataSaveMode::ErrorIfData
            || !self.client.holds_rows(None).await?
        {
            return Ok(());
        }
        Err(Error::job(format!("{} holds rows, and `data_save_mode` is ERROR_WHEN_DATA_EXISTS", self.client.target())))
    }

    async fn writer_plan(&self, definition: &Definition) -> Result<WriterPlan> {
        let Declared { options, headers, .. } = self.declared.as_ref();
        let columns = bind(&self.spec, definition)?;
        let is_checked = |(checked, own): (&TargetColumn, &TargetColumn)| {
            checked.limit == own.limit && checked.nullable == own.nullable
        };
        let has_date_time = columns.iter().any(|column| column.type_name.contains("DATETIME"));
        let flavor = options.flavor;
        let keeps_fractions =
            !has_date_time || flavor == Flavor::Doris || self.client.version().await? >= Version::WITH_MICROSECONDS;
        // A key that the server fills in never repeats.
        let position = |key: &String| columns.iter().position(|column| same_name(&column.name, key));
        let key: Option<Vec<_>> = definition.primary_key.iter().map(position).collect();
        let mut sent = columns.clone();
        if self.has_changes {
            let name = if flavor == Flavor::Doris { "__DORIS_DELETE_SIGN__" } else { "__op" };
            sent.push(target_column(flavor, name, "tinyint")?);
        }
        Ok(WriterPlan {
            has_changes: self.has_changes,
            location: self.client.location.clone(),
            unchecked: (!self.spec.columns.iter().zip(&columns).all(is_checked)).then_some(columns),
            repeated_keys: key.filter(|key| !key.is_empty()).map(|key| Arc::new(RepeatedKeys::new(key))),
            encoder: Encoder::new(flavor, sent, &definition.names, headers.wants_json, keeps_fractions),
            max_bytes: usize::try_from(options.batch_max_bytes).unwrap_or(usize::MAX),
            max_rows: options.batch_max_rows.unwrap_or(usize::MAX),
        })
    }

    /// From the table that the driver has made, where it has made one.
    async fn plan_on_worker(&self, attempt: &Attempt) -> Result<WriterPlan> {
        let client = &self.client;
        let (staging, known) = match (&self.declared.depot, &self.route) {
            (None, _) => (StagingTable::of_workers(&attempt.key, &attempt.token), None),
            (Some(_), route) => (StagingTable::new(&attempt.key, &attempt.token), route.existing()),
        };
        let plan = || async {
            match known {
                Some(definition) => self.writer_plan(definition).await,
                None => self.writer_plan(&Definition::read(client, staging.name()).await?).await,
            }
        };
        match client.retry.run("preparing to load", plan).await {
            // No worker sees all the keys.
            Ok(plan) => Ok(WriterPlan { repeated_keys: None, ..plan }),
            Err(error) if known.is_some() => Err(error),
            Err(error) => {
                unless_needless(client, &on_worker(attempt, client, &staging), error).await?;
                Err(just_published())
            }
        }
    }

    /// Drops the attempts' staging tables and files, those that exist.
    async fn remove_staging(&self, attempt: &Attempt, tokens: &[String]) -> Result<()> {
        let existing = StagingTable::all(&self.client, &attempt.key).await?;
        for staging in tokens.iter().map(|token| StagingTable::new(&attempt.key, token)) {
            if existing.contains(&staging) {
                staging.remove(&self.client).await?;
            } else if matches!(self.route, Route::Overwrite(_)) || self.declared.depot.is_some() {
                staging.stop_loading(&self.client).await?;
            }
        }
        for loaded in tokens.iter().map(|token| StagingTable::of_workers(&attempt.key, token)) {
            if existing.contains(&loaded) {
                loaded.remove(&self.client).await?;
            }
        }
        if let Some(depot) = &self.declared.depot {
            for token in tokens {
                bulk::remove(&self.client, &depot.folder(&attempt.key, token)?).await?;
            }
        }
        Ok(())
    }

    async fn clear_superseded(&self, attempt: &Attempt) -> Result<()> {
        let survey = Survey::take(&self.client, &attempt.key, 0).await?;
        stop_others(&self.client, &attempt.key, &survey, None, attempt.fence.as_ref()).await?;
        self.remove_staging(attempt, &attempt.superseded).await
    }

    async fn stage(&self, attempt: &Attempt, transaction: Option<Transaction>, rows: u64) -> Result<Staged> {
        let Self { client, declared, .. } = self;
        match &transaction {
            Some(transaction) => client.prepare(transaction, &declared.headers.prepare, rows).await?,
            None if rows > 0 => return Err(Error::job(format!("{rows} rows were written, and none was sent"))),
            None => {}
        }
        let staging = StagingTable::new(&attempt.key, &attempt.token);
        if let Route::Overwrite(replacement) = &self.route {
            if let Some(transaction) = &transaction {
                fill_staging(client, transaction).await?;
            }
            return self.stage_overwrite(attempt, replacement, staging, rows).await;
        }
        let (table, new_table) = self.appended_table(staging).await?;
        let publication = match transaction.zip(self.claim.number()) {
            None => Publication::NoRows { new_table },
            Some((transaction, number)) => {
                let partitions = client.retry.run("reading the partitions", || Partition::list(client, &table)).await?;
                let generation = Generation::of(&partitions);
                Publication::Append(Append { number, transaction: transaction.id, generation, new_table })
            }
        };
        publication.staged(&client.location, rows)
    }

    /// For files that hold some rows.
    async fn stage_files(&self, attempt: &Attempt, depot: &Depot, names: Vec<String>, rows: u64) -> Result<Staged> {
        let (client, folder) = (&self.client, depot.folder(&attempt.key, &attempt.token)?);
        let files = StagedFiles {
            folder: folder.to_string(),
            names,
            columns: self.spec.columns.iter().map(|column| column.name.clone()).collect(),
            time_zone: self.declared.headers.time_zone.clone(),
        };
        client.retry.run("counting the staged rows", || files.check_count(client, depot, rows)).await?;
        let staging = StagingTable::new(&attempt.key, &attempt.token);
        if let Route::Overwrite(replacement) = &self.route {
            let fill = || async {
                if client.label_state(staging.label()).await?.is_committed() {
                    return Ok(());
                }
                files.insert(client, depot, staging.name(), staging.label()).await
            };
            client.retry.run("filling the staging table", fill).await?;
            return self.stage_overwrite(attempt, replacement, staging, rows).await;
        }
        let witness = staging.label().to_owned();
        let (table, new_table) = self.appended_table(staging).await?;
        client.retry.run("leaving a label", || Bulk::leave_witness(client, &witness, &table)).await?;
        Publication::Bulk(Bulk { files, witness, new_table }).staged(&client.location, rows)
    }

    /// Each writer has waited until its rows were visible.
    async fn stage_from_workers(&self, attempt: &Attempt, rows: u64) -> Result<Staged> {
        let (client, source) = (&self.client, StagingTable::of_workers(&attempt.key, &attempt.token));
        // An FE can be a moment behind its leader.
        let count = || async {
            match source.count(client).await? {
                found if found == rows => Ok(()),
                found => {
                    Err(Error::transient(format!("{rows} rows were written, and the staging table holds {found}")))
                }
            }
        };
        client.retry.run("counting the staged rows", count).await?;
        if let Route::Overwrite(replacement) = &self.route {
            return self.stage_overwrite(attempt, replacement, source, rows).await;
        }
        if rows == 0 {
            client.retry.run("clearing the staging", || source.remove(client)).await?;
            return self.stage(attempt, None, rows).await;
        }
        let witness = source.label().to_owned();
        let (table, new_table) = self.appended_table(StagingTable::new(&attempt.key, &attempt.token)).await?;
        client.retry.run("leaving a label", || Bulk::leave_witness(client, &witness, &table)).await?;
        let columns = self.spec.columns.iter().map(|column| column.name.clone()).collect();
        let time_zone = self.declared.headers.time_zone.clone();
        let transfer = Transfer { source, rows, columns, time_zone, witness, new_table };
        Publication::Transfer(transfer).staged(&client.location, rows)
    }

    /// The present name of the table that an append goes to, and what makes that the target if it is new.
    async fn appended_table(&self, staging: StagingTable) -> Result<(String, Option<NewTable>)> {
        if !matches!(self.route, Route::Create { .. }) {
            self.client.retry.run("looking for rows", || self.refuse_unwanted_rows()).await?;
            return Ok((self.client.table.clone(), None));
        }
        let (is_overwrite, is_partial) = (self.spec.mode != WriteMode::Append, self.spec.mode != WriteMode::ReplaceAll);
        Ok((staging.name().to_owned(), Some(NewTable { staging, is_overwrite, is_partial })))
    }

    /// For a staging table whose rows are committed.
    async fn stage_overwrite(
        &self,
        attempt: &Attempt,
        replacement: &Replacement,
        staging: StagingTable,
        rows: u64,
    ) -> Result<Staged> {
        let Self { client, declared, .. } = self;
        if rows > 0 {
            client.wait_until_visible(staging.label()).await?;
        }
        let seal = || async {
            let staged = replacement.seal(client, &staging, &self.spec, &declared.headers.time_zone, rows).await?;
            // If another attempt has published by now, the partitions just noted may be its own.
            match Survey::take(client, &attempt.key, 0).await?.committed {
                Some(_) => Publication::Needless.staged(&client.location, rows),
                None => Ok(staged),
            }
        };
        client.retry.run("noting what the overwrite replaces", seal).await
    }

    fn report_repeats(&self, repeated_keys: &RepeatedKeys) {
        let repeats = repeated_keys.count();
        if repeats.rows == 0 {
            return;
        }
        let flavor = self.client.flavor;
        let kept = match (flavor, self.declared.headers.has_merge_condition) {
            _ if self.declared.depot.is_some() => "any one",
            (Flavor::StarRocks, true) => "the one that `merge_condition` picks",
            (Flavor::StarRocks, false) => {
                "the one that was sent last; set `starrocks.config.merge_condition` to choose by a column"
            }
            (Flavor::Doris, _) => "the one that was sent last, unless the table has a sequence column",
        };
        tracing::warn!(
            "{}: repeated primary keys in {}{} of the rows. Of the rows with one key, {flavor} keeps {kept}",
            self.client.target(),
            if repeats.is_estimate { "about " } else { "" },
            repeats.rows,
        );
    }
}

#[async_trait]
impl Sink for LoadSink {
    fn guarantee(&self) -> Guarantee {
        Guarantee::Atomic
    }

    fn allows_empty(&self) -> bool {
        self.declared.options.common.allow_empty
    }

    fn reach(&self) -> Reach {
        match self.declared.depot {
            // The statement names the files of the receipts, and no others.
            Some(_) if self.spec.is_distributed => Reach::Workers,
            _ if self.is_loaded_by_workers() => Reach::WorkersOnce,
            _ => Reach::Driver,
        }
    }

    async fn begin(&self, attempt: &Attempt) -> Result<()> {
        let client = &self.client;
        // No checkpoint can tell the stream's own rows from those that were there before it.
        if attempt.key.checkpoint > 0 && self.declared.options.common.data_save_mode == DataSaveMode::ErrorIfData {
            return Err(Error::unsupported("ERROR_WHEN_DATA_EXISTS in a streaming job")
                .context(format!("cannot write to {}", client.target())));
        }
        if !attempt.superseded.is_empty() {
            client.retry.run("clearing up after earlier attempts", || self.clear_superseded(attempt)).await?;
        }
        let staging = StagingTable::new(&attempt.key, &attempt.token);
        let plan = || async {
            let definition = match self.is_loaded_by_workers() {
                true => self.make_room_for_workers(attempt).await?,
                false => self.make_room(&staging).await?,
            };
            self.writer_plan(&definition).await
        };
        let plan = match client.retry.run("preparing to load", plan).await {
            Ok(plan) => plan,
            Err(error) => {
                unless_needless(client, attempt, error).await?;
                return Err(just_published());
            }
        };

        if let Some(depot) = &self.declared.depot {
            *self.loading.lock() = Some((Carrier::Files(Arc::clone(depot)), plan));
            return Ok(());
        }
        if self.is_loaded_by_workers() {
            *self.loading.lock() = Some((Carrier::Workers, plan));
            return Ok(());
        }
        let claim = Arc::clone(&self.claim);
        let destination = match self.route {
            Route::Append(_) => Destination::Shared { table: client.table.clone(), claim },
            Route::Create { .. } => Destination::Shared { table: staging.name().to_owned(), claim },
            Route::Overwrite(_) => Destination::Private { label: staging.label().to_owned(), staging },
        };
        let mut headers = self.declared.headers.clone();
        plan.encoder.describe(&mut headers.load)?;
        let upload = Upload::start(Arc::clone(client), attempt.clone(), destination, headers);
        *self.sending.lock() = Some(Arc::clone(&upload.sending));
        *self.loading.lock() = Some((Carrier::Requests(upload), plan));
        Ok(())
    }

    async fn writer(&self, attempt: &Attempt, task: usize) -> Result<Box<dyn Writer>> {
        let begun = match self.loading.lock().as_ref() {
            Some((Carrier::Requests(upload), plan)) => {
                return Ok(Box::new(BodyWriter::new(plan.clone(), upload.outbox())));
            }
            Some((_, plan)) => Some(plan.clone()),
            None if self.spec.is_distributed => None,
            None => return Err(not_loading()),
        };
        let plan = match begun {
            Some(plan) => plan,
            None => self.worker_plan.get_or_try_init(|| self.plan_on_worker(attempt)).await?.clone(),
        };
        Ok(match &self.declared.depot {
            Some(depot) => {
                let folder = depot.folder(&attempt.key, &attempt.token)?;
                Box::new(FileWriter::new(plan, folder, task, self.spec.writer_bytes))
            }
            None => Box::new(TaskWriter::start(&self.declared, attempt, task, plan)?),
        })
    }

    async fn seal(&self, attempt: &Attempt, receipts: Vec<Receipt>) -> Result<Staged> {
        let (carrier, plan) = self.loading.lock().take().ok_or_else(not_loading)?;
        let rows = receipts.iter().map(|receipt| receipt.rows).sum();
        let needless = async || {
            self.abort(attempt).await?;
            Publication::Needless.staged(&self.client.location, rows)
        };
        let staged = match carrier {
            Carrier::Requests(upload) => match upload.finish().await.inspect(|_| *self.sending.lock() = None)? {
                Uploaded::Needless => return needless().await,
                Uploaded::NoRows => self.stage(attempt, None, rows).await,
                Uploaded::Rows(transaction) => self.stage(attempt, Some(transaction), rows).await,
            },
            Carrier::Workers => self.stage_from_workers(attempt, rows).await,
            Carrier::Files(_) if rows == 0 => self.stage(attempt, None, rows).await,
            Carrier::Files(depot) => {
                let names: Result<Vec<Vec<String>>> = receipts.iter().map(Receipt::detail).collect();
                self.stage_files(attempt, &depot, names?.concat(), rows).await
            }
        };
        match staged {
            Ok(staged) => {
                if let Some(repeated_keys) = &plan.repeated_keys {
                    self.report_repeats(repeated_keys);
                }
                Ok(staged)
            }
            Err(error) => {
                unless_needless(&self.client, attempt, error).await?;
                needless().await
            }
        }
    }

    async fn abort(&self, attempt: &Attempt) -> Result<()> {
        let sending = self.sending.lock().take();
        if let Some(sending) = sending {
            sending.stop().await;
        }
        *self.loading.lock() = None;
        let tokens = [std::slice::from_ref(&attempt.token), &attempt.superseded].concat();
        let clear = || async {
            // The table goes even if the label stays, which then can never be committed.
            let released = self.claim.release(&self.client, &attempt.key, attempt.fence.as_ref()).await;
            self.remove_staging(attempt, &tokens).await.and(released)
        };
        self.client.retry.run("clearing the staging", clear).await
    }
}

fn no_deletes() -> Error {
    Error::job("only an upsert into a primary-key table takes updates and deletes")
}

fn just_published() -> Error {
    Error::transient("another attempt has just published this run")
}

fn not_loading() -> Error {
    Error::internal("a sink was used before `begin`, or after its end")
}
