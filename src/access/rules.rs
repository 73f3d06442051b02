//! Builds a user from Redis's ACL rules, applied from left to right.

use std::sync::Arc;

use indexmap::IndexSet;

use super::commands::Commands;
use super::password::PasswordHash;
use super::user::Passwords;
use super::{BadRule, BadUser, ChannelRules, Channels, DefaultChannels, Password, User};

impl User {
    pub fn parse(
        name: &str,
        rules: &[impl AsRef<str>],
        default: DefaultChannels,
    ) -> Result<Self, BadUser> {
        if name.is_empty() || !is_one_word(name) {
            return Err(BadUser::Name);
        }
        let mut draft = Draft::new(default);
        for (number, rule) in (1..).zip(rules) {
            draft
                .apply(rule.as_ref(), default)
                .map_err(|cause| BadUser::Rule(number, cause))?;
        }
        let only = |patterns| Channels::Only(ChannelRules::new(patterns));
        Ok(Self {
            name: name.into(),
            is_enabled: draft.is_enabled,
            passwords: draft.hashes.map_or(Passwords::Any, Passwords::OneOf),
            commands: draft.commands,
            channels: Arc::new(draft.patterns.map_or(Channels::All, only)),
            key_rules: draft.key_rules,
            sanitizes_payload: draft.sanitizes_payload,
        })
    }
}

struct Draft {
    is_enabled: bool,
    /// `None` stands for any password.
    hashes: Option<IndexSet<PasswordHash>>,
    commands: Commands,
    /// `None` stands for all channels.
    patterns: Option<IndexSet<String>>,
    key_rules: IndexSet<String>,
    sanitizes_payload: bool,
}

impl Draft {
    fn new(default: DefaultChannels) -> Self {
        Self {
            is_enabled: false,
            hashes: Some(IndexSet::new()),
            commands: Commands::all(false),
            patterns: (default == DefaultChannels::None).then(IndexSet::new),
            key_rules: IndexSet::new(),
            sanitizes_payload: true,
        }
    }

    fn apply(&mut self, rule: &str, default: DefaultChannels) -> Result<(), BadRule> {
        match &*rule.to_ascii_lowercase() {
            "on" => self.is_enabled = true,
            "off" => self.is_enabled = false,
            "nopass" => self.hashes = None,
            "resetpass" => self.hashes = Some(IndexSet::new()),
            "allchannels" | "&*" => self.patterns = None,
            "resetchannels" => self.patterns = Some(IndexSet::new()),
            "allcommands" => self.commands = Commands::all(true),
            "nocommands" => self.commands = Commands::all(false),
            "allkeys" | "~*" => self.key_rules = ["~*".into()].into(),
            "resetkeys" => self.key_rules.clear(),
            "sanitize-payload" => self.sanitizes_payload = true,
            "skip-sanitize-payload" => self.sanitizes_payload = false,
            "reset" => *self = Self::new(default),
            "alldbs" | "clearselectors" => {}
            _ => return self.apply_marked(rule),
        }
        Ok(())
    }

    fn apply_marked(&mut self, rule: &str) -> Result<(), BadRule> {
        match rule.split_at_checked(1).ok_or(BadRule::Unknown)? {
            (">", password) => self.add_password(Password::new(password)?.hash()),
            ("#", hash) => self.add_password(PasswordHash::from_hex(hash)?),
            ("<", password) => self.remove_password(Password::new(password)?.hash())?,
            ("!", hash) => self.remove_password(PasswordHash::from_hex(hash)?)?,
            (sign @ ("+" | "-"), name) => {
                self.commands.set(&name.to_ascii_lowercase(), sign == "+")?
            }
            ("&" | "~" | "%", pattern) if !is_one_word(pattern) => return Err(BadRule::Pattern),
            ("&", pattern) => {
                let patterns = self.patterns.as_mut().ok_or(BadRule::AllChannelsAlready)?;
                patterns.insert(pattern.into());
            }
            ("(", _) => return Err(BadRule::Selector),
            _ if is_key_rule(rule) => _ = self.key_rules.insert(rule.into()),
            _ => return Err(BadRule::Unknown),
        }
        Ok(())
    }

    fn add_password(&mut self, hash: PasswordHash) {
        self.hashes.get_or_insert_default().insert(hash);
    }

    fn remove_password(&mut self, hash: PasswordHash) -> Result<(), BadRule> {
        let removed = self
            .hashes
            .as_mut()
            .and_then(|hashes| hashes.shift_take(&hash));
        removed.map(drop).ok_or(BadRule::AbsentPassword)
    }
}

fn is_key_rule(rule: &str) -> bool {
    rule.split_once('~').is_some_and(|(access, _)| {
        matches!(
            &*access.to_ascii_lowercase(),
            "" | "%r" | "%w" | "%rw" | "%wr"
        )
    })
}

fn is_one_word(text: &str) -> bool {
    !text
        .contains(|c: char| c.is_whitespace() || c.is_control() || c == char::REPLACEMENT_CHARACTER)
}
