//! Says in the log why handshakes fail, at a bounded rate.

use std::io;
use std::time::{Duration, Instant};

use rustls::{CertificateError, Error, InvalidMessage, PeerIncompatible};

use crate::log::RateLimiter;
use crate::session::Address;

const PERIOD: Duration = Duration::from_secs(5);
const LINES_PER_PERIOD: usize = 10;

pub struct FailureLog {
    limiter: RateLimiter,
    started: Instant,
}

impl FailureLog {
    pub fn new() -> Self {
        Self {
            limiter: RateLimiter::new(LINES_PER_PERIOD, PERIOD)
                .with_summary(|count| tracing::warn!("{count} more TLS handshakes failed")),
            started: Instant::now(),
        }
    }

    pub fn log(&mut self, peer: &Address, error: &io::Error) {
        if self.limiter.allows(self.started.elapsed()) {
            tracing::warn!(address = %peer, "a TLS handshake failed: {}", explain(error));
        }
    }

    /// Whether [`tick`](Self::tick) has nothing left to do.
    pub fn is_idle(&self) -> bool {
        self.limiter.is_idle()
    }

    pub fn tick(&mut self) {
        self.limiter.tick(self.started.elapsed());
    }
}

fn explain(error: &io::Error) -> String {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    match cause.and_then(advice) {
        Some(advice) => advice.into(),
        // The library's words may quote a certificate.
        None => error.to_string().escape_debug().to_string(),
    }
}

/// Better words than the library's, for the usual mistakes.
fn advice(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the client does not speak TLS"
        }
        Error::NoCertificatesPresented => {
            "the client showed no certificate, and tls-auth-clients is yes"
        }
        Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => {
            "the client's certificate is not signed by an authority in tls-ca-cert-file or tls-ca-cert-dir"
        }
        Error::PeerIncompatible(
            PeerIncompatible::Tls12NotOffered
            | PeerIncompatible::Tls12NotOfferedOrEnabled
            | PeerIncompatible::SupportedVersionsExtensionRequired,
        ) => "the client offers no version of TLS that tls-protocols allows",
        Error::AlertReceived(alert) if is_about_our_certificate(*alert) => {
            "the client does not trust the certificate in tls-cert-file"
        }
        _ if is_version_1(error) => {
            "the client's certificate is X.509 version 1; sign it again with an extension, such as \
             extendedKeyUsage=clientAuth in an -extfile, which makes it version 3"
        }
        _ if is_from_webpki(error, "CaUsedAsEndEntity") => {
            "the client's certificate is an authority's; make it again with \
             basicConstraints=CA:FALSE"
        }
        _ => return None,
    })
}

fn is_about_our_certificate(alert: rustls::AlertDescription) -> bool {
    use rustls::AlertDescription::{BadCertificate, CertificateUnknown, UnknownCA};
    matches!(alert, BadCertificate | CertificateUnknown | UnknownCA)
}

pub fn is_version_1(error: &Error) -> bool {
    is_from_webpki(error, "UnsupportedCertVersion")
}

/// rustls passes on some of its verifier's errors without their type.
fn is_from_webpki(error: &Error, name: &str) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(cause)) if cause.to_string() == name)
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use rustls::server::ParsedCertificate;

    use super::*;

    const VERSION_1: &str = "\
-----BEGIN CERTIFICATE-----
MIHSMIGFAhRs01qayBCCRx/ACGfVqt2Gih53QzAFBgMrZXAwDDEKMAgGA1UEAwwB
YTAeFw0yNzAxMDIwOTQ5NDRaFw0yNzAyMDEwOTQ5NDRaMAwxCjAIBgNVBAMMAWEw
KjAFBgMrZXADIQDClWnE71I9iGuH3HTUmFhemlGDWfq79VzZbqTaZqCxVDAFBgMr
ZXADQQCvxj9WZ9ATKJPY0tfqj+D0QrrO1s9bO2UsxIDeYDxi967m2gRwPJCDOUq4
CXwsyrLxGFOCHDR3GNnSc3oS1BgF
-----END CERTIFICATE-----";

    #[test]
    fn a_certificate_of_version_1_is_recognised() {
        let certificate = CertificateDer::from_pem_slice(VERSION_1.as_bytes()).unwrap();
        let error = ParsedCertificate::try_from(&certificate).err().unwrap();
        assert!(explain(&io::Error::other(error)).contains("version 1"));
    }
}
