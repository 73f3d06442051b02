//! The settings and the PEM files: at the start, and on SIGHUP.

use rustix::process::Signal;

use super::authority::Authority;
use super::client::Client;
use crate::broker::{Broker, free_port};
use crate::common::array;

#[test]
fn a_start_up_error_names_the_file_and_the_cause() {
    let authority = Authority::new();
    let (chain, key) = (authority.read("leaf.crt"), authority.read("leaf.key"));
    let section = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    authority.write("other.key", Authority::new().read("leaf.key"));
    authority.write("cut.crt", &chain[..200]);
    authority.write("junk.pem", section("CERTIFICATE") + &section("PRIVATE KEY"));
    authority.write("locked.key", section("ENCRYPTED PRIVATE KEY"));
    authority.write(
        "legacy.key",
        key.replacen('\n', "\nProc-Type: 4,ENCRYPTED\n", 1),
    );
    for (flags, expected) in [
        ("--tls-cert-file absent", "absent\" cannot be read: No such"),
        ("--tls-cert-file .", "is not a regular file"),
        ("--tls-cert-file leaf.key", "leaf.key\" has no certificate"),
        ("--tls-cert-file cut.crt", "cut.crt\" is damaged"),
        (
            "--tls-cert-file junk.pem",
            "junk.pem\" holds a certificate that",
        ),
        ("--tls-key-file junk.pem", "junk.pem\" holds a key that"),
        ("--tls-key-file ca.crt", "ca.crt\" has no private key"),
        ("--tls-key-file other.key", "other.key\" does not match"),
        (
            "--tls-key-file locked.key",
            "locked.key\" holds an encrypted",
        ),
        (
            "--tls-key-file legacy.key",
            "legacy.key\" holds an encrypted",
        ),
        (
            "--tls-ca-cert-file junk.pem",
            "junk.pem\" holds a certificate that",
        ),
        (
            "--tls-protocols TLSv1.1",
            "older versions are not supported",
        ),
        ("--tls-auth-clients maybe", "no, yes, optional"),
        ("--port 1 --tls-port 1", "for TLS alone, give --port 0"),
    ] {
        let started = Broker::try_start(free_port(), |command| authority.configure(command, flags));
        let refusal = started.err().expect(flags);
        assert!(refusal.stderr.contains(expected), "{refusal:?}");
    }
}

#[test]
fn a_file_that_is_needed_must_be_named() {
    let authority = Authority::new();
    for setting in ["tls-cert-file", "tls-key-file", "tls-ca-cert-file"] {
        let started = Broker::try_start(free_port(), |command| {
            authority.configure(command, "");
            command.args([&format!("--{setting}"), ""]);
        });
        let refusal = started.err().expect(setting);
        assert!(
            refusal.stderr.contains(&format!("needs a {setting}")),
            "{refusal:?}"
        );
    }
}

#[test]
fn one_file_may_hold_the_key_and_the_chain_however_it_was_saved() {
    let authority = Authority::new();
    let text = authority.read("leaf.key") + &authority.read("leaf.crt");
    let utf16 = format!("\u{feff}{text}");
    for contents in [
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', " \n\t").into(),
        text.replace("-----BEGIN", "\u{feff}-----BEGIN").into(),
        text.replace("\n-----BEGIN", "-----BEGIN").into(),
        text.replace("-----BEGIN", "Bag Attributes\n-----BEGIN")
            .into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        authority.write("both.pem", contents);
        let broker = authority.broker("--tls-cert-file both.pem --tls-key-file both.pem");
        authority.connect(&broker).converse("PING", "+PONG|");
    }
}

#[test]
fn sighup_takes_all_the_new_files_or_none_and_drops_nobody() {
    let (old, new) = (Authority::new(), Authority::new());
    let broker = old.broker("");
    let mut subscriber = old.subscriber(&broker);
    let old_config = old.client_config(Some(&old), rustls::ALL_VERSIONS);
    let old_client = || Client::new(&broker, old_config.clone());

    old.write("ca.crt", new.read("ca.crt"));
    old.write("leaf.crt", new.read("leaf.crt"));
    broker.signal(Signal::HUP);
    let line = broker.log_line_with("keeping the old TLS certificates");
    assert!(line.contains("leaf.key\" does not match"), "{line}");
    old_client().converse("PING", "+PONG|");

    old.write("leaf.key", new.read("leaf.key"));
    broker.signal(Signal::HUP);
    broker.log_line_with("reloaded the TLS certificates");
    old_client().expect_failure("invalid peer certificate");
    new.connect(&broker).converse("PUBLISH a x", ":1|");
    subscriber.expect(array(&["message", "a", "x"]));
}

#[test]
fn a_directory_gives_its_hashed_authorities_or_else_all() {
    let (authority, other) = (Authority::new(), Authority::new());
    std::fs::create_dir(authority.path("trusted")).unwrap();
    authority.write("trusted/README", "no certificate");
    authority.write("trusted/other.crt", other.read("ca.crt"));
    let start = || authority.broker("--tls-ca-cert-file= --tls-ca-cert-dir trusted");
    let stranger = |broker| {
        Client::new(
            broker,
            authority.client_config(Some(&other), rustls::ALL_VERSIONS),
        )
    };
    let unhashed = start();
    stranger(&unhashed).converse("PING", "+PONG|");

    authority.write("trusted/0a1b2c3d.0", authority.read("ca.crt"));
    let hashed = start();
    authority.connect(&hashed).converse("PING", "+PONG|");
    stranger(&hashed).expect_failure("alert");
}
