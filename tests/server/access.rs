//! Passwords, users, and reloading them.

use std::fs;

use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::broker::{Broker, at_1_and_4_shards_with};
use crate::common::array;
use crate::raw::{Raw, crlf};

const NOAUTH: &str = "-NOAUTH Authentication required.|";
const WRONGPASS: &str = "-WRONGPASS invalid username-password pair or user is disabled.|";
const NO_CHANNEL: &str = "-NOPERM No permissions to access a channel|";
const ADMIN: &str = "user default on >hunter2 &* +@all";

/// A broker, and the file that follows `flags` on its command line.
struct Deployment {
    broker: Broker,
    file: NamedTempFile,
}

impl Deployment {
    fn with_acl_file(lines: &[&str]) -> Self {
        Self::start(&["--aclfile"], lines, &[])
    }

    fn start(flags: &[&str], lines: &[&str], later_flags: &[&str]) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, lines.join("\n")).unwrap();
        let broker = Broker::start_with(|command| {
            command
                .args(flags)
                .arg(file.path())
                .args(later_flags)
                .args(["--shards", "4"]);
        });
        Self { broker, file }
    }

    fn write(&self, lines: &[&str]) {
        fs::write(&self.file, lines.join("\n")).unwrap();
    }

    /// Returns the log's verdict.
    fn hang_up_with(&self, lines: &[&str]) -> String {
        self.write(lines);
        self.broker.signal(Signal::HUP);
        self.broker.log_line_with(" users")
    }

    #[track_caller]
    fn log_in(&self, credentials: &str) -> Raw {
        let mut client = self.broker.connect();
        client.converse(&[(&format!("AUTH {credentials}"), "+OK|")]);
        client
    }
}

#[test]
fn requirepass_keeps_out_all_but_those_who_know_it() {
    at_1_and_4_shards_with(&["--requirepass", "hunter2"], |broker| {
        let mut client = broker.connect();
        client.send(array(&["PUBLISH", "a", "b"]));
        client.expect(crlf(NOAUTH));
        client.converse(&[
            ("AUTH hunter", WRONGPASS),
            ("HELLO 3 AUTH nobody hunter2", WRONGPASS),
            ("AUTH hunter2", "+OK|"),
            ("AUTH wrong", WRONGPASS),
            ("PUBLISH a b", ":0|"),
            ("RESET", "+RESET|"),
            ("PING", NOAUTH),
        ]);
        assert!(client.ask("HELLO 3").starts_with("-NOAUTH HELLO must"));
        assert!(client.ask("HELLO 3 AUTH default hunter2").starts_with("%7"));
        assert_eq!(client.figure("acl_access_denied_auth"), 3);
        client.converse(&[
            ("CONFIG SET requirepass hunter3", "+OK|"),
            ("PING", "+PONG|"),
        ]);
        broker
            .connect()
            .converse(&[("AUTH hunter2", WRONGPASS), ("AUTH hunter3", "+OK|")]);
        assert!(!broker.stop().concat().contains("hunter"));
    });
}

#[test]
fn requests_are_tiny_until_the_client_has_logged_in() {
    at_1_and_4_shards_with(&["--requirepass", "p"], |broker| {
        let word = "x".repeat(16 << 10);
        let long_start = format!("*10\r\n{}", format!("$16384\r\n{word}\r\n").repeat(9));
        for (request, what) in [
            ("*11\r\n".into(), "multibulk"),
            ("*2\r\n$16385\r\n".into(), "bulk"),
            (long_start + "$16385\r\n", "bulk"),
        ] {
            let mut client = broker.connect();
            client.send(request);
            let error = format!("-ERR Protocol error: unauthenticated {what} length\r\n");
            assert_eq!(String::from_utf8(client.rest()).unwrap(), error);
        }
        let mut client = broker.connect();
        client.send(
            [
                array(&["AUTH", "p"]),
                array(&["PUBLISH", "a", &word.repeat(20)]),
            ]
            .concat(),
        );
        client.expect("+OK\r\n:0\r\n");
    });
}

