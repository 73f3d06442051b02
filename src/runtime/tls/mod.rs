//! TLS towards clients. It touches sockets and PEM files, and knows nothing of RESP.
//!
//! ```text
//!  main --------- reads the PEM files into credentials, at the start and on SIGHUP
//!  core 0 ------- accepts, and passes the connection on
//!  handshakes --- signs and verifies, at a low priority, and passes it to its core
//!  any core ----- encrypts and decrypts its connections' records
//! ```

mod credentials;
mod failures;
mod handshakes;
mod outgoing;
pub mod pem;
mod records;
mod stream;

pub use credentials::{Credentials, CredentialsError, check, check_nats};
pub use handshakes::Handshakes;
pub use stream::TlsStream;
