//! Each command's replies and errors, byte for byte as Redis gives them.

use crate::broker::at_1_and_4_shards;
use crate::common::array;
use crate::raw::crlf;

/// Holds a conversation on a fresh broker. In the answers, `|` stands for CRLF.
fn converse(exchanges: &[(&str, &str)]) {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        client.converse(exchanges);
        // Shows that nothing else was sent.
        client.converse(&[("QUIT", "+OK|")]);
        assert_eq!(client.rest(), b"");
    });
}

#[test]
fn ping_echo_and_select_answer_in_any_letter_case() {
    converse(&[
        ("PING", "+PONG|"),
        ("pInG hello", "$5|hello|"),
        ("echo ''", "$0||"),
        ("SELECT 15", "+OK|"),
        ("SELECT 16", "-ERR DB index is out of range|"),
        ("SELECT -1", "-ERR DB index is out of range|"),
        ("SELECT 01", "-ERR value is not an integer or out of range|"),
    ]);
}

#[test]
fn acks_count_channels_with_patterns_and_shard_channels_apart() {
    converse(&[
        ("UNSUBSCRIBE", "*3|$11|unsubscribe|$-1|:0|"),
        ("SUBSCRIBE a a", &"*3|$9|subscribe|$1|a|:1|".repeat(2)),
        ("PSUBSCRIBE a", "*3|$10|psubscribe|$1|a|:2|"),
        ("SSUBSCRIBE a", "*3|$10|ssubscribe|$1|a|:1|"),
        ("UNSUBSCRIBE b", "*3|$11|unsubscribe|$1|b|:2|"),
        ("PUNSUBSCRIBE", "*3|$12|punsubscribe|$1|a|:1|"),
        ("PUNSUBSCRIBE", "*3|$12|punsubscribe|$-1|:1|"),
        ("UNSUBSCRIBE", "*3|$11|unsubscribe|$1|a|:0|"),
        ("PING", "*2|$4|pong|$0||"),
        ("SUNSUBSCRIBE a", "*3|$12|sunsubscribe|$1|a|:0|"),
        ("PING", "+PONG|"),
    ]);
}

#[test]
fn a_resp2_subscriber_is_refused_most_commands_until_it_resets() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.subscriber(&["a"]);
        for (request, name) in [
            ("PUBLISH a b", "publish"),
            ("SPUBLISH a b", "spublish"),
            ("PUBSUB NUMPAT", "pubsub|numpat"),
            ("CLIENT SETNAME a", "client|setname"),
            ("ECHO a", "echo"),
            ("HELLO 3", "hello"),
            ("SELECT 0", "select"),
            ("AUTH a", "auth"),
            ("MULTI", "multi"),
        ] {
            let error = format!(
                "-ERR Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / \
                 QUIT / RESET are allowed in this context\r\n"
            );
            assert_eq!(client.ask(request), error);
        }
        client.converse(&[
            ("NOSUCH", "-ERR unknown command 'NOSUCH'|"),
            ("ECHO", "-ERR wrong number of arguments for 'echo' command|"),
            ("PING hi", "*2|$4|pong|$2|hi|"),
            ("RESET", "+RESET|"),
            ("PUBLISH a b", ":0|"),
        ]);
    });
}

#[test]
fn a_wrong_number_of_arguments_names_the_command() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        let commands = "subscribe,psubscribe,ssubscribe,publish a,publish a b c,spublish a,pubsub,\
                        ping a b,echo,echo a b,select,reset a,multi a,discard a,client,auth";
        let commands = commands
            .split(',')
            .map(|r| (r, r.split(' ').next().unwrap()));
        for (request, name) in commands.chain([
            ("pubsub numpat a", "pubsub|numpat"),
            ("pubsub help a", "pubsub|help"),
            ("client setname", "client|setname"),
        ]) {
            let error = format!("-ERR wrong number of arguments for '{name}' command\r\n");
            assert_eq!(client.ask(request), error);
        }
    });
}

#[test]
fn unknown_words_are_quoted_on_one_line_and_cut_short() {
    let (long, cut) = ("x".repeat(200), "x".repeat(128));
    converse(&[
        (
            r#"NOSUCH "a\r\n+b" c"#,
            "-ERR unknown command 'NOSUCH', with args beginning with: 'a  +b' 'c' |",
        ),
        (&long, &format!("-ERR unknown command '{cut}'|")),
        ("PUBSUB x", "-ERR unknown subcommand 'x'. Try PUBSUB HELP.|"),
        ("CLIENT x", "-ERR unknown subcommand 'x'. Try CLIENT HELP.|"),
        (
            "PUBSUB channels a b",
            "-ERR unknown subcommand or wrong number of arguments for 'channels'. \
             Try PUBSUB HELP.|",
        ),
    ]);
}

#[test]
fn publish_counts_deliveries_and_patterns_never_see_shard_channels() {
    at_1_and_4_shards(|broker| {
        let (mut subscriber, mut publisher) = (broker.subscriber(&["ab"]), broker.connect());
        subscriber.converse(&[
            ("PSUBSCRIBE [a-c]?", "*3|$10|psubscribe|$6|[a-c]?|:2|"),
            ("SSUBSCRIBE ab", "*3|$10|ssubscribe|$2|ab|:1|"),
        ]);
        publisher.converse(&[
            ("SELECT 3", "+OK|"),
            ("PUBLISH ab 1", ":2|"),
            ("SPUBLISH ab 2", ":1|"),
            ("PUBLISH db 3", ":0|"),
            ("SPUBLISH cb 4", ":0|"),
            ("PUBLISH cb 5", ":1|"),
        ]);
        subscriber.expect(array(&["message", "ab", "1"]));
        subscriber.expect(array(&["pmessage", "[a-c]?", "ab", "1"]));
        subscriber.expect(array(&["smessage", "ab", "2"]));
        subscriber.expect(array(&["pmessage", "[a-c]?", "cb", "5"]));
    });
}