#[test]
fn each_publish_of_a_pipeline_is_checked() {
    let deployment = Deployment::with_acl_file(&[
        ADMIN,
        "user a on nopass &in.* &one +publish",
        "user mute on nopass &*",
    ]);
    let mut subscriber = deployment.log_in("hunter2");
    subscriber.subscribe(&["in.1", "one", "one2", "out"]);
    let channels = ["in.1", "in.1", "out", "out", "one", "one2", "in.1"];
    let requests = channels
        .map(|channel| array(&["PUBLISH", channel, "x"]))
        .concat();
    let mut publisher = deployment.log_in("a any");
    publisher.send(&requests);
    for channel in channels {
        if matches!(channel, "in.1" | "one") {
            publisher.expect(":1\r\n");
            subscriber.expect(array(&["message", channel, "x"]));
        } else {
            publisher.expect(crlf(NO_CHANNEL));
        }
    }
    let mut mute = deployment.log_in("mute any");
    mute.send(&requests);
    mute.expect("-NOPERM User mute has no permissions to run the 'publish' command\r\n".repeat(7));
    subscriber.converse(&[("RESET", "+RESET|"), ("AUTH hunter2", "+OK|")]);
    assert_eq!(subscriber.figure("acl_access_denied_channel"), 3);
    assert_eq!(subscriber.figure("acl_access_denied_cmd"), 7);
}

#[test]
fn only_admins_learn_about_other_subscribers() {
    let deployment = Deployment::with_acl_file(&[
        "user a on nopass +@pubsub",
        "user b on nopass +@all -@admin",
        "user c on nopass +@all -@dangerous",
    ]);
    for credentials in ["a any", "b any", "c any"] {
        let mut client = deployment.log_in(credentials);
        client.converse(&[("PUBSUB NUMPAT", ":0|")]);
        for request in ["PUBSUB TOP", "PUBSUB PATTERNS", "PUBSUB SUBSCRIBERS a"] {
            assert!(client.ask(request).starts_with("-NOPERM"), "{request}");
        }
    }
}

#[test]
fn clients_are_listed_and_killed_by_user() {
    let deployment = Deployment::with_acl_file(&[ADMIN, "user a on >p"]);
    let (mut admin, mut victim) = (deployment.log_in("hunter2"), deployment.log_in("a p"));
    assert!(admin.ask("CLIENT LIST").contains(" user=a "));
    admin.converse(&[
        ("CLIENT KILL USER a", ":1|"),
        ("CLIENT KILL USER b", "-ERR No such user 'b'|"),
    ]);
    assert_eq!(victim.rest(), b"");
}

#[test]
fn a_load_disconnects_only_those_who_lost_their_user_or_a_subscription() {
    let deployment =
        Deployment::with_acl_file(&[ADMIN, "user a on >p &* +@all", "user b on >p +@all"]);
    let subscribers = [
        "SUBSCRIBE in.1",
        "PSUBSCRIBE in.*",
        "SUBSCRIBE out",
        "PSUBSCRIBE in.1*",
        "SSUBSCRIBE out",
    ];
    let [mut channel, mut pattern, revoked @ ..] = subscribers.map(|request| {
        let mut client = deployment.log_in("a p");
        assert!(client.ask(request).contains("subscribe"));
        client
    });
    let mut queuer = deployment.log_in("a p");
    queuer.converse(&[("MULTI", "+OK|"), ("PUBLISH out x", "+QUEUED|")]);
    let mut loader = deployment.log_in("b p");
    deployment.write(&[ADMIN, "user a on >q &in.* +@all"]);
    loader.send("ACL LOAD\r\nPING\r\n");
    assert_eq!(loader.rest(), b"+OK\r\n");
    deployment
        .log_in("hunter2")
        .converse(&[("PUBLISH out x", ":0|"), ("PUBLISH in.1 x", ":2|")]);
    channel.expect(array(&["message", "in.1", "x"]));
    pattern.expect(array(&["pmessage", "in.*", "in.1", "x"]));
    assert_eq!(revoked.map(|mut client| client.rest()), [b""; 3]);
    assert!(
        queuer
            .ask("EXEC")
            .starts_with("*1\r\n-NOPERM ACLs rules changed")
    );
}

