//! `user` lines and the ACL file.

use std::fs;

use corecast::config::{Config, Invocation};
use itertools::Itertools;

use crate::load;

/// Of the password `p`.
const HASH: &str = "148de9c5a7a44d19e56cd9ae1a554bf67847afb0c58f6e12fa29ac7ddfca9940";

fn listed(config: &Config) -> String {
    config.access.users.iter().join("\n")
}

fn load_acl_file(contents: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("users.acl"), contents).unwrap();
    let arguments = [
        "--aclfile",
        "users.acl",
        "--dir",
        folder.path().to_str().unwrap(),
    ];
    match Invocation::parse(arguments.map(Into::into)).map_err(|error| error.to_string())? {
        Invocation::Serve(loaded) => Ok(loaded.config),
        other => panic!("{other:?}"),
    }
}

#[test]
fn rules_apply_from_left_to_right_and_their_listing_reads_back() {
    for (rules, expected) in [
        ("", "off sanitize-payload resetchannels -@all"),
        (
            "on >p &a +ping reset",
            "off sanitize-payload resetchannels -@all",
        ),
        (
            "ON nopass >p >q <q",
            "on sanitize-payload #H resetchannels -@all",
        ),
        (
            ">p nopass &a allchannels allkeys",
            "off nopass sanitize-payload ~* &* -@all",
        ),
        (
            "#H !H &* resetchannels &A &A",
            "off sanitize-payload resetchannels &A -@all",
        ),
        (
            "+ping allcommands -CLIENT|id -client -get -config|rewrite %R~k",
            "off sanitize-payload %R~k resetchannels +@all -client -get -config|rewrite",
        ),
    ] {
        let config = load(format!("user a {}", rules.replace('H', HASH)))
            .unwrap()
            .config;
        let listing = listed(&config);
        let expected = format!("user a {}", expected.replace('H', HASH));
        assert_eq!(listing.lines().next(), Some(&*expected));
        assert_eq!(load(listing).unwrap().config, config);
    }
}

#[test]
fn a_rule_that_cannot_be_kept_is_an_error_with_its_place() {
    for (rule, reason) in [
        ("of", "no such rule"),
        ("db=1", "no such rule"),
        ("%X~k", "no such rule"),
        ("é", "no such rule"),
        ("-pubish", "no such command"),
        ("-config|sett", "no such command"),
        ("-config.set", "no such command"),
        ("-@admn", "no such category"),
        ("+select|0", "a rule about a command's first argument"),
        ("(+publish &a)", "selectors are not supported"),
        ("#abc", "a hash must be"),
        ("<p", "the user has no such password"),
        ("&a", "the user has all channels already"),
        (r#"">\xff""#, "a password must be UTF-8"),
    ] {
        let error = load(format!("port 1\nuser a &* {rule}")).unwrap_err();
        let expected = format!("line 2: rule 2 after the user's name: {reason}");
        assert!(error.contains(&expected), "{error}");
    }
}

#[test]
fn directives_that_contradict_each_other_are_refused() {
    for (contents, message) in [
        ("user a on\nuser a off", "line 2: an earlier line"),
        (
            "user default on\nuser default off",
            "line 2: an earlier line",
        ),
        ("user a on\naclfile a.acl", "line 1: user lines and aclfile"),
        (
            "user default on nopass\nrequirepass p",
            "line 1: the default user has nopass",
        ),
    ] {
        let error = load(contents).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn the_default_for_channels_holds_wherever_it_stands() {
    let config = load("user a\nacl-pubsub-default allchannels")
        .unwrap()
        .config;
    assert!(listed(&config).starts_with("user a off sanitize-payload &* -@all\n"));
}

#[test]
fn debug_output_has_neither_passwords_nor_hashes() {
    let debug = |password| {
        format!(
            "{:?}",
            load(format!("requirepass {password}\nuser a >{password}")).unwrap()
        )
    };
    assert_eq!(debug("one"), debug("another"));
}

#[test]
fn an_acl_file_may_come_from_any_editor() {
    let expected = listed(&load("user a on >p &é.*\nuser b").unwrap().config);
    let text = "\u{feff}# Users\r\n\r\n  USER a\ton >p  &é.* \r\nuser b";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [text.as_bytes(), &utf16] {
        assert_eq!(listed(&load_acl_file(contents).unwrap()), expected);
    }
}

#[test]
fn a_quote_in_an_acl_file_is_part_of_the_password() {
    let users = load_acl_file("user a on >\"p\"").unwrap().access.users;
    assert!(users.authenticate(b"a", b"\"p\"").is_some());
    assert!(users.authenticate(b"a", b"p").is_none());
}

#[test]
fn an_acl_file_holds_only_users() {
    let error = load_acl_file("user a\ninclude other.acl").unwrap_err();
    assert!(
        error.contains("users.acl\", line 2: a line of an ACL file must"),
        "{error}"
    );
}
