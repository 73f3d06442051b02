//! CLIENT KILL across cores.

use crate::common::array;
use crate::seeds::{for_each_seed, pick};
use crate::stage::{KIB, Stage};
use crate::wire::Peer;

#[test]
fn whatever_is_pipelined_after_a_kill_finds_the_victims_gone() {
    for_each_seed(60, |rng| {
        let mut stage = Stage::new(rng, "");
        let victims = [
            stage.subscriber("news"),
            stage.subscriber("news"),
            stage.stalled("news"),
        ];
        stage.publish("news", 16 * KIB);
        let replies = stage.command(
            "PUBLISH news x\r\nCLIENT KILL TYPE pubsub\r\nPUBLISH news y\r\n\
             PUBSUB CHANNELS\r\nCLIENT LIST TYPE pubsub\r\nCLIENT KILL TYPE pubsub",
        );
        assert_eq!(replies, ":3\r\n:3\r\n:0\r\n*0\r\n$0\r\n\r\n:0\r\n");
        assert!(victims.iter().all(|&victim| stage.is_closed(victim)));
        assert_eq!(stage.evictions(), [0, 0, 0]);
        stage.rig.shut_down();
    });
}

#[test]
fn a_kill_is_answered_only_when_thousands_of_subscriptions_have_all_gone() {
    for_each_seed(5, |rng| {
        let mut stage = Stage::new(rng, "");
        let victim = stage.client();
        for verb in ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"] {
            let names = (0..1500).map(|number| format!("name:{number}"));
            stage.ask(
                victim,
                array(&[vec![verb.to_owned()], names.collect()].concat()),
            );
        }
        let replies = stage.command(&format!(
            "PUBSUB NUMPAT\r\nCLIENT KILL ID {victim}\r\n\
             PUBSUB SHARDCHANNELS\r\nPUBSUB NUMPAT\r\nPUBSUB CHANNELS"
        ));
        assert!(replies == ":1500\r\n:1\r\n*0\r\n:0\r\n*0\r\n");
        stage.rig.shut_down();
    });
}

/// Both may die, if each kill is under way before the other has struck.
#[test]
fn clients_that_kill_each_other_neither_hang_nor_both_survive() {
    for_each_seed(100, |rng| {
        let mut stage = Stage::new(rng, "");
        let [a, b] = [(); 2].map(|()| stage.client());
        for (killer, victim) in [(a, b), (b, a)] {
            let requests = format!("CLIENT KILL ID {victim}\r\nPING\r\n");
            stage.rig.wire(killer).send(requests.as_bytes());
            (0..rng.usize(..200)).for_each(|_| stage.rig.step());
        }
        stage.rig.settle();
        assert!(stage.is_closed(a) || stage.is_closed(b));
        for client in [a, b] {
            let answer = if stage.is_closed(client) {
                ""
            } else {
                ":1\r\n+PONG\r\n"
            };
            assert_eq!(stage.output(client), answer);
        }
        stage.rig.shut_down();
    });
}

#[test]
fn a_client_that_kills_itself_gets_the_reply_and_runs_nothing_more() {
    for_each_seed(40, |rng| {
        let mut stage = Stage::new(rng, "");
        let (witness, client) = (stage.subscriber("news"), stage.client());
        let (filter, reply) = match rng.bool() {
            true => (format!("ID {client} SKIPME no"), ":1"),
            false => (format!("127.0.0.1:{client}"), "+OK"),
        };
        let requests =
            format!("CLIENT KILL ID {client}\r\nCLIENT KILL {filter}\r\nPUBLISH news x\r\n");
        assert_eq!(stage.ask(client, requests), format!(":0\r\n{reply}\r\n"));
        assert!(stage.is_closed(client));
        assert_eq!(stage.output(witness), "");
        stage.rig.shut_down();
    });
}

#[test]
fn a_victim_that_is_leaving_anyway_does_not_hold_up_its_killer() {
    for_each_seed(100, |rng| {
        let mut stage = Stage::new(rng, "");
        let victim = stage.subscriber("news");
        let kill = format!("CLIENT KILL ID {victim}\r\n");
        stage.rig.wire(stage.operator).send(kill.as_bytes());
        (0..rng.usize(..100)).for_each(|_| stage.rig.step());
        stage
            .rig
            .wire(victim)
            .close(pick(rng, &[Peer::HalfClosed, Peer::Reset]));
        let replies = stage.command("PING");
        assert!(
            [":0\r\n+PONG\r\n", ":1\r\n+PONG\r\n"].contains(&&*replies),
            "{replies}"
        );
        stage.rig.shut_down();
    });
}

#[test]
fn a_newcomer_in_a_dead_killers_slot_does_not_inherit_its_count() {
    for_each_seed(30, |rng| {
        let mut stage = Stage::new(rng, "");
        // So many subscriptions keep the killer waiting while it is killed and replaced.
        let names = (0..6000).map(|number| format!("{number} "));
        let victim = stage.subscriber(&names.collect::<String>());
        let killer = stage.client();
        for (from, to) in [(killer, victim), (stage.operator, killer)] {
            let kill = format!("CLIENT KILL ID {to}\r\n");
            stage.rig.wire(from).send(kill.as_bytes());
            (0..rng.usize(..40)).for_each(|_| stage.rig.step());
        }
        while !stage.is_closed(killer) {
            stage.rig.step();
        }
        let newcomers = [(); 12].map(|()| stage.client());
        for newcomer in newcomers {
            stage
                .rig
                .wire(newcomer)
                .send(&b"CLIENT KILL ID 999\r\n".repeat(5));
        }
        stage.rig.settle();
        for newcomer in newcomers {
            assert_eq!(stage.output(newcomer), ":0\r\n".repeat(5));
        }
        stage.rig.shut_down();
    });
}
