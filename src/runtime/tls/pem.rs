//! Reads certificates and keys from PEM files, however an editor has saved them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use itertools::Itertools;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Many times a distribution's bundle of all public authorities.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// No message repeats any of the file, which may hold a key.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not a regular file of up to {} MiB", MAX_FILE_BYTES >> 20)]
    NotAFile,
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    #[error(
        "has no certificate in it (no BEGIN CERTIFICATE line); `openssl x509` converts DER, and \
         `openssl pkcs12` converts PKCS#12"
    )]
    NoCertificate,
    #[error(
        "has no private key in it (no BEGIN PRIVATE KEY, RSA PRIVATE KEY or EC PRIVATE KEY line); \
         `openssl pkey` converts DER"
    )]
    NoKey,
    #[error("holds an encrypted key; decrypt it with `openssl pkey -in FILE -out NEW`")]
    EncryptedKey,
}

impl From<pem::Error> for PemError {
    fn from(error: pem::Error) -> Self {
        Self::Damaged(match error {
            pem::Error::MissingSectionEnd { .. } => "a BEGIN line has no END line",
            pem::Error::IllegalSectionStart { .. } => "a BEGIN line does not end in five dashes",
            _ => "the text between BEGIN and END is not base64",
        })
    }
}

/// Gives at least one certificate, in the file's order.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(read(path)?.as_bytes()).try_collect()?;
    if certificates.is_empty() {
        return Err(PemError::NoCertificate);
    }
    Ok(certificates)
}

/// The files that OpenSSL would trust in `dir`: those with a hash for a name. If there is none,
/// `may_be_unhashed` gives all that are named like certificates.
pub fn authority_files(dir: &Path, may_be_unhashed: bool) -> Result<Vec<PathBuf>, PemError> {
    let mut files: Vec<_> = fs::read_dir(dir)?
        .map_ok(|entry| entry.path())
        .try_collect()?;
    files.retain(|path| path.is_file());
    files.sort();
    let is_hashed = |path: &PathBuf| {
        let name = path
            .file_name()
            .and_then(|name| name.to_str()?.split_once('.'));
        name.is_some_and(|(hash, number)| {
            hash.len() == 8
                && u32::from_str_radix(hash, 16).is_ok()
                && number.parse::<u32>().is_ok()
        })
    };
    if may_be_unhashed && !files.iter().any(is_hashed) {
        files.retain(|path| {
            path.extension()
                .is_some_and(|end| end == "pem" || end == "crt")
        });
    } else {
        files.retain(is_hashed);
    }
    Ok(files)
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, PemError> {
    let text = read(path)?;
    match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        Err(pem::Error::NoItemsFound) if text.contains("BEGIN ENCRYPTED") => {
            Err(PemError::EncryptedKey)
        }
        Err(pem::Error::NoItemsFound) => Err(PemError::NoKey),
        key => Ok(key?),
    }
}

fn read(path: &Path) -> Result<String, PemError> {
    // Opening a pipe could block for ever, and this thread also handles signals.
    let file = fs::metadata(path)?;
    if !file.is_file() || file.len() > MAX_FILE_BYTES {
        return Err(PemError::NotAFile);
    }
    let contents = fs::read(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&contents);
    // The parser would take the headers of an encrypted PKCS#1 or SEC1 key for bad base64.
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(PemError::EncryptedKey);
    }
    // Joining files can leave a BEGIN after an END or a byte order mark, where it is overlooked.
    let text = text.replace("----------BEGIN", "-----\n-----BEGIN");
    Ok(text
        .split(['\n', '\r', '\u{feff}'])
        .map(str::trim)
        .join("\n"))
}
