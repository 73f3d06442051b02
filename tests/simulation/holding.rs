//! Replies that wait for NATS. The tests play the link, by moving the watermark.

use corecast::config::{self, Config};
use corecast::ids::Ticket;
use fastrand::Rng;

use crate::common::array;
use crate::info::{field, figure};
use crate::seeds::for_each_seed;
use crate::stage::{KIB, Stage};
use crate::wire::Peer;

const UNCONFIRMED: &str =
    "-UNCONFIRMED NATS has not confirmed the message, which may still be delivered\r\n";
const NOLINK: &str = "-NOLINK not published: this node cannot store messages in NATS\r\n";

pub fn linked(settings: &str) -> Config {
    let contents = format!("nats-url 127.0.0.1\n{settings}");
    let loaded = config::parse(contents.as_bytes(), "linked.conf".as_ref());
    loaded.unwrap().config
}

fn stage(rng: &mut Rng, settings: &str) -> Stage {
    Stage::with_config(rng, linked(settings))
}

/// Stores all that has been published and ever will be.
fn store_all(stage: &mut Stage) {
    stage.rig.server.watermark.settle(Ticket(u64::MAX));
    stage.rig.settle();
}

fn message(payload: &str) -> String {
    String::from_utf8(array(&["message", "news", payload])).unwrap()
}

#[test]
fn only_the_publisher_waits_and_it_goes_on_being_read() {
    for_each_seed(20, |rng| {
        let mut stage = stage(rng, "");
        let (subscriber, publisher) = (stage.subscriber("news"), stage.client());
        let requests = "PING\r\nPUBLISH news a\r\nPING\r\nSPUBLISH news b\r\n";
        assert_eq!(stage.ask(publisher, requests), "+PONG\r\n");
        let requests = "MULTI\r\nPUBLISH news c\r\nEXEC\r\nPUBSUB CHANNELS\r\nPUBLISH news d\r\n";
        assert_eq!(stage.ask(publisher, requests), "");
        assert_eq!(
            stage.output(subscriber),
            ["a", "c", "d"].map(message).concat()
        );
        assert_eq!(stage.command("PUBSUB CHANNELS"), "*1\r\n$4\r\nnews\r\n");
        store_all(&mut stage);
        assert_eq!(
            stage.output(publisher),
            ":1\r\n+PONG\r\n:0\r\n+OK\r\n+QUEUED\r\n*1\r\n:1\r\n*1\r\n$4\r\nnews\r\n:1\r\n"
        );
        stage.rig.shut_down();
    });
}

#[test]
fn each_reply_goes_out_when_the_watermark_passes_its_batch() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "");
        let publisher = stage.client();
        for number in 0..3 {
            stage.ask(publisher, format!("PUBLISH news x\r\nPING {number}\r\n"));
        }
        let outputs = (0..10).map(|ticket| {
            stage.rig.server.watermark.settle(Ticket(ticket));
            stage.ask(publisher, "")
        });
        let outputs = Vec::from_iter(outputs.skip_while(String::is_empty).take(4));
        let expected = [
            ":0\r\n$1\r\n0\r\n",
            ":0\r\n$1\r\n1\r\n",
            ":0\r\n$1\r\n2\r\n",
            "",
        ];
        assert_eq!(outputs, expected);
    });
}

#[test]
fn with_local_acks_nothing_waits() {
    for_each_seed(2, |rng| {
        assert_eq!(
            stage(rng, "nats-ack local").command("PUBLISH a b"),
            ":0\r\n"
        );
    });
}

#[test]
fn a_message_to_oneself_follows_the_reply() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "");
        let client = stage.client();
        stage.ask(client, "HELLO 3\r\nSUBSCRIBE news\r\n");
        assert_eq!(stage.ask(client, "PUBLISH news a\r\n"), "");
        store_all(&mut stage);
        let push = message("a").replacen('*', ">", 1);
        assert_eq!(stage.output(client), format!(":1\r\n{push}"));
    });
}

