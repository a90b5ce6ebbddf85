//! `culvert serve`, through its REST API and its command line.

mod client;
mod load;
mod requests;
mod restart;
mod seatunnel;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Invocation, KILLED, Running, Sandbox, wait_until};

const TOKEN: &str = "0123456789abcdef-token";
/// It runs until it is stopped, and copies the ids of the JSON files in `events` to `out`.
const STREAM: &str = "SET job.mode = STREAMING; SET checkpoint.interval = 50;
    CREATE TABLE events (id INT) USING json OPTIONS (path 'events', discovery_mode 'continuous', file_settle_millis '0');
    CREATE TABLE out USING parquet OPTIONS (path 'out');
    INSERT INTO out SELECT * FROM events;";

fn append(folder: &str, query: &str) -> String {
    format!("CREATE TABLE t USING parquet OPTIONS (path '{folder}'); INSERT INTO t {query}")
}

pub struct Server {
    pub running: Running,
    pub url: String,
}

#[derive(Debug)]
pub struct Answer {
    status: u16,
    head: String,
    text: String,
}

impl Answer {
    #[track_caller]
    fn json(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    fn is_refused(&self, status: u16, why: &str) {
        let body: Value = serde_json::from_str(&self.text).expect(&self.text);
        assert_eq!((self.status, &body["status"]), (status, &json!("fail")), "{}", self.text);
        assert!(self.text.contains(why), "no `{why}` in {}", self.text);
    }
}

impl Sandbox {
    fn serving(&self, arguments: &str) -> Invocation<'_> {
        self.command(&format!("serve --listen 127.0.0.1:0 {arguments}"))
    }

    fn serve(&self, arguments: &str) -> Server {
        Server::start(self.serving(arguments))
    }

    fn add_id(&self, id: u32) {
        self.add_lines([json!({ "id": id }).to_string()]);
    }
}

impl Server {
    fn start(invocation: Invocation<'_>) -> Self {
        let mut running = invocation.spawn();
        Self { url: running.url(), running }
    }

    fn host(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// `request` is a method and a path. `headers` end in a line break, and may hold another Host.
    fn send(&self, request: &str, headers: &str, body: &[u8]) -> Answer {
        let reply = self.exchange(request, headers, body);
        let (head, text) = reply.split_once("\r\n\r\n").expect(&reply);
        Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), text: text.to_owned() }
    }

    fn exchange(&self, request: &str, headers: &str, body: &[u8]) -> String {
        let mut socket = TcpStream::connect(self.host()).unwrap();
        let host = if headers.contains("Host:") { String::new() } else { format!("Host: {}\r\n", self.host()) };
        let head =
            format!("{request} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: {}\r\n\r\n", body.len());
        // A refusal may come, and the socket close, before the body is sent.
        socket.write_all(&[head.as_bytes(), body].concat()).ok();
        let mut reply = Vec::new();
        socket.read_to_end(&mut reply).ok();
        String::from_utf8(reply).unwrap()
    }

    fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), "", b"")
    }

    fn post(&self, path: &str, body: impl ToString) -> Answer {
        self.send(&format!("POST {path}"), "", body.to_string().as_bytes())
    }

    #[track_caller]
    fn submit(&self, id: &str, text: &str) {
        assert_eq!(self.post("/api/jobs", json!({"jobId": id, "text": text})).json()["jobId"], id);
    }

    /// Submits a job that reaches a fail point, perhaps before the answer is out.
    fn dies_of(self, id: &str, text: &str) {
        self.exchange("POST /api/jobs", "", json!({"jobId": id, "text": text}).to_string().as_bytes());
        self.running.wait().exits(KILLED);
    }

    fn job(&self, id: &str) -> Value {
        self.get(&format!("/api/jobs/{id}")).json()
    }

    #[track_caller]
    fn ends(&self, id: &str, status: &str) -> Value {
        wait_until(id, || !self.job(id)["finishTime"].is_null());
        let job = self.job(id);
        assert_eq!(job["jobStatus"], status, "{job:#}");
        job
    }

    fn has_checkpoint(&self, id: &str, rows: u64) {
        let published = || {
            self.job(id)["checkpoints"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["rows"].as_u64().unwrap())
                .reduce(|a, b| a + b)
        };
        wait_until("a checkpoint", || published() >= Some(rows));
    }

    fn lines(&self, id: &str) -> Vec<Value> {
        let (mut lines, mut after) = (Vec::new(), json!(0));
        loop {
            let mut page = self.get(&format!("/api/jobs/{id}/log?after={after}")).json();
            match page["lines"].as_array_mut().unwrap() {
                more if more.is_empty() => return lines,
                more => lines.append(more),
            }
            after = page["next"].take();
        }
    }
}
