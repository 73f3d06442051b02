//! Why a command was refused, and Redis's words for it.

use crate::config::SetError;
use crate::resp::ProtocolError;
use crate::routing::{BadOption, QUEUE_GROUPS_PER_GLOB, Refusal};
use crate::script::Failure;

/// Redis quotes no more of a client's input than this.
const QUOTE_BYTES: usize = 128;

pub enum Error {
    Protocol(ProtocolError),
    UnknownCommand { name: Quote, arguments: Vec<u8> },
    UnknownSubcommand { parent: &'static str, name: Quote },
    SubcommandSyntax { parent: &'static str, name: Quote },
    WrongArity(&'static str),
    InSubscribedMode(&'static str),
    Syntax,
    NotAnInteger,
    NotA32BitInteger,
    NoSuchDatabase,
    ProtocolNotAnInteger,
    UnsupportedProtocol,
    HelloOption(Quote),
    InvalidLabel(String),
    LabelTooLong(String),
    UnknownAttribute(Quote),
    UnknownClientType(Quote),
    InvalidClientId,
    NotPositive(&'static str),
    NoSuchUser(Quote),
    NoSuchClient,
    SecondRedirect,
    NoSuchRedirect,
    PrefixWithoutBcast,
    PrefixesTooLong,
    OptInAndOptOut,
    OptWithBcast,
    TrackingSwitch(&'static str),
    CachingWithoutTracking,
    CachingNeedsMode(&'static str, &'static str),
    SlowLogCount,
    NoSuchCommand,
    NoKeys,
    NoShutdown,
    TooManyArguments(&'static str, usize),
    ArgumentsTooLong(&'static str),
    Refused(Refusal),
    BadOption(BadOption),
    ListingTooLarge,
    ViewNotWhole,
    PeerUnanswered,
    PeerQueryInExec,
    ChannelTooLong,
    LinkDown,
    PatternTooLong,
    TooManySubscriptions,
    ClusterDisabled,
    SelectInCluster,
    Setting(SetError),
    NotInTransaction(&'static str),
    TooManyReports,
    NoPasswordIsSet,
    WrongPassword,
    NotLoggedIn,
    HelloWithoutLogin,
    CommandDenied(String, &'static str),
    ChannelDenied,
    DeniedSinceQueued(&'static str),
    UnknownCategory(Quote),
    NoAclFile,
    AclFile(String),
    Script(Failure),
    NegativeKeyCount,
    TooManyKeys,
    ScriptFlushOption,
    UnknownInScript,
    WrongArityInScript,
    NotInScript,
    ReadOnlyScript,
    DeniedInScript(Box<Error>),
    NestedMulti,
    WithoutMulti(&'static str),
    TransactionTooLarge,
    TransactionTooLong,
    TooManyToLeaveInExec,
    TransactionDoomed,
    ExecRefused(Box<Error>),
    ShardSubscribeInExec,
}

/// A client's word as an error shows it: cut at a NUL or at the limit.
pub struct Quote(Vec<u8>);

impl Quote {
    pub fn new(word: &[u8]) -> Self {
        Self::at_most(word, QUOTE_BYTES)
    }

    fn at_most(word: &[u8], limit_bytes: usize) -> Self {
        let shown = word.iter().take(limit_bytes).take_while(|&&byte| byte != 0);
        Self(shown.copied().collect())
    }

    fn between(&self, before: &str, after: &str) -> Vec<u8> {
        [before.as_bytes(), b"'", &self.0, b"'", after.as_bytes()].concat()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Script(failure)
    }
}

impl Error {
    pub fn unknown_command<'a>(name: &[u8], rest: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut arguments = Vec::new();
        for argument in rest {
            match QUOTE_BYTES.saturating_sub(arguments.len()) {
                0 => break,
                room => arguments.extend(Quote::at_most(argument, room).between("", " ")),
            }
        }
        let name = Quote::new(name);
        Self::UnknownCommand { name, arguments }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            // A script chooses its own code.
            Self::Script(Failure::Error(_)) => self.message(),
            _ => [self.code().as_bytes(), b" ", &self.message()].concat(),
        }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::NotLoggedIn | Self::HelloWithoutLogin => "NOAUTH",
            Self::CommandDenied(..) | Self::ChannelDenied | Self::DeniedSinceQueued(_) => "NOPERM",
            Self::UnsupportedProtocol => "NOPROTO",
            Self::WrongPassword => "WRONGPASS",
            // Clients would retry Redis's CLUSTERDOWN or NOREPLICAS, and hide the cause.
            Self::LinkDown => "NOLINK",
            Self::Script(Failure::NotCached) => "NOSCRIPT",
            Self::TransactionDoomed | Self::ExecRefused(_) => "EXECABORT",
            _ => "ERR",
        }
    }

    fn message(&self) -> Vec<u8> {
        let try_help = |parent: &str| format!(". Try {} HELP.", parent.to_uppercase());
        match self {
            // The byte need not be UTF-8, so it cannot pass through `Display`.
            Self::Protocol(ProtocolError::ExpectedBulk(byte)) => {
                Quote(vec![*byte]).between("Protocol error: expected '$', got ", "")
            }
            Self::Protocol(error) => format!("Protocol error: {error}").into(),
            Self::UnknownCommand { name, arguments } if arguments.is_empty() => {
                name.between("unknown command ", "")
            }
            Self::UnknownCommand { name, arguments } => {
                let start = name.between("unknown command ", ", with args beginning with: ");
                [start.as_slice(), arguments].concat()
            }
            Self::UnknownSubcommand { parent, name } => {
                name.between("unknown subcommand ", &try_help(parent))
            }
            Self::SubcommandSyntax { parent, name } => name.between(
                "unknown subcommand or wrong number of arguments for ",
                &try_help(parent),
            ),
            Self::WrongArity(name) => {
                format!("wrong number of arguments for '{name}' command").into()
            }
            Self::InSubscribedMode(name) => format!(
                "Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
                 are allowed in this context"
            )
            .into(),
            Self::Syntax => "syntax error".into(),
            Self::NotAnInteger => "value is not an integer or out of range".into(),
            Self::NotA32BitInteger => {
                "value is out of range, value must between -2147483648 and 2147483647".into()
            }
            Self::NoSuchDatabase => "DB index is out of range".into(),
            Self::ProtocolNotAnInteger => {
                "Protocol version is not an integer or out of range".into()
            }
            Self::UnsupportedProtocol => "unsupported protocol version".into(),
            Self::HelloOption(option) => option.between("Syntax error in HELLO option ", ""),
            Self::InvalidLabel(what) => format!("{what} cannot contain spaces, newlines or special characters.").into(),
            Self::LabelTooLong(what) => format!("{what} cannot be longer than 4 KiB.").into(),
            Self::UnknownAttribute(name) => name.between("Unrecognized option ", ""),
            Self::UnknownClientType(name) => name.between("Unknown client type ", ""),
            Self::InvalidClientId => "Invalid client ID".into(),
            Self::NotPositive(what) => format!("{what} should be greater than 0").into(),
            Self::NoSuchUser(name) => name.between("No such user ", ""),
            Self::NoSuchClient => "No such client".into(),
            Self::SecondRedirect => "A client can only redirect to a single other client".into(),
            Self::NoSuchRedirect => "The client ID you want redirect to does not exist".into(),
            Self::PrefixWithoutBcast => "PREFIX option requires BCAST mode to be enabled".into(),
            Self::PrefixesTooLong => "a connection's prefixes can take at most 16 KiB".into(),
            Self::OptInAndOptOut => "You can't specify both OPTIN mode and OPTOUT mode".into(),
            Self::OptWithBcast => "OPTIN and OPTOUT are not compatible with BCAST".into(),
            Self::TrackingSwitch(mode) => format!(
                "You can't switch {mode} before disabling tracking for this client, and then \
                 re-enabling it with a different mode."
            )
            .into(),
            Self::CachingWithoutTracking => {
                "CLIENT CACHING can be called only when the client is in tracking mode with OPTIN \
                 or OPTOUT mode enabled"
                    .into()
            }
            Self::CachingNeedsMode(answer, mode) => format!("CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode.").into(),
            Self::SlowLogCount => "count should be greater than or equal to -1".into(),
            Self::NoSuchCommand => "Invalid command specified".into(),
            Self::NoShutdown => "No shutdown in progress.".into(),
            Self::NoKeys => "The command has no key arguments".into(),
            Self::TooManyArguments(name, most) => format!("'{name}' takes at most {most} arguments").into(),
            Self::ArgumentsTooLong(name) => format!("the arguments of '{name}' are longer than 16 MiB").into(),
            Self::Refused(Refusal::Memory) => "not subscribed: maxmemory-subscriptions is used up".into(),
            Self::Refused(Refusal::CostlyPatterns) => "not subscribed: too many patterns have the same literal text, and differ only in their wildcards".into(),
            Self::Refused(Refusal::QueueGroups) => format!("not subscribed: a glob can have at most {QUEUE_GROUPS_PER_GLOB} groups").into(),
            Self::BadOption(BadOption::NoGroupName) => "not subscribed: the option 'group' needs a name, as in jobs.*[]group=workers".into(),
            Self::BadOption(BadOption::TextAfterWatch) => "not subscribed: the option 'watch' takes no value, and ends its pattern".into(),
            Self::BadOption(BadOption::Several) => "not subscribed: a pattern takes one option, which cannot contain []".into(),
            Self::BadOption(BadOption::Reserved(word)) => format!("not subscribed: the option '{word}' is reserved, and not supported by this version").into(),
            Self::ListingTooLarge => "the listing is too large for maxmemory-clients".into(),
            Self::ViewNotWhole => "this node does not know all of the other nodes' subscriptions now; try again".into(),
            Self::PeerUnanswered => "another node has not answered in time, or has too many subscribers to list".into(),
            Self::PeerQueryInExec => "a transaction cannot ask the other nodes for their subscribers".into(),
            Self::TransactionTooLong => "a transaction can hold at most 1000000 commands, and 100000 arguments or 16 MiB besides its publishes".into(),
            Self::TooManyToLeaveInExec => "a transaction cannot leave more than 100000 subscriptions or 16 MiB of names at once".into(),
            Self::ChannelTooLong => "channel name is longer than 64 KiB".into(),
            Self::LinkDown => "not published: this node cannot store messages in NATS".into(),
            Self::PatternTooLong => "pattern is longer than 4 KiB".into(),
            Self::TooManySubscriptions => "a connection can have at most 16777216 subscriptions".into(),
            Self::ClusterDisabled => "This instance has cluster support disabled".into(),
            Self::SelectInCluster => "SELECT is not allowed in cluster mode".into(),
            Self::Setting(error) => error.to_string().into(),
            Self::NotInTransaction(name) => format!("Command '{name}' not allowed inside a transaction").into(),
            Self::TooManyReports => "a transaction can hold at most 64 listings and reports".into(),
            Self::NoPasswordIsSet => {
                "AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?"
                    .into()
            }
            Self::WrongPassword => "invalid username-password pair or user is disabled.".into(),
            Self::NotLoggedIn => "Authentication required.".into(),
            Self::HelloWithoutLogin => {
                "HELLO must be called with the client already authenticated, otherwise the HELLO \
                 <proto> AUTH <user> <pass> option can be used to authenticate the client and \
                 select the RESP protocol version at the same time"
                    .into()
            }
            Self::CommandDenied(user, command) => {
                format!("User {user} has no permissions to run the '{command}' command").into()
            }
            Self::ChannelDenied => "No permissions to access a channel".into(),
            Self::DeniedSinceQueued(action) => format!(
                "ACLs rules changed between the moment the transaction was accumulated and the \
                 EXEC call. This command is no longer allowed for the following reason: no \
                 permission to {action}"
            )
            .into(),
            Self::UnknownCategory(name) => name.between("Unknown category ", ""),
            Self::NoAclFile => {
                "This instance is not configured to use an ACL file. SIGHUP reloads user lines.".into()
            }
            Self::AclFile(reason) => format!("{reason}. The users are unchanged.").into(),
            Self::Script(Failure::NotCached) => "No matching script. Please use EVAL.".into(),
            Self::Script(Failure::Error(text)) => text.clone(),
            Self::NegativeKeyCount => "Number of keys can't be negative".into(),
            Self::TooManyKeys => "Number of keys can't be greater than number of args".into(),
            Self::ScriptFlushOption => "SCRIPT FLUSH only support SYNC|ASYNC option".into(),
            Self::UnknownInScript => "Unknown Redis command called from script".into(),
            Self::WrongArityInScript => "Wrong number of args calling Redis command from script".into(),
            Self::NotInScript => "This Redis command is not allowed from script".into(),
            Self::ReadOnlyScript => "Write commands are not allowed from read-only scripts.".into(),
            Self::DeniedInScript(cause) => [b"ACL failure in script: ", &cause.message()[..]].concat(),
            Self::NestedMulti => "MULTI calls can not be nested".into(),
            Self::WithoutMulti(name) => format!("{name} without MULTI").into(),
            Self::TransactionTooLarge => "transaction is larger than client-query-buffer-limit".into(),
            Self::TransactionDoomed => "Transaction discarded because of previous errors.".into(),
            Self::ExecRefused(cause) => {
                let cause = match cause.code() {
                    "ERR" => cause.message(),
                    _ => cause.to_bytes(),
                };
                [b"Transaction discarded because of: ".as_slice(), &cause].concat()
            }
            Self::ShardSubscribeInExec => {
                "SSUBSCRIBE isn't allowed for a DENY BLOCKING client".into()
            }
        }
    }
}
