//! `rename-command`.

use crate::broker::Broker;
use crate::common::array;

fn renaming(pairs: &[[&str; 2]]) -> Broker {
    Broker::start_with(|command| {
        for pair in pairs {
            command.arg("--rename-command").args(pair);
        }
    })
}

#[test]
fn the_usual_name_is_unknown_and_nothing_shows_the_new_one() {
    let broker = renaming(&[["CONFIG", "hunter2"], ["shutdown", ""]]);
    let mut client = broker.connect();
    client.converse(&[
        ("CONFIG", "-ERR unknown command 'CONFIG'|"),
        ("SHUTDOWN", "-ERR unknown command 'SHUTDOWN'|"),
        ("''", "-ERR unknown command ''|"),
        ("HUNTER2 GET databases", "*2|$9|databases|$2|16|"),
        ("COMMAND INFO config config|get shutdown", "*3|$-1|$-1|$-1|"),
    ]);
    for request in ["COMMAND", "COMMAND LIST", "COMMAND DOCS"] {
        let answer = client.ask(request);
        assert!(answer.contains("subscribe"), "{answer}");
        for name in ["hunter2", "config|get", "shutdown"] {
            assert!(!answer.contains(name), "{request} shows {name}");
        }
    }
}

#[test]
fn a_renamed_publish_delivers_and_its_usual_name_does_not() {
    let broker = renaming(&[["PUBLISH", "p"], ["ECHO", "publish"], ["SPUBLISH", ""]]);
    let (mut subscriber, mut publisher) = (broker.subscriber(&["a"]), broker.connect());
    publisher.send(array(&["PUBLISH", "a", "lost"]));
    publisher.expect("-ERR wrong number of arguments for 'echo' command\r\n");
    publisher.send(array(&["SPUBLISH", "a", "lost"]));
    assert!(publisher.value().starts_with(b"-ERR unknown command"));
    for payload in ["1", "2"] {
        publisher.send(array(&["P", "a", payload]));
    }
    publisher.expect(":1\r\n:1\r\n");
    publisher.converse(&[("MULTI", "+OK|"), ("p a 3", "+QUEUED|"), ("EXEC", "*1|:1|")]);
    for payload in ["1", "2", "3"] {
        subscriber.expect(array(&["message", "a", payload]));
    }
}

#[test]
fn a_monitor_sees_the_usual_name() {
    let broker = renaming(&[["ECHO", "hunter2"]]);
    let mut monitor = broker.connect();
    monitor.converse(&[("MONITOR", "+OK|")]);
    broker.connect().converse(&[("hunter2 x", "$1|x|")]);
    assert!(monitor.value().ends_with(b"] \"echo\" \"x\"\r\n"));
}
