//! A client that shows the exact bytes, one whole RESP value at a time.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use crate::broker::PATIENCE;
use crate::common::array;

pub struct Raw(BufReader<TcpStream>);

impl Raw {
    pub fn connect(port: u16) -> Self {
        Self::over(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream().write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    pub fn value(&mut self) -> Vec<u8> {
        let (mut bytes, mut missing_values) = (Vec::new(), 1);
        while missing_values > 0 {
            let start = bytes.len();
            self.0.read_until(b'\n', &mut bytes).unwrap();
            let [marker, header @ .., b'\r', b'\n'] = &bytes[start..] else {
                panic!("not a whole value: {}", shown(&bytes));
            };
            let length = String::from_utf8_lossy(header).parse::<usize>();
            match (marker, length) {
                (b'*' | b'>', Ok(elements)) => missing_values += elements,
                (b'%', Ok(pairs)) => missing_values += 2 * pairs,
                (b'$' | b'=', Ok(length)) => {
                    let mut contents = vec![0; length + 2];
                    self.0.read_exact(&mut contents).unwrap();
                    bytes.extend_from_slice(&contents);
                }
                _ => {}
            }
            missing_values -= 1;
        }
        bytes
    }

    /// Sends an inline request, and returns the next value.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.send(format!("{line}\r\n"));
        String::from_utf8_lossy(&self.value()).into()
    }

    pub fn id(&mut self) -> usize {
        self.ask("CLIENT ID")[1..].trim_end().parse().unwrap()
    }

    /// As the broker sees it.
    pub fn address(&self) -> String {
        self.stream().local_addr().unwrap().to_string()
    }

    /// A number in INFO.
    #[track_caller]
    pub fn figure(&mut self, name: &str) -> usize {
        crate::info::figure(&self.ask("INFO"), name)
    }

    /// Publishes numbered messages of 64 KiB, and returns them as they are received.
    pub fn publish_megabytes(&mut self, channel: &str, megabytes: usize) -> Vec<u8> {
        let mut stream = Vec::new();
        for number in 0..16 * megabytes {
            let payload = format!("{number:08}").repeat(8 << 10);
            self.send(array(&["PUBLISH", channel, &payload]));
            assert_eq!(self.value()[0], b':');
            stream.extend_from_slice(&array(&["message", channel, &payload]));
        }
        stream
    }

    /// Reads as many values as it takes to compare them with `expected`.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let mut rest = expected.as_ref();
        while !rest.is_empty() {
            let value = self.value();
            let Some(later) = rest.strip_prefix(&value[..]) else {
                panic!("expected {}\nreceived {}", shown(rest), shown(&value));
            };
            rest = later;
        }
    }

    /// Sends each inline request in turn, and expects its answer. There, `|` stands for CRLF.
    #[track_caller]
    pub fn converse(&mut self, exchanges: &[(&str, &str)]) {
        for (request, answer) in exchanges {
            self.send(format!("{request}\r\n"));
            self.expect(crlf(answer));
        }
    }

    /// For a RESP2 connection with no subscriptions yet.
    #[track_caller]
    pub fn subscribe(&mut self, channels: &[&str]) {
        self.send(array(&[&["SUBSCRIBE"], channels].concat()));
        for (count, channel) in (1..).zip(channels) {
            let length = channel.len();
            self.expect(crlf(&format!(
                "*3|$9|subscribe|${length}|{channel}|:{count}|"
            )));
        }
    }

    /// Everything up to the close, which is a reset if the broker left input unread.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        bytes
    }
}

pub fn crlf(text: &str) -> String {
    text.replace('|', "\r\n")
}

pub fn shown(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(300)].escape_ascii().to_string()
}
