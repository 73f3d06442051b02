//! Subscriptions that would cost too much are refused, and very many are changed in slices.

use std::ops::Range;

use crate::common::array;
use crate::seeds::{for_each_seed, pick};
use crate::stage::Stage;
use crate::wire::Peer;

const NO_MEMORY: &str = "-ERR not subscribed: maxmemory-subscriptions is used up\r\n";

fn request(verb: &str, shape: &str, numbers: Range<usize>) -> Vec<u8> {
    let names = numbers.map(|number| shape.replace('#', &number.to_string()));
    array(&Vec::from_iter([verb.into()].into_iter().chain(names)))
}

#[test]
fn patterns_that_would_slow_other_clients_publishes_are_refused_whole() {
    for_each_seed(5, |rng| {
        let mut stage = Stage::new(rng, "");
        let [greedy, other] = [(); 2].map(|()| stage.client());
        let refusal = stage.ask(greedy, request("PSUBSCRIBE", "c*[^#]", 0..133));
        assert!(refusal.starts_with("-ERR not subscribed: too many patterns"));
        assert_eq!(stage.command("PUBSUB NUMPAT"), ":0\r\n");
        assert!(
            stage
                .ask(greedy, request("PSUBSCRIBE", "c*[^#]", 0..132))
                .ends_with(":132\r\n")
        );
        assert!(
            stage
                .ask(other, "PSUBSCRIBE c* c*[^7] c*[^x]\r\n")
                .ends_with(":3\r\n")
        );
        let long_channel = format!("{:a<60000}", "c");
        assert_eq!(
            stage.ask(stage.operator, array(&["PUBLISH", &long_channel, "x"])),
            ":135\r\n"
        );
        stage.rig.wait(1);
        assert_eq!(stage.figure("evicted_clients"), 0);
        stage.rig.shut_down();
    });
}

#[test]
fn past_their_memory_limit_subscriptions_get_an_error_and_the_connection_stays() {
    for_each_seed(10, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-subscriptions 100kb");
        let [greedy, other] = [(); 2].map(|()| stage.client());
        let verb = pick(rng, &["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"]);
        let shape = "n".repeat(pick(rng, &[1, 2000])) + "#";
        let is_admitted =
            |&n: &usize| stage.ask(greedy, request(verb, &shape, n..n + 1)) != NO_MEMORY;
        let admitted = (0..1000).take_while(is_admitted).count();
        assert!(
            (2..=(100 << 10) / (100 + shape.len())).contains(&admitted),
            "{admitted}"
        );
        assert_eq!(
            stage.ask(other, request(verb, &shape, 1000..1001)),
            NO_MEMORY
        );
        let again = stage.ask(greedy, request(verb, &shape, 0..admitted));
        assert!(again.ends_with(&format!(":{admitted}\r\n")));
        assert_eq!(stage.ask(greedy, "RESET\r\n"), "+RESET\r\n");
        assert!(
            stage
                .ask(other, request(verb, &shape, 1000..1001))
                .ends_with(":1\r\n")
        );
        stage.rig.shut_down();
    });
}

#[test]
fn very_many_names_are_acked_in_order_before_the_next_command() {
    const NAMES: usize = 21_000;
    for_each_seed(4, |rng| {
        let mut stage = Stage::new(rng, "");
        let (client, before) = (stage.client(), stage.batches());
        let acks = stage.ask(
            client,
            [request("SUBSCRIBE", "#", 0..NAMES), b"PING\r\n".into()].concat(),
        );
        let ack = |n: usize| {
            format!(
                "*3\r\n$9\r\nsubscribe\r\n${}\r\n{n}\r\n:{}\r\n",
                n.to_string().len(),
                n + 1
            )
        };
        assert!(acks == String::from_iter((0..NAMES).map(ack)) + "*2\r\n$4\r\npong\r\n$0\r\n\r\n");
        assert!(stage.batches() > before + 3);

        let (leave, lines) = match rng.u8(..3) {
            0 => (request("UNSUBSCRIBE", "#", 0..NAMES), 6 * NAMES),
            1 => (b"UNSUBSCRIBE\r\n".into(), 6 * NAMES),
            _ => (b"RESET\r\n".into(), 1),
        };
        let acks = stage.ask(client, [leave, b"PUBSUB CHANNELS\r\n".into()].concat());
        assert!(acks.ends_with("\r\n*0\r\n") && acks.lines().count() == lines + 1);
        stage.rig.shut_down();
    });
}

#[test]
fn a_sliced_command_ends_with_its_first_error_or_its_connection() {
    for_each_seed(3, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-subscriptions 4mb");
        let [refused, leaver] = [(); 2].map(|()| stage.client());
        stage
            .rig
            .wire(leaver)
            .send(&request("UNSUBSCRIBE", "#", 0..40_000));
        (0..rng.usize(..2000)).for_each(|_| stage.rig.step());
        stage.rig.wire(leaver).close(Peer::Reset);
        let acks = stage.ask(refused, request("SUBSCRIBE", "#", 0..40_000));
        assert!(acks.ends_with(&format!(":10000\r\n{NO_MEMORY}")));
        stage.rig.shut_down();
    });
}

/// One run of messages comes to 100 MB here, which a core makes and writes in several slices.
#[test]
fn a_huge_fan_out_arrives_whole_and_in_order() {
    for_each_seed(2, |rng| {
        let mut stage = Stage::new(rng, "");
        let (reader, channel) = (stage.client(), "c".repeat(4000));
        for length in 1..=250 {
            stage.ask(reader, format!("PSUBSCRIBE {}*\r\n", &channel[..length]));
        }
        let publishes = (0..100).flat_map(|n| array(&["PUBLISH", &channel, &format!("<{n}>")]));
        let requests = [
            b"MULTI\r\n".into(),
            publishes.collect(),
            b"EXEC\r\nPING\r\n".to_vec(),
        ];
        let replies = stage.ask(stage.operator, requests.concat());
        assert!(replies.ends_with(&format!("*100\r\n{}+PONG\r\n", ":250\r\n".repeat(100))));

        let received = stage.output(reader);
        let numbers = received
            .split('<')
            .skip(1)
            .map(|rest| rest.split_once('>').unwrap().0);
        assert!(numbers.eq((0..100).flat_map(|n| vec![n.to_string(); 250])));
        stage.rig.shut_down();
    });
}