#[test]
fn a_close_and_a_muted_publishers_ping_wait_too() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "timeout 1");
        let [quitter, leaver, muted] = [(); 3].map(|()| stage.client());
        stage.ask(quitter, "PUBLISH news a\r\nQUIT\r\n");
        stage.ask(leaver, "PUBLISH news a\r\n");
        stage.rig.wire(leaver).close(Peer::HalfClosed);
        let requests = "CLIENT REPLY OFF\r\nPUBLISH news a\r\nCLIENT REPLY ON\r\nPING\r\n";
        assert_eq!(stage.ask(muted, requests), "");
        stage.rig.wait(5);
        assert!(
            ![quitter, leaver, muted]
                .iter()
                .any(|&it| stage.is_closed(it))
        );
        store_all(&mut stage);
        let outputs = [quitter, leaver, muted].map(|client| stage.output(client));
        assert_eq!(outputs, [":0\r\n+OK\r\n", ":0\r\n", "+OK\r\n+PONG\r\n"]);
        assert!(stage.is_closed(quitter) && stage.is_closed(leaver));
        stage.rig.shut_down();
    });
}

#[test]
fn a_reply_becomes_an_error_after_its_own_timeout() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "nats-timeout 5");
        let publisher = stage.client();
        let run = array(&["PUBLISH", "news", "a"]).repeat(2);
        stage.ask(
            publisher,
            [&run[..], b"MULTI\r\n", &run, b"EXEC\r\n"].concat(),
        );
        stage.rig.wait(4);
        assert_eq!(stage.ask(publisher, "PUBLISH news b\r\n"), "");
        stage.rig.wait(2);
        let errors = UNCONFIRMED.repeat(2);
        let expected = format!("{errors}+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n{errors}");
        assert_eq!(stage.output(publisher), expected);
        store_all(&mut stage);
        assert_eq!(stage.output(publisher), ":0\r\n");
        let info = stage.command("INFO errorstats");
        assert_eq!(field(&info, "errorstat_UNCONFIRMED"), "count=4");
    });
}

#[test]
fn a_lost_batch_fails_its_replies_at_once() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "");
        let publisher = stage.client();
        stage.ask(publisher, "PUBLISH news a\r\nPING\r\n");
        stage.rig.server.watermark.lose(Ticket(100));
        assert_eq!(stage.ask(publisher, ""), format!("{UNCONFIRMED}+PONG\r\n"));
    });
}

#[test]
fn a_refused_publish_reaches_nobody() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "");
        let (subscriber, publisher) = (stage.subscriber("news"), stage.client());
        stage.ask(publisher, "MULTI\r\nPUBLISH news a\r\n");
        stage.rig.server.watermark.set_refusing(true);
        assert_eq!(stage.ask(publisher, "EXEC\r\n"), format!("*1\r\n{NOLINK}"));
        for command in ["PUBLISH", "SPUBLISH", "publish"] {
            let requests = array(&[command, "news", "a"]).repeat(2);
            assert_eq!(stage.ask(publisher, requests), NOLINK.repeat(2));
        }
        stage.rig.server.watermark.set_refusing(false);
        stage.ask(publisher, "PUBLISH news b\r\n");
        assert_eq!(stage.output(subscriber), message("b"));
    });
}

#[test]
#[cfg_attr(not(feature = "scripts"), ignore = "needs scripts")]
fn a_script_runs_on_and_its_reply_stands_for_its_publishes() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "nats-timeout 5");
        let (subscriber, caller) = (stage.subscriber("news"), stage.client());
        let eval = |text| array(&["EVAL", text, "0"]);
        let twice =
            eval("return redis.call('publish','news','a') + redis.call('publish','news','b')");
        assert_eq!(stage.ask(caller, &twice), "");
        assert_eq!(stage.output(subscriber), message("a") + &message("b"));
        assert_eq!(stage.ask(stage.operator, eval("return 7")), ":7\r\n");
        stage.rig.wait(6);
        assert_eq!(stage.output(caller), UNCONFIRMED);

        stage.rig.server.watermark.set_refusing(true);
        assert!(stage.ask(caller, &twice).starts_with("-NOLINK "));
        stage.rig.server.watermark.set_refusing(false);
        assert_eq!(stage.output(subscriber), "");

        assert_eq!(stage.ask(caller, &twice), "");
        stage.rig.server.watermark.lose(Ticket(1000));
        assert_eq!(stage.ask(caller, ""), UNCONFIRMED);
    });
}

#[test]
#[cfg_attr(not(feature = "scripts"), ignore = "needs scripts")]
fn a_script_is_answered_once_its_last_publish_is_stored() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "");
        let caller = stage.client();
        let text = "for i = 1, 9 do redis.call('publish', 'news', i) end return 'done'";
        stage.ask(caller, array(&["EVAL", text, "0"]));
        // Each call has had a batch of its own.
        stage.rig.server.watermark.settle(Ticket(8));
        assert_eq!(stage.ask(caller, ""), "");
        store_all(&mut stage);
        assert_eq!(stage.output(caller), "$4\r\ndone\r\n");
    });
}

