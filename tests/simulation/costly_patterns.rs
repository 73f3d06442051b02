//! Patterns that multiply the work of a publish: who waits, who is refused and who goes.

use std::ops::Range;

use crate::common::array;
use crate::rig::Client;
use crate::seeds::for_each_seed;
use crate::stage::Stage;

/// About 4 KiB. All of them match every channel that starts with `c`.
fn pattern(number: usize) -> String {
    format!("c*[^{number}]{}", "*".repeat(4000))
}

fn subscriber(stage: &mut Stage, numbers: Range<usize>) -> Client {
    let client = stage.client();
    for number in numbers {
        stage.ask(client, array(&["PSUBSCRIBE", &pattern(number)]));
    }
    client
}

#[test]
fn a_subscriber_whose_patterns_cost_too_much_goes_and_no_other() {
    for_each_seed(3, |rng| {
        let mut stage = Stage::new(rng, "");
        let (greedy, modest) = (
            subscriber(&mut stage, 0..600),
            subscriber(&mut stage, 0..400),
        );
        assert_eq!(stage.command("PUBLISH other x"), ":0\r\n");
        stage.rig.wait(1);
        assert!(!stage.is_closed(greedy));

        assert_eq!(stage.command("PUBLISH ca x"), ":1000\r\n");
        stage.rig.wait(1);
        assert!(stage.is_closed(greedy));
        assert_eq!(stage.figure("client_pattern_disconnections"), 1);
        assert_eq!(stage.command("PUBLISH ca x"), ":400\r\n");
        assert_eq!(stage.output(modest).matches("pmessage").count(), 800);
        stage.rig.shut_down();
    });
}

#[test]
fn a_first_pipeline_is_paused_where_a_transaction_is_refused() {
    for_each_seed(2, |rng| {
        let mut stage = Stage::new(rng, "");
        // These are all tried and none matches, since the channel is too short.
        subscriber(&mut stage, 0..400);
        let listener = stage.subscriber("c");
        let publishes = array(&["PUBLISH", "c", "x"]).repeat(700);

        assert_eq!(stage.ask(stage.operator, &publishes), ":1\r\n".repeat(700));
        assert_eq!(stage.output(listener).matches("message").count(), 700);

        let replies = stage.ask(
            stage.operator,
            [b"MULTI\r\n", &*publishes, b"EXEC\r\n"].concat(),
        );
        assert_eq!(replies.matches("-ERR not published").count(), 700);
        assert_eq!(stage.output(listener), "");
        assert_eq!(stage.command("PUBLISH c x"), ":1\r\n");

        let mute = stage.client();
        stage.ask(
            mute,
            [
                b"CLIENT REPLY OFF\r\nMULTI\r\n",
                &*publishes,
                b"EXEC\r\nPUBLISH c later\r\n",
            ]
            .concat(),
        );
        assert!(stage.is_closed(mute));
        assert!(!stage.output(listener).contains("later"));
        assert_eq!(stage.figure("client_pattern_disconnections"), 1);
        stage.rig.shut_down();
    });
}

#[test]
fn a_long_name_is_refused_before_it_is_tried_against_many_patterns() {
    for_each_seed(2, |rng| {
        let mut stage = Stage::new(rng, "");
        let reader = subscriber(&mut stage, 0..20);
        let mut publish = |name_bytes| {
            stage.ask(
                stage.operator,
                array(&["PUBLISH", &format!("{:a<name_bytes$}", "c"), "x"]),
            )
        };
        assert!(publish(60_000).starts_with("-ERR not published"));
        assert_eq!(publish(20_000), ":20\r\n");
        stage.rig.wait(1);
        assert_eq!(stage.output(reader).matches("pmessage").count(), 20);
        stage.rig.shut_down();
    });
}

/// One run of messages comes to 100 MB here, which a core makes and writes in several slices.
#[test]
fn a_huge_fan_out_arrives_whole_and_in_order() {
    for_each_seed(2, |rng| {
        let mut stage = Stage::new(rng, "");
        let reader = subscriber(&mut stage, 0..250);
        let publishes = (0..100).flat_map(|n| array(&["PUBLISH", "ca", &format!("<{n}>")]));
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
