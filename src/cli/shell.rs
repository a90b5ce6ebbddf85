//! `culvert shell`.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use culvert_connector::{Error, Result};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::job_file::{VariableArgs, load};
use super::limits::LimitArgs;
use super::tell;
use crate::Registry;
use crate::job::{Parser, Statement, StatementKind, decode, is_unfinished, read_text};
use crate::launch::Failure;
use crate::launch::default_folder;
use crate::plan::Script;
use crate::shell::{Editor, Format, Input, Printer, Session};

const HELP: &str = "\
End a statement with `;`. Tab completes, and Ctrl-C cancels. Nothing here writes to a target.

  SELECT ...;                    A query. parquet.`path` and orc.`path` read a folder
  INSERT ...;                    The rows that it would write, and what it would replace
  SHOW DATABASES | TABLES [IN db] | PARTITIONS table | FUNCTIONS [LIKE 'date*'];
  DESCRIBE table | query | FUNCTION name;
  EXPLAIN [ANALYZE] query;
  CREATE, SET, USE, ASSERT and SOURCE, as in a job

  .preview                       The first rows that each sink of the job would get
  .reload                        Read the job's file again, and forget what was declared here
  .limit N                       Show N rows of each result
  .help  .quit";

#[derive(clap::Args)]
pub(super) struct Args {
    /// A job whose tables, views and settings to start with
    job: Option<PathBuf>,
    #[command(flatten)]
    variables: VariableArgs,
    /// Run these statements, show the last one's result, and exit
    #[arg(short = 'e', long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    execute: Option<String>,
    /// Run this file's statements, and exit
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// How many rows a table or an INSERT shows. The other formats show all of a query's
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    limits: LimitArgs,
}

struct Shell<'a> {
    args: &'a Args,
    registry: &'a Registry,
    runtime: Handle,
    parser: Parser,
    /// The editor looks names up in it.
    session: Rc<RefCell<Session>>,
    printer: Printer,
    /// At a terminal, each Ctrl-C since the text was entered, so that none is lost between two of its statements.
    interrupts: Option<Signal>,
    has_quit: bool,
}

pub(super) async fn run(args: Args, registry: &Registry) -> Result<(), Failure> {
    // Reading a line blocks, so the shell stands outside the runtime and enters it for each statement.
    tokio::task::block_in_place(|| {
        let (parser, session) = open(&args, registry)?;
        let mut shell = Shell {
            args: &args,
            registry,
            runtime: Handle::current(),
            parser,
            session: Rc::new(RefCell::new(session)),
            printer: Printer::new(args.format, args.limit),
            interrupts: None,
            has_quit: false,
        };
        let stdin = Path::new("<stdin>");
        match (&args.execute, &args.file) {
            (Some(text), _) => shell.run_script(Path::new("<-e>"), text),
            (None, Some(file)) => shell.run_script(file, &read_text(file)?),
            (None, None) if io::stdin().is_terminal() => shell.converse(),
            (None, None) => shell.run_script(stdin, &decode(io::stdin().lock(), stdin)?),
        }
    })
}

fn open(args: &Args, registry: &Registry) -> Result<(Parser, Session), Failure> {
    let mut parser = args.variables.parser()?;
    let statements = match &args.job {
        Some(path) => load(&mut parser, path).map(|job| job.statements),
        None => Ok(parser.parse_text(Path::new(""), "").0),
    };
    match statements.and_then(|statements| Script::bind(statements, registry)) {
        Ok(script) => Ok((parser, Session::new(script, args.limits.resources()?))),
        Err(error) => Err(Failure::within(parser.text(), error)),
    }
}

