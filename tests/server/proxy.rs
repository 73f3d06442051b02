//! The PROXY protocol. The tests stand in for the proxy.

use itertools::iproduct;

use crate::broker::Broker;
use crate::common::array;

const V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 6379\r\n";
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x01\x0f\xa0\x18\xeb";
const V2_LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

fn trusting(proxies: &str, protected_mode: &str) -> Broker {
    let flags = [
        "--proxy-protocol-from",
        proxies,
        "--protected-mode",
        protected_mode,
    ];
    Broker::start_with(|command| _ = command.args(flags))
}

#[test]
fn a_header_in_pieces_names_the_client_and_holds_up_nobody() {
    let broker = trusting("10.0.0.1 127.0.0.0/8", "no");
    for header in [V1, V2] {
        for cut in [0, 1, 17, header.len()] {
            let (mut slow, mut other) = (broker.connect(), broker.connect());
            slow.send(&header[..cut]);
            other.send([V2_LOCAL, b"PING\r\n"].concat());
            other.expect("+PONG\r\n");
            assert!(other.ask("CLIENT INFO").contains(" addr=127.0.0.1:"));
            slow.send(&header[cut..]);
            assert!(slow.ask("CLIENT INFO").contains(" addr=192.0.2.7:4000 "));
        }
    }
}

#[test]
fn protected_mode_judges_the_real_client() {
    let broker = trusting("127.0.0.1", "yes");
    let mut client = broker.connect();
    client.send(V1);
    assert!(client.rest().starts_with(b"-DENIED"));
}

#[test]
fn a_proxy_that_sends_no_header_is_closed_and_logged() {
    let broker = trusting("127.0.0.1", "no");
    let (mut silent, mut wrong) = (broker.connect(), broker.connect());
    wrong.send(array(&["PING"]));
    assert_eq!(wrong.rest(), b"");
    assert!(
        broker
            .log_line_with("it sent something else")
            .contains(&wrong.address())
    );
    assert_eq!(silent.rest(), b"");
    broker.log_line_with("it did not come in time");
}

#[test]
fn no_damage_to_a_header_harms_the_broker() {
    let broker = trusting("127.0.0.1", "no");
    for header in [V1, V2] {
        for (position, byte) in iproduct!(0..header.len(), [0, b' ', b'\r', b'1', 0xff]) {
            let mut damaged = header.to_vec();
            damaged[position] = byte;
            broker.connect().send(damaged);
        }
    }
    let mut client = broker.connect();
    client.send(V1);
    client.converse(&[("PING", "+PONG|")]);
}

#[test]
fn nobody_else_can_choose_an_address() {
    let broker = trusting("10.0.0.0/8", "no");
    let mut client = broker.connect();
    client.send(V1);
    assert!(client.value().starts_with(b"-ERR unknown command 'PROXY'"));
    assert!(client.ask("CLIENT INFO").contains(" addr=127.0.0.1:"));
}