#[test]
fn a_publisher_with_too_much_held_is_paused_and_not_evicted() {
    for_each_seed(3, |rng| {
        let mut stage = stage(rng, "client-output-buffer-limit normal 64kb 0 0");
        let (subscriber, publisher) = (stage.subscriber("news"), stage.client());
        let (word, count) = ("x".repeat(16 * KIB), 256);
        stage.ask(publisher, "PUBLISH news first\r\n");
        for _ in 0..count {
            stage.ask(publisher, array(&["ECHO", &word]));
        }
        stage.ask(publisher, "PUBLISH news last\r\n");
        assert_eq!(stage.output(subscriber), message("first"));
        let used_bytes = figure(&stage.command("INFO"), "mem_clients_normal");
        assert!(
            (KIB * KIB..2 * KIB * KIB).contains(&used_bytes),
            "{used_bytes}"
        );
        // The pause keeps no fence shut.
        stage.ask(stage.operator, "PUBLISH news other\r\n");
        assert_eq!(stage.output(subscriber), message("other"));

        store_all(&mut stage);
        let echoes = format!("${}\r\n{word}\r\n", word.len()).repeat(count);
        assert!(stage.output(publisher) == format!(":1\r\n{echoes}:1\r\n"));
        stage.rig.shut_down();
    });
}

#[test]
fn a_flood_of_publishes_is_paused_and_then_answered_in_full() {
    for_each_seed(2, |rng| {
        let mut stage = stage(rng, "");
        let publisher = stage.client();
        let thousand = array(&["PUBLISH", "news", ""]).repeat(1000);
        (0..80).for_each(|_| _ = stage.ask(publisher, &thousand));
        let stats = stage.command("INFO commandstats");
        assert!(
            field(&stats, "cmdstat_publish").starts_with("calls=66"),
            "{stats}"
        );
        store_all(&mut stage);
        assert!(stage.output(publisher) == ":0\r\n".repeat(80_000));
    });
}

#[test]
fn a_subscriber_behind_its_own_held_reply_is_bounded_like_a_slow_one() {
    let limits = [
        ("client-output-buffer-limit pubsub 256kb 0 0", [0, 1, 0]),
        ("maxmemory-clients 1mb", [1, 0, 0]),
    ];
    for (limit, evictions) in limits {
        for_each_seed(5, |rng| {
            let mut stage = stage(rng, limit);
            let [victim, publisher] = [(); 2].map(|()| stage.client());
            stage.ask(victim, "PUBLISH other a\r\nSUBSCRIBE news\r\n");
            let request = array(&["PUBLISH", "news", &"x".repeat(48 * KIB)]);
            (0..32).for_each(|_| _ = stage.ask(publisher, &request));
            assert_eq!(stage.evictions(), evictions, "{limit}");
            assert!(stage.is_closed(victim) && !stage.is_closed(publisher));
            assert_eq!(stage.output(victim), "");
            store_all(&mut stage);
            stage.rig.shut_down();
        });
    }
}

#[test]
fn a_killed_publisher_leaves_nothing_behind() {
    for_each_seed(10, |rng| {
        let mut stage = stage(rng, "");
        let victim = stage.client();
        stage.ask(victim, "PUBLISH news a\r\n");
        stage.ask(victim, array(&["ECHO", &"x".repeat(64 * KIB)]));
        assert_eq!(stage.command(&format!("CLIENT KILL ID {victim}")), ":1\r\n");
        assert!(stage.is_closed(victim));
        assert_eq!(stage.output(victim), "");
        stage.rig.shut_down();
    });
}

#[test]
fn held_replies_move_with_their_connection() {
    for_each_seed(20, |rng| {
        let mut stage = stage(rng, "");
        let publisher = stage.operator;
        for _ in 0..20 {
            assert_eq!(stage.ask(publisher, "PUBLISH news a\r\nPING\r\n"), "");
            stage.rig.move_a_connection();
        }
        stage.rig.settle();
        store_all(&mut stage);
        assert_eq!(stage.output(publisher), ":0\r\n+PONG\r\n".repeat(20));
        stage.rig.shut_down();
    });
}
