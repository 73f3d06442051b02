//! What this node logs in to NATS with, at each connection.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use async_nats::{Auth, AuthError};
use nkeys::KeyPair;
use percent_encoding::percent_decode_str;

use crate::cluster::protocol::credentials;
use crate::config::Config;

pub struct Login {
    from_url: Auth,
    /// The credentials file, and what it held when it could last be used.
    file: Option<(PathBuf, Mutex<Credentials>)>,
}

struct Credentials {
    jwt: String,
    key: KeyPair,
}

impl Login {
    pub fn new(config: &Config) -> Result<Self, String> {
        let decoded = |text| Some(percent_decode_str(text).decode_utf8_lossy().into_owned());
        let (mut from_url, mut urls) = (Auth::new(), config.cluster.urls.iter());
        match urls.find_map(|url| Some((url.username()?, url.password()))) {
            Some((user, Some(password))) => {
                (from_url.username, from_url.password) = (decoded(user), decoded(password));
            }
            Some((token, None)) => from_url.token = decoded(token),
            None => {}
        }
        let file = match &config.cluster.credentials_file {
            Some(path) => Some((path.clone(), Credentials::read(path)?.into())),
            None => None,
        };
        Ok(Self { from_url, file })
    }

    /// Reads the credentials file again, since a JWT expires and is replaced.
    pub fn answer(&self, nonce: &[u8]) -> Result<Auth, AuthError> {
        let mut auth = self.from_url.clone();
        if let Some((path, credentials)) = &self.file {
            let mut credentials = credentials.lock().expect("a panic ends the process");
            // A file that is gone or half written must not end a login that still works.
            if let Ok(fresh) = Credentials::read(path) {
                *credentials = fresh;
            }
            auth.jwt = Some(credentials.jwt.clone());
            auth.signature = Some(credentials.key.sign(nonce).map_err(AuthError::new)?);
        }
        Ok(auth)
    }
}

impl Credentials {
    fn read(path: &Path) -> Result<Self, String> {
        let text = fs::read_to_string(path).map_err(|cause| cause.to_string());
        let parsed =
            text.and_then(|text| Self::parse(&text).ok_or("it lacks a JWT or a key".into()));
        parsed.map_err(|cause| format!("cannot use {path:?}: {cause}"))
    }

    fn parse(text: &str) -> Option<Self> {
        let [jwt, seed] = credentials::parse(text)?;
        Some(Self {
            jwt: jwt.into(),
            key: KeyPair::from_seed(seed).ok()?,
        })
    }
}
