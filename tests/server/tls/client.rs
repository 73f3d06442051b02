//! A TLS client that checks exact bytes.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::authority::dial;
use crate::broker::{Broker, PATIENCE};
use crate::raw::{crlf, shown};

pub struct Client(pub StreamOwned<ClientConnection, TcpStream>);

impl Client {
    /// The handshake is left to the first read or write.
    pub fn new(broker: &Broker, config: ClientConfig) -> Self {
        let socket = dial(broker);
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        Self(StreamOwned::new(connection.unwrap(), socket))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
        self.0.flush().unwrap();
    }

    /// The records that would carry `bytes`, for the caller to send or spoil.
    pub fn encrypt(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.0.conn.writer().write_all(bytes).unwrap();
        let mut records = Vec::new();
        while self.0.conn.write_tls(&mut records).unwrap() > 0 {}
        records
    }

    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let mut received = vec![0; expected.as_ref().len()];
        self.0.read_exact(&mut received).unwrap();
        assert!(received == expected.as_ref(), "{}", shown(&received));
    }

    /// In the answer, `|` stands for CRLF.
    #[track_caller]
    pub fn converse(&mut self, request: &str, answer: &str) {
        self.send(format!("{request}\r\n"));
        self.expect(crlf(answer));
    }

    /// Without close_notify, the end would be an error.
    #[track_caller]
    pub fn expect_close_notify(&mut self) {
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
    }

    #[track_caller]
    pub fn expect_failure(&mut self, expected: &str) {
        let error = self.0.read(&mut [0]).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
