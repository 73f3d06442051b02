//! One connection's TLS, between its socket and the engine.
//!
//! The work is done in buffers that belong to the thread. A connection keeps only what is left
//! over, so an idle one holds no buffer.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::sync::Arc;

use rustix::net::{RecvFlags, recv};
use rustls::ServerConfig;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, WriteTraffic};
use socket2::Socket;

use super::outgoing::Outgoing;
use super::records::{RECORD_BYTES, Records};

/// The most that one system call moves, apart from the records' framing.
const CALL_BYTES: usize = 8 * RECORD_BYTES;
/// Enough for any record, and for a handshake message with a long chain of certificates.
const MAX_CARRIED_BYTES: usize = 2 * RECORD_BYTES;

thread_local! {
    /// The spare part takes carried bytes when reading, and framing when writing.
    static CIPHERTEXT: RefCell<Box<[u8]>> = RefCell::new(vec![0; CALL_BYTES + MAX_CARRIED_BYTES].into());
    static GATHERED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct TlsStream {
    connection: UnbufferedServerConnection,
    input: Input,
    /// The start of a record or of a handshake message. rustls must be shown it at every call.
    carried: Vec<u8>,
    /// Plaintext for which the reader had no room, or that came with the end of the handshake.
    unread: Vec<u8>,
    outgoing: Outgoing,
    /// Plaintext that is encrypted, but was not reported as taken because the socket filled up.
    /// That leaves it in the outbox, which offers it again when the socket has room.
    unreported_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    /// An event will announce whatever comes next.
    Drained,
    MayHaveMore,
    /// The peer may still read.
    Ended,
    /// rustls must not be called again.
    Broken,
}

impl TlsStream {
    pub(super) fn new(config: Arc<ServerConfig>) -> io::Result<Self> {
        Ok(Self {
            connection: UnbufferedServerConnection::new(config).map_err(io::Error::other)?,
            input: Input::Drained,
            carried: Vec::new(),
            unread: Vec::new(),
            outgoing: Outgoing::default(),
            unreported_bytes: 0,
        })
    }

    /// Call at each event for as long as it returns `WouldBlock`.
    pub(super) fn shake_hands(&mut self, stream: &Socket) -> io::Result<()> {
        loop {
            self.outgoing.flush(stream)?;
            if !self.connection.is_handshaking() {
                return Ok(());
            }
            if self.input == Input::Ended {
                return Err(io::Error::other("the client closed the connection"));
            }
            self.read(stream, &mut Vec::new())?;
        }
    }

    pub(super) fn has_heard_nothing(&self) -> bool {
        self.input != Input::Broken
            && self.carried.is_empty()
            && self.connection.protocol_version().is_none()
    }

    pub fn has_more_input(&self) -> bool {
        self.input != Input::Drained || !self.unread.is_empty()
    }

    pub fn receive(&mut self, stream: &Socket, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let start = buffer.len();
        let unread = mem::take(&mut self.unread);
        fill(buffer, &mut self.unread, &unread);
        if matches!(self.input, Input::Drained | Input::MayHaveMore)
            && self.unread.is_empty()
            && let Err(error) = self.read(stream, buffer)
            && error.kind() != ErrorKind::WouldBlock
        {
            // What came before the error is still good.
            self.input = Input::Broken;
        }
        match (buffer.len() - start, self.input) {
            (0, Input::Drained | Input::MayHaveMore) => Err(ErrorKind::WouldBlock.into()),
            (received_bytes, _) => Ok(received_bytes),
        }
    }

    /// What is not taken must be offered again.
    pub fn send(&mut self, stream: &Socket, slices: &[IoSlice]) -> io::Result<usize> {
        self.outgoing.flush(stream)?;
        let offered_bytes: usize = slices.iter().map(|slice| slice.len()).sum();
        let mut taken_bytes = self.unreported_bytes.min(offered_bytes);
        self.unreported_bytes -= taken_bytes;
        let mut records = Records::new(slices, taken_bytes);
        while taken_bytes < offered_bytes {
            let count = match (offered_bytes - taken_bytes).min(CALL_BYTES) {
                ..=RECORD_BYTES => 1,
                wanted => self
                    .outgoing
                    .room_for(stream, wanted)
                    .div_ceil(RECORD_BYTES)
                    .max(1),
            };
            match self.write(stream, &mut records, count) {
                Ok(()) => taken_bytes += mem::take(&mut self.unreported_bytes),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(taken_bytes)
    }

    /// Sends close_notify, if the socket has room for it.
    pub fn close(&mut self, stream: &Socket) {
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            if let Ok(mut writer) = self.writer()
                && let Ok(length) = writer.queue_close_notify(ciphertext)
            {
                self.outgoing.queue(&ciphertext[..length]);
            }
        });
        _ = self.outgoing.flush(stream);
    }

    /// Reads once, and decrypts every whole record.
    fn read(&mut self, stream: &Socket, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (start, carried_bytes) = (buffer.len(), self.carried.len());
        let wanted_bytes = (buffer.capacity() - start).clamp(RECORD_BYTES, CALL_BYTES);
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            self.input = Input::Drained;
            let room = &mut ciphertext[carried_bytes..][..wanted_bytes];
            let (read_bytes, _) = recv(stream, room, RecvFlags::empty())?;
            ciphertext[..carried_bytes].copy_from_slice(&self.carried);
            let decrypted = self.decrypt(&mut ciphertext[..carried_bytes + read_bytes], buffer);
            if decrypted.is_err() {
                self.input = Input::Broken;
                self.queue_alert();
            } else if read_bytes == 0 {
                self.input = Input::Ended;
            } else if self.input == Input::Drained
                // With no plaintext to show for a read, the engine would not look for an end
                // that it has been told of.
                && (read_bytes == wanted_bytes || buffer.len() == start)
            {
                self.input = Input::MayHaveMore;
            }
            // Sends TLS's own replies. If this fails, so will the next read or write.
            _ = self.outgoing.flush(stream);
            decrypted
        })
    }

    fn decrypt(&mut self, mut ciphertext: &mut [u8], buffer: &mut Vec<u8>) -> io::Result<()> {
        let mut needs_input = false;
        while !needs_input {
            let status = self.connection.process_tls_records(ciphertext);
            let mut used_bytes = status.discard;
            match status.state.map_err(io::Error::other)? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record() {
                        let record = record.map_err(io::Error::other)?;
                        used_bytes += record.discard;
                        fill(buffer, &mut self.unread, record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(message) => self.outgoing.queue(&encode(message)),
                ConnectionState::TransmitTlsData(transmission) => transmission.done(),
                ConnectionState::PeerClosed => self.input = Input::Ended,
                _ => needs_input = true,
            }
            ciphertext = &mut ciphertext[used_bytes..];
        }
        if self.input == Input::Ended {
            // Whatever follows close_notify is ignored.
            ciphertext = &mut [];
        }
        if ciphertext.len() > MAX_CARRIED_BYTES {
            return Err(io::Error::other("a handshake message is too long"));
        }
        self.carried = ciphertext.to_vec();
        Ok(())
    }

    /// Takes what rustls has to tell the peer about a failure.
    fn queue_alert(&mut self) {
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(alert)) =
                self.connection.process_tls_records(&mut []).state
        {
            self.outgoing.queue(&encode(alert));
        }
    }

    /// Encrypts up to `count` records, which are then unreported, and writes them with one call.
    fn write(&mut self, stream: &Socket, records: &mut Records, count: usize) -> io::Result<()> {
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            let (mut plaintext_bytes, mut length) = (0, 0);
            let mut writer = self.writer()?;
            GATHERED.with_borrow_mut(|gathered| {
                (0..count).try_for_each(|_| {
                    let record = records.next(gathered);
                    plaintext_bytes += record.len();
                    let encrypted = writer.encrypt(record, &mut ciphertext[length..]);
                    encrypted
                        .map(|bytes| length += bytes)
                        .map_err(io::Error::other)
                })
            })?;
            self.unreported_bytes = plaintext_bytes;
            self.outgoing.write(stream, &ciphertext[..length])
        })
    }

    fn writer(&mut self) -> io::Result<WriteTraffic<'_, ServerConnectionData>> {
        if self.input != Input::Broken
            && let Ok(ConnectionState::WriteTraffic(writer)) =
                self.connection.process_tls_records(&mut self.carried).state
        {
            return Ok(writer);
        }
        Err(ErrorKind::BrokenPipe.into())
    }
}

/// Puts what fits into `buffer`'s spare capacity, and the rest into `overflow`.
fn fill(buffer: &mut Vec<u8>, overflow: &mut Vec<u8>, bytes: &[u8]) {
    let (fitting, rest) = bytes.split_at(bytes.len().min(buffer.capacity() - buffer.len()));
    buffer.extend_from_slice(fitting);
    overflow.extend_from_slice(rest);
}

fn encode(mut message: EncodeTlsData<ServerConnectionData>) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Err(EncodeError::InsufficientSize(size)) = message.encode(&mut bytes) {
        bytes.resize(size.required_size, 0);
    }
    bytes
}
