//! Connections that have yet to log in, and ACL LOAD across cores.

use std::fs;

use corecast::config::Config;
use tempfile::NamedTempFile;

use crate::common::array;
use crate::seeds::{for_each_seed, pick};
use crate::stage::Stage;

#[test]
fn only_connections_that_do_not_log_in_time_out() {
    for_each_seed(10, |rng| {
        let mut stage = Stage::new(rng, "requirepass p");
        let [silent, chatty, member, former] = [(); 4].map(|()| stage.client());
        stage.ask(member, "AUTH p\r\n");
        stage.ask(former, "AUTH p\r\n");
        let closed = |stage: &Stage| [silent, chatty, member, former].map(|c| stage.is_closed(c));
        stage.rig.wait(9);
        stage.ask(chatty, "AUTH wrong\r\nRESET\r\n");
        stage.ask(former, "RESET\r\n");
        assert_eq!(closed(&stage), [false; 4]);
        stage.rig.wait(2);
        assert_eq!(closed(&stage), [true, true, false, false]);
        stage.rig.wait(9);
        assert_eq!(closed(&stage), [true, true, false, true]);
        stage.rig.shut_down();
    });
}

#[test]
fn a_connection_that_neither_logs_in_nor_reads_leaves_a_small_backlog() {
    for_each_seed(5, |rng| {
        let mut stage = Stage::new(rng, "requirepass p");
        let stranger = stage.client();
        stage.rig.wire(stranger).resize_window(0);
        stage.ask(stranger, "AUTH wrong\r\n".repeat(20_000));
        let replies = stage.resume(stranger);
        assert!(replies.starts_with("-WRONGPASS") && replies.len() < 128 << 10);
        assert!(stage.is_closed(stranger));
        stage.rig.shut_down();
    });
}

#[test]
fn such_a_connection_does_not_keep_its_place() {
    for_each_seed(5, |rng| {
        let mut stage = Stage::new(rng, "requirepass p");
        let squatter = stage.client();
        stage.rig.wire(squatter).resize_window(0);
        stage.ask(squatter, "PING\r\n".repeat(pick(rng, &[1, 20_000])));
        stage.rig.wait(12);
        assert!(stage.is_closed(squatter));
        stage.rig.shut_down();
    });
}

#[test]
fn those_who_have_not_logged_in_go_first_when_room_is_needed() {
    for_each_seed(5, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 2mb");
        let member = stage.stalled("news");
        let stream = stage.publish("news", 1 << 20);
        assert_eq!(stage.command("CONFIG SET requirepass p"), "+OK\r\n");
        stage.rig.wait(1);
        let request = array(&["x"; 10].map(|word| word.repeat(16_000)));
        let others = [(); 30].map(|()| stage.client());
        for other in others {
            stage.ask(other, &request[..60_000]);
        }
        assert!(others.iter().any(|&other| stage.is_closed(other)));
        assert!(stage.resume(member) == stream);
        stage.rig.shut_down();
    });
}

#[test]
fn whatever_is_pipelined_after_a_load_finds_the_revoked_gone() {
    for_each_seed(40, |rng| {
        let file = NamedTempFile::new().unwrap();
        let mut config = Config::default();
        config.access.aclfile = Some(file.path().into());
        let mut stage = Stage::with_config(rng, config);
        let load = |stage: &mut Stage, users: &str, then: &str| {
            fs::write(&file, users).unwrap();
            assert_eq!(stage.command(&format!("ACL LOAD\r\n{then}")), "");
            stage.rig.server.serve_acl_loads();
            stage.rig.settle();
            stage.output(stage.operator)
        };
        let users = "user kept on nopass &* +@all\nuser narrowed on nopass &* +@all\n\
                     user removed on nopass &* +@all";
        assert_eq!(load(&mut stage, users, ""), "+OK\r\n");
        // So many that a disconnect takes several batches.
        let names = (0..2500).map(|number| format!("news.{number}"));
        let subscribe = array(&[vec!["SUBSCRIBE".into(), "news".into()], names.collect()].concat());
        let clients = ["kept", "narrowed", "removed"].map(|user| {
            let client = stage.client();
            stage.ask(client, format!("AUTH {user} any\r\n"));
            stage.ask(client, &subscribe);
            client
        });
        let users = "user kept on nopass &news* +@all\nuser narrowed on nopass &news.* +@all";
        assert_eq!(load(&mut stage, users, "PUBLISH news x"), "+OK\r\n:1\r\n");
        assert_eq!(
            clients.map(|client| stage.is_closed(client)),
            [false, true, true]
        );
        assert_eq!(
            clients.map(|client| stage.output(client).is_empty()),
            [false, true, true]
        );
        stage.rig.shut_down();
    });
}
