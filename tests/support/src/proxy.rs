//! Stands between a client and an HTTP server on loopback, to count requests and to spoil some.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::SockRef;

#[derive(Clone, Copy)]
pub enum Fault {
    None,
    /// Passes the request on late, even if the client has left by then.
    Delay,
    /// Answers with this status and error code, and passes nothing on.
    Refuse(u16, &'static str),
    /// Hangs up in the middle of the request.
    CutRequest,
    /// The server gets the request, and the client no reply.
    DropReply,
    /// The same, but the connection is reset instead of closed.
    Reset,
    /// Hangs up in the middle of the reply's body.
    CutReply,
    /// Answers that a write has succeeded, and passes nothing on.
    Accept,
}

type Rule = Box<dyn FnMut(&str) -> Fault + Send>;

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    server: String,
    rule: Mutex<Rule>,
    requests: Mutex<Vec<String>>,
}

impl Proxy {
    pub fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = server.trim_start_matches("http://").to_owned();
        let shared =
            Arc::new(Shared { server, rule: Mutex::new(Box::new(|_| Fault::None)), requests: Mutex::default() });
        let proxy = Self { url: format!("http://{}", listener.local_addr().unwrap()), shared: Arc::clone(&shared) };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || shared.relay(client));
            }
        });
        proxy
    }

    /// The rule gets each request as `GET /path?query`.
    pub fn set_rule(&self, rule: impl FnMut(&str) -> Fault + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn is_idle(&self) -> bool {
        // This and the listener have one each, and so has each connection.
        Arc::strong_count(&self.shared) == 2
    }

    /// Those since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }
}

impl Shared {
    /// One request for each connection.
    fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(client.try_clone()?);
        let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let Some((request, _)) = head.first().and_then(|line| line.rsplit_once(' ')) else { return Ok(()) };
        self.requests.lock().unwrap().push(request.to_owned());
        let fault = self.rule.lock().unwrap()(request);
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0) / if matches!(fault, Fault::CutRequest) { 2 } else { 1 }];
        reader.read_exact(&mut body)?;
        match fault {
            Fault::Delay => std::thread::sleep(Duration::from_millis(500)),
            Fault::CutRequest => return Ok(()),
            Fault::Refuse(status, code) => {
                let xml = format!("<Error><Code>{code}</Code><Message>Refused</Message></Error>");
                return write!(
                    client,
                    "HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{xml}",
                    xml.len()
                );
            }
            Fault::Accept => return write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\nETag: \"1\"\r\n\r\n"),
            _ => {}
        }
        let mut server = TcpStream::connect(&self.server)?;
        let head = format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n"));
        // A server that refuses a write may answer before it has read the body, and then reset the connection.
        server.write_all(&[head.as_bytes(), &body].concat()).ok();
        let mut reply = Vec::new();
        server.read_to_end(&mut reply).ok();
        // Not every server says so, and the client would send its next request into a closed connection.
        if let Some(end) = reply.windows(2).position(|two| two == b"\r\n") {
            reply.splice(end..end, *b"\r\nConnection: close");
        }
        let body_start = reply.windows(4).position(|four| four == b"\r\n\r\n").map_or(0, |at| at + 4);
        match fault {
            Fault::DropReply => Ok(()),
            Fault::Reset => SockRef::from(&client).set_linger(Some(Duration::ZERO)),
            Fault::CutReply => client.write_all(&reply[..body_start.midpoint(reply.len())]),
            _ => client.write_all(&reply),
        }
    }
}