#[test]
fn pubsub_queries_see_the_subscribers_of_every_core() {
    at_1_and_4_shards(|broker| {
        let mut subscribers = [(); 3].map(|()| broker.subscriber(&["a"]));
        for subscriber in &mut subscribers {
            subscriber.converse(&[
                ("PSUBSCRIBE *", "*3|$10|psubscribe|$1|*|:2|"),
                ("SSUBSCRIBE s", "*3|$10|ssubscribe|$1|s|:1|"),
            ]);
        }
        broker.connect().converse(&[
            ("PUBSUB CHANNELS", "*1|$1|a|"),
            ("PUBSUB CHANNELS [^a]", "*0|"),
            ("PUBSUB SHARDCHANNELS", "*1|$1|s|"),
            ("PUBSUB SHARDCHANNELS a*", "*0|"),
            ("PUBSUB NUMSUB", "*0|"),
            ("PUBSUB NUMSUB a s a", "*6|$1|a|:3|$1|s|:0|$1|a|:3|"),
            ("PUBSUB SHARDNUMSUB a s", "*4|$1|a|:0|$1|s|:3|"),
            ("PUBSUB NUMPAT", ":1|"),
        ]);
    });
}

#[test]
fn pubsub_help_has_a_line_for_each_subcommand() {
    at_1_and_4_shards(|broker| {
        let help = broker.connect().ask("PUBSUB HELP");
        for name in "CHANNELS NUMSUB NUMPAT SHARDCHANNELS SHARDNUMSUB HELP".split(' ') {
            assert!(help.contains(&format!("\r\n+{name}")), "{name} in {help}");
        }
    });
}

#[test]
fn hello_switches_the_protocol_and_reset_switches_it_back() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        for (request, header, version) in [
            ("HELLO", "*14", 2),
            ("HELLO 3", "%7", 3),
            ("HELLO", "%7", 3),
            ("HELLO 2", "*14", 2),
            ("HELLO 3 AUTH default any SETNAME me", "%7", 3),
        ] {
            let reply = client.ask(request);
            assert!(reply.starts_with(&crlf(&format!("{header}|$6|server|$5|redis|"))));
            assert!(reply.contains(&crlf(&format!("|proto|:{version}|$2|id|:"))));
            assert!(reply.contains(&crlf("|mode|$10|standalone|$4|role|$6|master|")));
        }
        client.converse(&[
            ("UNSUBSCRIBE", ">3|$11|unsubscribe|_|:0|"),
            ("SUBSCRIBE a", ">3|$9|subscribe|$1|a|:1|"),
            ("PING", "+PONG|"),
            ("PUBLISH a x", ":1|>3|$7|message|$1|a|$1|x|"),
            ("RESET", "+RESET|"),
            ("UNSUBSCRIBE", "*3|$11|unsubscribe|$-1|:0|"),
        ]);
    });
}

#[test]
fn a_refused_hello_keeps_the_protocol() {
    converse(&[
        ("HELLO 4", "-NOPROTO unsupported protocol version|"),
        (
            "HELLO x",
            "-ERR Protocol version is not an integer or out of range|",
        ),
        (
            "HELLO 3 AUTH a",
            "-ERR Syntax error in HELLO option 'AUTH'|",
        ),
        (
            "HELLO 3 AUTH a b",
            "-WRONGPASS invalid username-password pair or user is disabled.|",
        ),
        ("UNSUBSCRIBE", "*3|$11|unsubscribe|$-1|:0|"),
    ]);
}

#[test]
fn with_no_password_set_auth_accepts_only_the_default_user() {
    converse(&[
        (
            "AUTH secret",
            "-ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?|",
        ),
        ("AUTH default secret", "+OK|"),
        (
            "AUTH someone secret",
            "-WRONGPASS invalid username-password pair or user is disabled.|",
        ),
        ("AUTH a b c", "-ERR syntax error|"),
    ]);
}

#[test]
fn a_client_name_must_be_one_printable_word() {
    let error = "-ERR Client names cannot contain spaces, newlines or special characters.|";
    converse(&[
        ("CLIENT SETNAME worker-1", "+OK|"),
        ("CLIENT SETNAME ''", "+OK|"),
        ("CLIENT SETNAME 'a b'", error),
        (r#"HELLO 3 SETNAME "\xff""#, error),
    ]);
}

#[test]
fn a_transaction_runs_at_exec_unless_it_is_discarded_or_doomed() {
    at_1_and_4_shards(|broker| {
        let mut subscriber = broker.subscriber(&["a"]);
        broker.connect().converse(&[
            ("EXEC", "-ERR EXEC without MULTI|"),
            ("DISCARD", "-ERR DISCARD without MULTI|"),
            ("MULTI\nEXEC", "+OK|*0|"),
            ("MULTI\nPUBLISH a no\nDISCARD", "+OK|+QUEUED|+OK|"),
            ("MULTI\nPUBLISH a no\nRESET", "+OK|+QUEUED|+RESET|"),
            ("MULTI\nPUBLISH a no", "+OK|+QUEUED|"),
            ("NOSUCH", "-ERR unknown command 'NOSUCH'|"),
            (
                "EXEC",
                "-EXECABORT Transaction discarded because of previous errors.|",
            ),
            ("MULTI\nMULTI", "+OK|-ERR MULTI calls can not be nested|"),
            ("SELECT 99\nPUBLISH a yes", "+QUEUED|+QUEUED|"),
            ("EXEC", "*2|-ERR DB index is out of range|:1|"),
        ]);
        subscriber.expect(array(&["message", "a", "yes"]));
    });
}
