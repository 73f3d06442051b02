//! The `redis` crate as an application would use it, in RESP2 and in RESP3.

use std::sync::mpsc;

use redis::{Client, Commands, Connection, PushKind, Value};

use crate::broker::{Broker, PATIENCE, at_1_and_4_shards};

fn connect(broker: &Broker, protocol: &str) -> Connection {
    let url = format!("redis://127.0.0.1:{}/2?protocol={protocol}", broker.port);
    let client = Client::open(url).unwrap();
    let connection = client.get_connection_with_timeout(PATIENCE).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection
}

fn in_both_protocols(test: impl Fn(Connection, Connection)) {
    for protocol in ["resp2", "resp3"] {
        at_1_and_4_shards(|broker| test(connect(broker, protocol), connect(broker, protocol)));
    }
}

#[test]
fn messages_arrive_from_subscribe_until_unsubscribe() {
    in_both_protocols(|mut subscriber, mut publisher| {
        let mut pubsub = subscriber.as_pubsub();
        pubsub.subscribe("news").unwrap();
        pubsub.psubscribe("user:*").unwrap();
        assert_eq!(publisher.publish("news", "hello"), Ok(1));
        assert_eq!(publisher.publish("user:42", "hi"), Ok(1));

        let message = pubsub.get_message().unwrap();
        assert_eq!(message.get_channel_name(), "news");
        assert_eq!(message.get_payload::<String>().unwrap(), "hello");
        let message = pubsub.get_message().unwrap();
        assert_eq!(message.get_channel_name(), "user:42");
        assert_eq!(message.get_pattern::<String>().unwrap(), "user:*");

        pubsub.unsubscribe("news").unwrap();
        assert_eq!(publisher.publish("news", "again"), Ok(0));
        drop(pubsub);
        assert_eq!(publisher.publish("user:42", "again"), Ok(0));
        assert_eq!(subscriber.publish("news", "a normal connection"), Ok(0));
    });
}

#[test]
fn channels_and_payloads_may_hold_any_bytes() {
    let every_byte: Vec<u8> = (0..=u8::MAX).collect();
    in_both_protocols(|mut subscriber, mut publisher| {
        let mut pubsub = subscriber.as_pubsub();
        for bytes in [&every_byte[..], b"", b"\r\n*1\r\n$4\r\nQUIT\r\n"] {
            pubsub.subscribe(bytes).unwrap();
            assert_eq!(publisher.publish(bytes, bytes), Ok(1));
            let message = pubsub.get_message().unwrap();
            assert_eq!(message.get_channel::<Vec<u8>>().unwrap(), bytes);
            assert_eq!(message.get_payload_bytes(), bytes);
        }
    });
}

#[test]
fn a_pipeline_and_a_transaction_keep_their_order_across_channels() {
    let channels: Vec<_> = (0..20).map(|number| format!("channel:{number}")).collect();
    in_both_protocols(|mut subscriber, mut publisher| {
        let mut pubsub = subscriber.as_pubsub();
        pubsub.psubscribe("channel:*").unwrap();
        for mut pipeline in [redis::pipe(), redis::pipe().atomic().clone()] {
            for (number, channel) in (0..500).zip(channels.iter().cycle()) {
                pipeline.publish(channel, number);
            }
            assert_eq!(pipeline.query(&mut publisher), Ok(vec![1_i64; 500]));
            for number in 0..500 {
                assert_eq!(pubsub.get_message().unwrap().get_payload(), Ok(number));
            }
        }
    });
}

#[test]
fn one_resp3_connection_both_publishes_and_receives_pushes() {
    at_1_and_4_shards(|broker| {
        let mut connection = connect(broker, "resp3");
        let (sender, pushes) = mpsc::channel();
        connection.set_push_sender(sender);
        connection.subscribe_resp3("news").unwrap();
        assert_eq!(connection.publish("news", "hello"), Ok(1));
        assert_eq!(connection.ping(), Ok("PONG".to_owned()));

        let text = |text: &str| Value::BulkString(text.into());
        let pushes: Vec<_> = pushes.try_iter().map(|p| (p.kind, p.data)).collect();
        let ack = (PushKind::Subscribe, vec![text("news"), Value::Int(1)]);
        let message = (PushKind::Message, vec![text("news"), text("hello")]);
        assert_eq!(pushes, [ack, message]);
    });
}
