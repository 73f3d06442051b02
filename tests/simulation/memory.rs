//! Whatever clients do, the heap stays within its limits, and those who read are the last to go.

use std::time::Duration;

use fastrand::Rng;

use crate::common::array;
use crate::heap;
use crate::rig::Client;
use crate::seeds::{for_each_seed, pick};
use crate::stage::{KIB, Stage};

const MIB: usize = KIB * KIB;
const BUDGET_BYTES: usize = 12 * MIB;
const SUBSCRIPTION_BYTES: usize = 3 * MIB;
/// What docs/overload.md allows on top of those.
const CONNECTION_BYTES: usize = 8 * KIB;
/// Its buffers, and the batches that these workloads can have in flight.
const SHARD_BYTES: usize = 2 * MIB;
const STALL: Duration = Duration::from_millis(250);
const CHANNELS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

struct Run {
    stage: Stage,
    /// They read everything, and finish every request.
    careful: Vec<Client>,
    /// They read nothing. Each has the time since which its socket has been full.
    deaf: Vec<(Client, Option<Duration>)>,
}

impl Run {
    fn client(&mut self, rng: &mut Rng, first_requests: impl AsRef<[u8]>) -> Client {
        let client = self.stage.client();
        self.stage.ask(client, first_requests);
        if rng.bool() {
            self.stage
                .rig
                .wire(client)
                .resize_window(pick(rng, &[100 * KIB, 8 * MIB]));
            self.careful.push(client);
        } else {
            self.stage.rig.wire(client).resize_window(0);
            self.deaf.push((client, None));
        }
        client
    }

    fn send(&self, client: Client, requests: impl AsRef<[u8]>) {
        self.stage.rig.wire(client).send(requests.as_ref());
    }

    fn act(&mut self, rng: &mut Rng) {
        let channel = pick(rng, &CHANNELS);
        let publish = |bytes| array(&["PUBLISH", channel, &"x".repeat(bytes)]);
        match rng.u8(..16) {
            0..=2 => {
                _ = self.client(
                    rng,
                    format!("SUBSCRIBE {channel}\r\nPSUBSCRIBE {channel}*\r\n"),
                )
            }
            3..=7 => {
                let (publisher, bytes) =
                    (self.stage.client(), pick(rng, &[700, 20 * KIB, 2 * MIB]));
                self.send(publisher, publish(bytes).repeat((2 * MIB / bytes).min(500)));
                self.careful.push(publisher);
            }
            8 => {
                let (hoarder, request) = (self.stage.client(), publish(30 * MIB));
                self.send(
                    hoarder,
                    &request[..pick(rng, &[50 * KIB, 3 * MIB, 20 * MIB])],
                );
            }
            9 => {
                let (hoarder, bytes) = (self.stage.client(), pick(rng, &[0, 5 * KIB]));
                self.send(hoarder, "MULTI\r\n");
                self.send(hoarder, publish(bytes).repeat(2000));
                self.send(hoarder, pick(rng, &["", "EXEC\r\n"]));
            }
            10 | 11 => {
                let (verb, bytes) = (
                    pick(rng, &["SUBSCRIBE", "PSUBSCRIBE"]),
                    pick(rng, &[8, 200, 4000]),
                );
                let (client, first) = (self.client(rng, "PING\r\n"), rng.u32(..));
                for part in 0..8 {
                    let names = (0..40 * KIB / (bytes + 100))
                        .map(|n| format!("{first}:{part}:{n:0bytes$}*"));
                    self.send(
                        client,
                        array(&Vec::from_iter([verb.into()].into_iter().chain(names))),
                    );
                }
            }
            12 | 13 => {
                let listing = pick(
                    rng,
                    &[
                        "PUBSUB CHANNELS\r\n",
                        "PUBSUB PATTERNS\r\n",
                        "PUBSUB TOP 9999\r\n",
                    ],
                );
                let transaction = format!("MULTI\r\n{}EXEC\r\n", listing.repeat(30));
                for client in [(); 8].map(|()| self.client(rng, "PING\r\n")) {
                    self.send(
                        client,
                        pick(rng, &[listing, listing, &listing.repeat(5), &transaction]),
                    );
                }
            }
            _ => self.stage.rig.wait(1),
        }
        self.stage.rig.settle();
    }

    /// Checks who has gone in the action that began at `began`.
    fn review(&mut self, began: Duration) {
        let (rig, careful) = (&self.stage.rig, self.careful.len());
        self.careful
            .retain(|&client| !rig.wire(client).closed_by_broker);
        self.deaf
            .retain(|&(client, _)| !rig.wire(client).closed_by_broker);
        for (client, full_since) in &mut self.deaf {
            assert!(
                self.careful.len() == careful
                    || full_since.is_none_or(|since| began - since < STALL),
                "a client that reads has gone before client {client}, which does not"
            );
            if rig.wire(*client).owes_writable {
                full_since.get_or_insert(rig.now());
            }
        }
        (0..rig.clients()).for_each(|client| rig.wire(client).output = Vec::new());
    }
}

#[test]
fn the_heap_stays_within_the_limits_and_no_reader_goes_while_a_stalled_client_stays() {
    for_each_seed(12, |rng| {
        let settings = format!(
            "maxmemory-clients {BUDGET_BYTES} maxmemory-subscriptions {SUBSCRIPTION_BYTES}"
        );
        let mut run = Run {
            stage: Stage::new(rng, &settings),
            careful: Vec::new(),
            deaf: Vec::new(),
        };
        let shards = run.stage.figure("shards");
        heap::reset();
        for _ in 0..70 {
            let began = run.stage.rig.now();
            run.act(rng);
            run.review(began);
        }
        let overhead_bytes = shards * SHARD_BYTES + run.stage.rig.clients() * CONNECTION_BYTES;
        let peak_bytes = heap::peak_bytes();
        assert!(
            peak_bytes <= BUDGET_BYTES + SUBSCRIPTION_BYTES + overhead_bytes,
            "{peak_bytes} with {shards} shards"
        );
        assert!(
            peak_bytes > BUDGET_BYTES / 2,
            "the workload has not tested the budget"
        );
        run.stage.command("CLIENT KILL SKIPME yes");
        run.stage.rig.shut_down();
    });
}

#[test]
fn subscriptions_take_no_more_than_they_are_charged_for() {
    for_each_seed(12, |rng| {
        let mut stage = Stage::new(rng, "");
        let clients = Vec::from_iter((0..pick(rng, &[1, 12])).map(|_| stage.subscriber("warm")));
        let (verb, shape) = pick(
            rng,
            &[
                ("SUBSCRIBE", "#"),
                ("PSUBSCRIBE", "#*"),
                ("PSUBSCRIBE", "a:*:#:?*"),
            ],
        );
        let (width, count) = (
            pick(rng, &[6, 30, 1000]),
            rng.usize(4000..9000) / clients.len(),
        );
        heap::reset();
        for &client in &clients {
            let names = (0..count).map(|number| shape.replace('#', &format!("{number:0width$}")));
            let names = Vec::from_iter(names);
            for names in names.chunks(10) {
                stage.ask(client, array(&[&[verb.into()], names].concat()));
            }
        }
        // Beside a read buffer on each shard.
        let allowed_bytes =
            stage.figure("subscription_memory_used") + stage.figure("shards") * 300 * KIB;
        let peak_bytes = heap::peak_bytes();
        assert!(
            peak_bytes <= allowed_bytes,
            "{peak_bytes} > {allowed_bytes} for {shape}, {width}"
        );
        stage.rig.shut_down();
    });
}
