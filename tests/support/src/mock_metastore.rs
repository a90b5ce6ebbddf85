//! Servers on loopback that answer as the real metastore cannot be made to.

use std::sync::{Arc, Mutex};

use culvert_thrift::{Kind, Message, Struct, Value};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::metastore::Table;

#[derive(Clone)]
pub enum Reply {
    Returns(Value),
    /// A declared exception, by its number.
    Throws(i16, &'static str),
    UnknownMethod,
    /// Sends these bytes, and hangs up.
    Bytes(Vec<u8>),
    Silence,
}

impl Reply {
    /// What `get_table_req` returns.
    pub fn table(table: &Table) -> Self {
        Self::Returns(Struct::new().with(1, table.to_thrift("db")).into())
    }
}

pub struct Mock {
    pub uri: String,
    calls: Arc<Mutex<Vec<Message>>>,
    server: JoinHandle<()>,
}

impl Mock {
    pub async fn start(answer: impl Fn(Message) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri = format!("thrift://{}", listener.local_addr().unwrap());
        let calls = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&calls);
        let answer = Arc::new(move |call: Message| {
            log.lock().unwrap().push(call.clone());
            answer(call)
        });
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), Arc::clone(&answer)));
            }
        });
        Self { uri, calls, server }
    }

    pub async fn always(reply: Reply) -> Self {
        Self::start(move |_| reply.clone()).await
    }

    /// Gives the replies in turn, and the last one from then on.
    pub async fn in_turn(replies: Vec<Reply>) -> Self {
        let replies = Mutex::new(replies);
        Self::start(move |_| {
            let mut replies = replies.lock().unwrap();
            if replies.len() > 1 { replies.remove(0) } else { replies[0].clone() }
        })
        .await
    }

    pub fn calls(&self) -> Vec<Message> {
        self.calls.lock().unwrap().clone()
    }

    pub fn methods(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.method).collect()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(mut stream: BufReader<TcpStream>, answer: Arc<impl Fn(Message) -> Reply>) -> std::io::Result<()> {
    loop {
        let call = Message::read(&mut stream).await?;
        let (kind, body) = match answer(call.clone()) {
            Reply::Returns(value) => (Kind::Reply, Struct::new().with(0, value)),
            Reply::Throws(id, message) => (Kind::Reply, Struct::new().with(id, Struct::new().with(1, message))),
            Reply::UnknownMethod => {
                (Kind::Exception, Struct::new().with(1, format!("Invalid method name: '{}'", call.method)).with(2, 1))
            }
            Reply::Bytes(bytes) => return stream.write_all(&bytes).await,
            Reply::Silence => continue,
        };
        stream.write_all(&Message { kind, body, ..call }.encode()).await?;
    }
}