impl Shell<'_> {
    fn converse(&mut self) -> Result<(), Failure> {
        self.printer.shows_time = true;
        let folder = default_folder().filter(|folder| std::fs::create_dir_all(folder).is_ok());
        let history = folder.map(|folder| folder.join("shell-history"));
        let mut editor = Editor::try_new(Rc::clone(&self.session), self.runtime.clone(), history)?;
        tell(&format!("Culvert {}. End a statement with `;`, or type .help\n", env!("CARGO_PKG_VERSION")));
        while !self.has_quit && !self.printer.is_closed() {
            // An error that is still on its way would be drawn over the prompt.
            super::log::started().inspect(|log| log.flush_stderr());
            match editor.read()? {
                Input::End => break,
                Input::Dropped => {}
                Input::Text(text) => {
                    self.interrupts = Some(signal(SignalKind::interrupt()).map_err(Error::from)?);
                    _ = self.run_script(Path::new("<shell>"), &text).map_err(|failure| failure.print());
                }
            }
        }
        Ok(())
    }

    /// Stops at the first error.
    fn run_script(&mut self, path: &Path, text: &str) -> Result<(), Failure> {
        let mut sql = String::new();
        for (index, line) in text.split_inclusive('\n').enumerate() {
            let word = line.trim().trim_end_matches(';');
            let is_command = word.starts_with('.') || ["exit", "quit"].contains(&word);
            if !is_command || is_unfinished(&sql) {
                sql.push_str(line);
                continue;
            }
            self.run_sql(path, &sql)?;
            self.run_command(word)?;
            // Empty lines stand for what has run, so that an error has the right line number.
            sql = "\n".repeat(index + 1);
        }
        self.run_sql(path, &sql)
    }

    fn run_sql(&mut self, path: &Path, text: &str) -> Result<(), Failure> {
        let (statements, parsed) = self.parser.parse_text(path, text);
        // An Arrow stream has one schema.
        let shows_only_last = self.args.execute.is_some() || self.args.format == Format::Arrow;
        let has_rows = |kind: &StatementKind| {
            matches!(kind, StatementKind::Ask(_) | StatementKind::Insert(_) | StatementKind::Assert(_))
        };
        let last = statements.iter().rposition(|statement| has_rows(&statement.kind)).filter(|_| parsed.is_ok());
        // The INSERTs after one FROM are one statement.
        let start = |statement: &Statement| statement.span.map(|span| span.start);
        let shown = last.map_or(0..0, |last| match self.args.format {
            Format::Arrow => last..last + 1,
            _ => statements.iter().position(|it| start(it) == start(&statements[last])).unwrap_or(last)..last + 1,
        });
        let run_all = || {
            for (index, statement) in statements.into_iter().enumerate() {
                self.printer.is_silent = shows_only_last && !shown.contains(&index);
                self.enter(async |session, printer| session.execute(statement, printer).await)?;
            }
            Ok(())
        };
        let result = run_all().and(parsed);
        self.printer.is_silent = false;
        result.map_err(|error| Failure::within(self.parser.text(), error))
    }

    /// At a terminal, Ctrl-C ends the work and not the shell.
    fn enter(&mut self, work: impl AsyncFnOnce(&mut Session, &mut Printer) -> Result<()>) -> Result<()> {
        if self.has_quit || self.printer.is_closed() {
            return Ok(());
        }
        let session = &mut *self.session.borrow_mut();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                Some(()) = async { self.interrupts.as_mut()?.recv().await } => Err(Error::job("cancelled")),
                result = work(session, &mut self.printer) => result,
            }
        })
    }

    fn run_command(&mut self, line: &str) -> Result<(), Failure> {
        let no_job = || Error::job("the shell was opened without a job").with_help("start it as `culvert shell JOB`");
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [".help"] => self.printer.note(HELP)?,
            [".quit" | ".exit" | "quit" | "exit"] => self.has_quit = true,
            [".limit", rows] => {
                self.printer.limit = rows.parse().map_err(|_| Error::job(".limit takes a number of rows"))?
            }
            [".preview" | ".reload"] if self.args.job.is_none() => return Err(no_job().into()),
            [".preview"] => {
                let shown = self.enter(async |session, printer| session.preview(printer).await);
                shown.map_err(|error| Failure::within(self.parser.text(), error))?;
            }
            [".reload"] => {
                let (parser, session) = open(self.args, self.registry)?;
                self.parser = parser;
                self.session.replace(session);
                self.printer.note("The job is reloaded.")?;
            }
            _ => {
                let error = Error::job("unknown command").with_help(".help lists the commands");
                return Err(error.suggesting(line, [".help", ".limit N", ".preview", ".quit", ".reload"]).into());
            }
        }
        Ok(())
    }
}
