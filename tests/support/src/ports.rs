//! Addresses on loopback.

use std::net::SocketAddr;

use tokio::net::TcpSocket;

/// Refuses connections until a server binds it by its number. While it is held, no test that asks for any port gets it.
pub struct DeadPort {
    pub address: SocketAddr,
    _socket: TcpSocket,
}

impl DeadPort {
    pub fn take() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), _socket: socket }
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.address)
    }
}
