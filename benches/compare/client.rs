//! A blocking RESP2 client that counts the lines of answers instead of parsing them, so that it
//! takes little of the time that is measured.

#[path = "../../tests/common/mod.rs"]
mod encoding;

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub const ACK_LINES: usize = 6;
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client {
    /// `BufReader` does not zero its buffer, which would slow every new connection.
    reader: BufReader<TcpStream>,
    is_at_line_start: bool,
}

impl Client {
    pub fn connect(port: u16) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let reader = BufReader::with_capacity(64 << 10, stream);
        Ok(Self {
            reader,
            is_at_line_start: true,
        })
    }

    pub fn call(&mut self, requests: &[u8], lines: usize) -> Result<()> {
        self.send(requests)?;
        self.expect(lines)
    }

    pub fn send(&mut self, requests: &[u8]) -> Result<()> {
        Ok(self.reader.get_mut().write_all(requests)?)
    }

    /// Waits for exactly this many lines.
    pub fn expect(&mut self, lines: usize) -> Result<()> {
        let mut seen = 0;
        while seen < lines {
            seen += self.read_lines()?;
        }
        ensure!(seen == lines, "the answer has {seen} lines, not {lines}");
        Ok(())
    }

    /// Reads once, and returns how many lines ended. An error reply fails the call.
    pub fn read_lines(&mut self) -> Result<usize> {
        let reply = self.reader.fill_buf().context("no answer")?;
        ensure!(!reply.is_empty(), "the server closed the connection");
        let has_error = (self.is_at_line_start && reply.starts_with(b"-"))
            || memchr::memchr_iter(b'-', reply).any(|dash| reply[..dash].ends_with(b"\n"));
        ensure!(!has_error, "{}", reply.escape_ascii());
        self.is_at_line_start = reply.ends_with(b"\n");
        let (bytes, lines) = (reply.len(), memchr::memchr_iter(b'\n', reply).count());
        self.reader.consume(bytes);
        Ok(lines)
    }

    /// Closing first would leave this port in TIME_WAIT, and a fast server would then be slowed by
    /// the kernel's search for a free one.
    pub fn await_close(mut self) -> Result<()> {
        let rest = self.reader.fill_buf().context("the server did not close")?;
        ensure!(rest.is_empty(), "{}", rest.escape_ascii());
        Ok(())
    }

    pub fn subscribe(
        &mut self,
        verb: &str,
        suffix: &str,
        numbers: std::ops::Range<usize>,
    ) -> Result<()> {
        let names: Vec<_> = numbers.map(|n| format!("held.{n:07}{suffix}")).collect();
        names.chunks(1000).try_for_each(|names| {
            let command = request(&format!("{verb} {}", names.join(" ")));
            self.call(&command, names.len() * ACK_LINES)
        })
    }
}

pub fn request(command: &str) -> Vec<u8> {
    encoding::array(&Vec::from_iter(command.split(' ')))
}
