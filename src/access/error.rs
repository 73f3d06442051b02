//! Why a user's rules cannot be used. No message repeats a word, since it may be a password.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadUser {
    #[error("a user needs a name in UTF-8, without spaces or control characters")]
    Name,
    #[error("rule {0} after the user's name: {1}")]
    Rule(usize, BadRule),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRule {
    #[error("no such rule; a password begins with >, a channel with &, a command with + or -")]
    Unknown,
    #[error("no such command")]
    UnknownCommand,
    #[error("no such category; ACL CAT lists them")]
    UnknownCategory,
    #[error("a rule about a command's first argument is not supported")]
    Argument,
    #[error("selectors are not supported; make each a user of its own")]
    Selector,
    #[error("a password must be UTF-8 of at most 16 KiB")]
    Password,
    #[error("a hash must be 64 hex digits, and a comment needs a line of its own")]
    Hash,
    #[error("the user has no such password to remove")]
    AbsentPassword,
    #[error("a pattern must be UTF-8, without spaces or control characters")]
    Pattern,
    #[error("the user has all channels already; put resetchannels first")]
    AllChannelsAlready,
}
