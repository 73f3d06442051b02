//! Listings wait for room, and nobody is disconnected for them.

use crate::common::array;
use crate::rig::Client;
use crate::seeds::for_each_seed;
use crate::stage::{KIB, Stage};

const LISTING_BYTES: usize = 100 * (2000 + "$2000\r\n\r\n".len()) + "*100\r\n".len();

fn stage_with_names(rng: &mut fastrand::Rng) -> Stage {
    let mut stage = Stage::new(rng, "maxmemory-clients 2mb");
    stage.subscriber(&String::from_iter((0..25).map(|n| format!("{n:02000} "))));
    let holder = stage.client();
    let names = (25..100).map(|n| format!("{n:02000}"));
    stage.ask(
        holder,
        array(&Vec::from_iter(
            ["SUBSCRIBE".into()].into_iter().chain(names),
        )),
    );
    stage
}

fn lister(stage: &mut Stage, window_bytes: usize) -> Client {
    let client = stage.rig.connect(window_bytes);
    stage.rig.wire(client).send(b"PUBSUB CHANNELS\r\n");
    client
}

#[test]
fn more_listings_than_the_budget_holds_are_all_answered() {
    for_each_seed(10, |rng| {
        let mut stage = stage_with_names(rng);
        let listers = [(); 60].map(|()| lister(&mut stage, 20 * KIB));
        stage.rig.settle();
        assert!(
            listers
                .iter()
                .all(|&client| stage.output(client).len() == LISTING_BYTES)
        );
        assert_eq!(stage.figure("evicted_clients"), 0);
        stage.rig.shut_down();
    });
}

#[test]
fn listings_that_nobody_reads_keep_out_no_other() {
    for_each_seed(10, |rng| {
        let mut stage = stage_with_names(rng);
        (0..20).for_each(|_| _ = lister(&mut stage, 0));
        stage.rig.settle();
        let reader = lister(&mut stage, 20 * KIB);
        assert!(stage.command("CLIENT LIST").contains("id=0"));
        stage.rig.wait(8);
        assert_eq!(stage.output(reader).len(), LISTING_BYTES);
        assert!(!stage.is_closed(reader));
        stage.command("CLIENT KILL SKIPME yes");
        stage.rig.shut_down();
    });
}

#[test]
fn a_transaction_of_listings_that_cannot_fit_gets_errors() {
    for_each_seed(10, |rng| {
        let mut stage = stage_with_names(rng);
        let replies = stage.command(&format!(
            "MULTI\r\n{}EXEC",
            "PUBSUB CHANNELS\r\n".repeat(64)
        ));
        assert!(replies.ends_with("-ERR the listing is too large for maxmemory-clients\r\n"));
        assert_eq!(stage.command("PUBSUB CHANNELS").len(), LISTING_BYTES);
        stage.rig.shut_down();
    });
}
