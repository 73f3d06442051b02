//! Deliveries are checked over TLS, over a Unix socket, and across servers.

use std::process::Command;

use serde_json::json;

use crate::interface::assert_error;
use crate::mock::{Fault, Mock, PASSWORD};
use crate::relay::{Relay, relay_unix_socket};
use crate::{BRIEF_LOAD, loadgen, outcome_of, run};

const CLIENT_CERTIFICATE: &str = "--cert cert.pem --key key.pem";

fn over_tls(fault: Fault, options: &str, check: impl FnOnce(&mut Command)) {
    let folder = tempfile::tempdir().unwrap();
    let port = Relay::tls(&Mock::start(fault, 50), folder.path()).port;
    let options = format!("-h 127.0.0.1 -p {port} --warmup 0 --tls {options}");
    check(loadgen(&options).current_dir(&folder));
}

#[test]
fn tls_carries_small_messages_and_those_that_outgrow_every_buffer() {
    for (options, delivered) in [
        (
            "--cacert cert.pem --sni localhost --rate 200 --duration 1s",
            200,
        ),
        (
            "--insecure --payload 12MB --rate 1 --duration 2s --drain-timeout 30s",
            2,
        ),
    ] {
        over_tls(
            Fault::None,
            &format!("{CLIENT_CERTIFICATE} {options}"),
            |command| {
                let outcome = outcome_of(command);
                assert_eq!(
                    outcome.report["total_delivered"], delivered,
                    "{}",
                    outcome.text
                );
                assert_eq!(outcome.report["ended_early"], json!(null));
                assert_eq!(outcome.report["tls"], true);
            },
        );
    }
}

#[test]
fn a_loss_is_found_under_tls() {
    let options = format!("--insecure {CLIENT_CERTIFICATE} {BRIEF_LOAD}");
    over_tls(Fault::Drop, &options, |command| {
        outcome_of(command).assert_faults(&[("lost", 1)])
    });
}

#[test]
fn a_failed_handshake_is_explained() {
    for (options, expected) in [
        ("--cacert cert.pem --sni other", "not valid for name"),
        ("--cacert cert.pem --sni localhost", "CertificateRequired"),
    ] {
        over_tls(Fault::None, options, |command| {
            assert_error(command, expected)
        });
    }
}

#[test]
fn a_unix_socket_takes_the_place_of_a_port() {
    let folder = tempfile::tempdir().unwrap();
    relay_unix_socket(&Mock::start(Fault::None, 0), &folder.path().join("socket"));
    let mut command = loadgen(&format!("-s socket -a {PASSWORD} --warmup 0 {BRIEF_LOAD}"));
    let outcome = outcome_of(command.current_dir(&folder));
    outcome.assert_faults(&[]);
    assert_eq!(outcome.report["total_delivered"], 200);
    assert_eq!(outcome.report["server"], "socket");
}

#[test]
fn subscribers_are_spread_over_other_servers_and_still_checked() {
    for (fault, expected) in [
        (Fault::None, &[][..]),
        (Fault::Drop, &[("lost", 5)]),
        (Fault::Duplicate, &[("duplicated", 5)]),
        (Fault::Delay, &[("reordered", 5)]),
        (Fault::DisconnectSubscriber, &[("disconnects", 1)]),
    ] {
        let mock = Mock::start(fault, 50);
        let relays = [Relay::plain(&mock), Relay::plain(&mock)];
        let addresses = relays
            .each_ref()
            .map(|relay| format!("127.0.0.1:{}", relay.port));
        let flags = addresses.join(" --subscriber-address ");
        let outcome = run(
            &mock,
            &format!("{BRIEF_LOAD} --subscribers 5 --subscriber-address {flags}"),
        );
        outcome.assert_faults(expected);
        assert_eq!(relays.map(|relay| relay.connections()), [3, 2]);
        assert_eq!(outcome.report["subscriber_servers"], json!(addresses));
    }
}
