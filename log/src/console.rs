//! The way to stderr, through a thread of its own, so that a reader which stops holds up no job.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tracing::Level;

use crate::queue::Queue;
use crate::record::{Format, Ids, Record};

/// A reader that takes no line for so long is not waited for.
const PATIENCE: Duration = Duration::from_secs(5);
/// Enough for a text to come before what is next written to the terminal in another way.
const TELLING_TIME: Duration = Duration::from_millis(250);
const BETWEEN_NOTICES: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Console {
    queue: Arc<Queue<String>>,
    format: Format,
    dropped: Arc<AtomicU64>,
}

impl Console {
    pub fn start(stderr: Box<dyn Write + Send>, format: Format, dropped: Arc<AtomicU64>) -> io::Result<Self> {
        let console = Self { queue: Arc::new(Queue::new()), format, dropped };
        let writer = console.clone();
        std::thread::Builder::new().name("log".to_owned()).spawn(move || writer.drain(stderr))?;
        Ok(console)
    }

    /// One write a line, so that those of several processes do not mix in a pipe.
    fn drain(&self, mut stderr: Box<dyn Write + Send>) {
        let mut noticed = Instant::now();
        loop {
            let lines = self.queue.take(1, Duration::ZERO);
            let failed = lines.iter().filter(|line| stderr.write_all(line.as_bytes()).is_err()).count();
            self.dropped.fetch_add(failed as u64, Ordering::Relaxed);
            if (self.queue.is_empty() || noticed.elapsed() > BETWEEN_NOTICES)
                && let refused @ 1.. = self.queue.take_refused()
            {
                let notice = format!("lines were dropped, since stderr is read too slowly: {refused}");
                stderr.write_all(self.own_line(Level::WARN, notice).as_bytes()).ok();
                noticed = Instant::now();
            }
            self.queue.done(lines.len());
        }
    }

    fn own_line(&self, level: Level, message: String) -> String {
        Record { message, ..Record::new(level, env!("CARGO_CRATE_NAME"), Ids::default()) }.spelt(self.format)
    }

    fn add(&self, text: String, level: Option<Level>) {
        let bytes = text.len();
        if !self.queue.push(text, bytes, level) {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn push(&self, record: &Record) {
        self.add(record.spelt(self.format), Some(record.level));
    }

    /// The log's own trouble goes to stderr alone, where it makes no more.
    pub fn warn(&self, message: String) {
        self.add(self.own_line(Level::WARN, message), Some(Level::WARN));
    }

    pub fn tell(&self, text: &str) {
        match self.format {
            _ if text.is_empty() => {}
            Format::Json => {
                let level = if text.starts_with("error") { Level::ERROR } else { Level::INFO };
                self.add(self.own_line(level, text.trim_end().to_owned()), None);
            }
            Format::Text | Format::ColouredText => self.add(text.to_owned(), None),
        }
        self.flush(Some(Instant::now() + TELLING_TIME));
    }

    pub fn flush(&self, deadline: Option<Instant>) {
        self.queue.wait(PATIENCE, deadline);
    }
}
