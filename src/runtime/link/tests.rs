//! What the cores tell the cluster endpoint of their subscriptions.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;

use crate::cluster::ClusterEndpoint;
use crate::config::Config;
use crate::engine::{Engine, Lane, Socket};
use crate::ids::Kind;
use crate::pipeline::{Limits, Wiring};
use crate::routing::NameHasher;
use crate::runtime::host;
use crate::runtime::waker::TaskWaker;
use crate::server::Server;
use crate::session::{Address, Identity};
use crate::sync::Doorbell;

/// A client that sends its requests, and reads everything.
struct Client(Vec<u8>);

impl Socket for Client {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let bytes = self.0.len();
        buffer.append(&mut self.0);
        (bytes > 0)
            .then_some(bytes)
            .ok_or(ErrorKind::WouldBlock.into())
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        Ok(slices.iter().map(|slice| slice.len()).sum())
    }
}

type Change = (Kind, Vec<u8>, u64);

fn changes(engines: &mut [&mut Engine<Client>], endpoint: &ClusterEndpoint) -> Vec<Change> {
    let step = |it: &mut &mut Engine<_>| {
        it.read() | it.match_next() | it.apply_next() | it.flush_next(Lane::Replies)
    };
    while engines.iter_mut().any(step) {}
    let mut changes = Vec::new();
    for batch in endpoint.take_outgoing() {
        changes.extend(
            batch
                .changes()
                .map(|(kind, name, it)| (kind, name.into(), it)),
        );
    }
    changes.sort_by_key(|&(kind, ..)| kind as u8);
    changes
}

#[test]
fn a_change_gives_the_count_of_all_cores_and_a_move_is_no_change() {
    let doorbell = || Arc::new(Doorbell::new(Arc::<TaskWaker>::default().into()));
    let doorbells = [(); 3].map(|()| doorbell());
    let mut wirings = Wiring::mesh(&doorbells, &NameHasher::default(), Limits::default());
    let endpoint = ClusterEndpoint::split_off(&mut wirings);
    let server = Server::new(Config::default(), host::Linux::new(), 1 << 30);
    let new_engine = |wiring| Engine::new(wiring, Arc::clone(&server));
    let mut engines = Vec::from_iter(wirings.into_iter().map(new_engine));
    let engines = &mut Vec::from_iter(&mut engines);
    let counts = |count| [Kind::Channel, Kind::Pattern].map(|kind| (kind, b"a".into(), count));

    let clients = [0, 1].map(|core| {
        let address = Address::Tcp(([127, 0, 0, 1], 1).into());
        let identity = Identity {
            id: core as u64 + 1,
            peer: address.clone(),
            local: address,
            descriptor: 0,
        };
        let socket = Client(b"SUBSCRIBE a\r\nPSUBSCRIBE a\r\n".into());
        let client = engines[core].connect(socket, identity);
        engines[core].on_readable(client);
        assert_eq!(changes(engines, &endpoint), counts(core as u64 + 1));
        client
    });
    let moved = Engine::move_connection(engines, 0, clients[0], 1, || true).unwrap();
    assert_eq!(changes(engines, &endpoint), []);

    engines[1].socket_mut(moved).0 = b"RESET\r\n".into();
    engines[1].on_readable(moved);
    assert_eq!(changes(engines, &endpoint), counts(1));
}