#[test]
fn a_change_of_user_does_not_carry_a_subscription_past_a_reload() {
    let (leaver, stayer) = ("user a on >p &secret +@all", "user b on >p &public +@all");
    let deployment = Deployment::with_acl_file(&[ADMIN, leaver, stayer]);
    let mut subscriber = deployment.log_in("a p");
    subscriber.ask("HELLO 3");
    subscriber.converse(&[
        ("SUBSCRIBE secret", ">3|$9|subscribe|$6|secret|:1|"),
        ("AUTH b p", "+OK|"),
    ]);
    deployment.write(&[ADMIN, stayer]);
    deployment
        .log_in("hunter2")
        .converse(&[("ACL LOAD", "+OK|"), ("PUBLISH secret x", ":0|")]);
    assert_eq!(subscriber.rest(), b"");
}

#[test]
fn a_bad_file_keeps_the_old_users_and_says_why() {
    let deployment = Deployment::with_acl_file(&[ADMIN, "user a on >p"]);
    for (lines, reason) in [
        (&[ADMIN, "user a on hunter2"][..], "line 2: rule 2"),
        (&[], "anybody could get in"),
    ] {
        let logged = deployment.hang_up_with(lines);
        let answered = deployment.log_in("hunter2").ask("ACL LOAD");
        for text in [logged, answered, deployment.broker.log_line_with(" users")] {
            assert!(text.contains(reason) && !text.contains("hunter2"), "{text}");
        }
        deployment.log_in("a p");
    }
    fs::remove_file(&deployment.file).unwrap();
    assert!(
        deployment
            .log_in("hunter2")
            .ask("ACL LOAD")
            .starts_with("-ERR cannot read")
    );
}

#[test]
fn an_emptied_file_does_not_lift_the_restrictions_of_guests() {
    let deployment = Deployment::with_acl_file(&["user default on nopass &public +publish"]);
    let verdict = deployment.hang_up_with(&[]);
    assert!(verdict.contains("anybody could get in"), "{verdict}");
    let mut passwordless_user = deployment.broker.connect();
    passwordless_user.converse(&[("PUBLISH private x", NO_CHANNEL)]);
}

#[test]
fn sighup_rereads_user_lines_and_keeps_the_flags() {
    let flags = ["--user", "flagged", "on", ">p"];
    let deployment = Deployment::start(&["--include"], &["user a on >p &* +@all"], &flags);
    let mut subscriber = deployment.log_in("a p");
    subscriber.subscribe(&["news"]);
    let verdict = deployment.hang_up_with(&["user a on >p +@all", "user b on >p"]);
    assert!(verdict.contains("reloaded"), "{verdict}");
    assert_eq!(subscriber.rest(), b"");
    deployment.log_in("b p");
    deployment.log_in("flagged p");
}

#[test]
fn a_password_from_config_set_holds_until_the_file_names_another() {
    let deployment = Deployment::start(&["--include"], &["requirepass one"], &[]);
    let mut admin = deployment.log_in("one");
    admin.converse(&[("CONFIG SET requirepass two", "+OK|")]);
    for (line, password) in [("requirepass one", "two"), ("requirepass six", "six")] {
        assert!(
            deployment
                .hang_up_with(&[line, "user a"])
                .contains("reloaded")
        );
        deployment.log_in(password);
        deployment
            .broker
            .connect()
            .converse(&[("AUTH one", WRONGPASS)]);
        admin.converse(&[(
            "CONFIG GET requirepass",
            &format!("*2|$11|requirepass|$3|{password}|"),
        )]);
    }
}
