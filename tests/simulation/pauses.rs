//! Connections that are held while every core answers their surveys.

use crate::common::bulk;
use crate::info::figure;
use crate::seeds::{for_each_seed, pick};
use crate::stage::Stage;
use crate::wire::Peer;

#[test]
fn a_long_pipeline_of_surveys_is_answered_in_order_even_after_a_half_close() {
    for_each_seed(30, |rng| {
        let mut stage = Stage::new(rng, "");
        stage.subscriber("news");
        let (client, mut expected) = (stage.client(), Vec::new());
        for number in 0..100 {
            let (request, reply) = pick(
                rng,
                &[
                    ("PUBSUB CHANNELS", "*1\r\n$4\r\nnews\r\n"),
                    ("*2\r\n$6\r\nPUBSUB\r\n$8\r\nPATTERNS", "*0\r\n"),
                    ("CLIENT REPLY SKIP\r\nINFO", ""),
                    ("CLIENT REPLY SKIP\r\nCLIENT KILL ID 999", ""),
                    ("CONFIG SET timeout 0", "+OK\r\n"),
                    (
                        "MULTI\r\nCONFIG RESETSTAT\r\nEXEC",
                        "+OK\r\n+QUEUED\r\n*1\r\n+OK\r\n",
                    ),
                    ("PUBLISH news x", ":1\r\n"),
                ],
            );
            let requests = format!("{request}\r\nECHO {number}\r\n");
            let (head, tail) = requests.as_bytes().split_at(rng.usize(1..requests.len()));
            stage.rig.wire(client).send(head);
            (0..pick(rng, &[0, 0, 50])).for_each(|_| stage.rig.step());
            stage.rig.wire(client).send(tail);
            expected.extend([reply.as_bytes(), &bulk(number.to_string())].concat());
        }
        stage.rig.wire(client).close(Peer::HalfClosed);
        stage.rig.settle();
        assert_eq!(stage.output(client), String::from_utf8_lossy(&expected));
        stage.rig.shut_down();
    });
}

#[test]
fn info_does_not_see_the_commands_that_are_pipelined_after_it() {
    for_each_seed(10, |rng| {
        let mut stage = Stage::new(rng, "");
        let [subscriber, quitter] = [(); 2].map(|()| stage.client());
        let info = stage.ask(subscriber, "INFO clients\r\nSUBSCRIBE news\r\n");
        assert_eq!(figure(&info, "pubsub_clients"), 0);
        let info = stage.ask(quitter, "INFO clients\r\nQUIT\r\n");
        assert_eq!(figure(&info, "connected_clients"), 3);
        stage.rig.shut_down();
    });
}
