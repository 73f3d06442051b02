//! The connections that CLIENT LIST or CLIENT KILL is about.

use rustc_hash::FxHashSet;

use super::error::Quote;
use super::{Arguments, Error};
use crate::access::Users;
use crate::resp::parse_integer;
use crate::session::{Address, ClientView};

/// A connection must meet every condition that is set.
#[derive(Default)]
pub struct Filter {
    ids: Option<FxHashSet<u64>>,
    class: Option<Class>,
    peer: Option<Vec<u8>>,
    local: Option<Vec<u8>>,
    user: Option<Vec<u8>>,
    least_age_seconds: u64,
    pub skips_caller: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Normal,
    Subscriber,
    /// A master or a replica, of which there are none.
    Replication,
}

impl Filter {
    pub fn for_list(mut arguments: Arguments) -> Result<Self, Error> {
        let mut filter = Self::default();
        match (
            arguments.next().map(<[u8]>::to_ascii_lowercase).as_deref(),
            arguments.len(),
        ) {
            (None, _) => {}
            (Some(b"type"), 1) => filter.class = Some(class(arguments.word(0))?),
            (Some(b"id"), 1..) => {
                let ids = arguments.map(|id| parse_integer(id).map(i64::cast_unsigned));
                filter.ids = Some(ids.collect::<Option<_>>().ok_or(Error::InvalidClientId)?);
            }
            _ => return Err(Error::Syntax),
        }
        Ok(filter)
    }

    pub fn for_kill(arguments: Arguments, users: &Users) -> Result<Self, Error> {
        let mut filter = Self::default();
        if arguments.len() == 1 {
            filter.peer = Some(arguments.word(0).into());
            return Ok(filter);
        }
        filter.skips_caller = true;
        for (name, value) in arguments.pairs().ok_or(Error::Syntax)? {
            let positive = |what| {
                let number = parse_integer(value).and_then(|number| u64::try_from(number).ok());
                number
                    .filter(|&number| number > 0)
                    .ok_or(Error::NotPositive(what))
            };
            match &*name.to_ascii_lowercase() {
                b"id" => filter.ids = Some([positive("client-id")?].into_iter().collect()),
                b"maxage" => filter.least_age_seconds = positive("maxage")?,
                b"type" => filter.class = Some(class(value)?),
                b"addr" => filter.peer = Some(value.into()),
                b"laddr" => filter.local = Some(value.into()),
                b"user" if users.get(value).is_some() => filter.user = Some(value.into()),
                b"user" => return Err(Error::NoSuchUser(Quote::new(value))),
                b"skipme" if value.eq_ignore_ascii_case(b"yes") => filter.skips_caller = true,
                b"skipme" if value.eq_ignore_ascii_case(b"no") => filter.skips_caller = false,
                _ => return Err(Error::Syntax),
            }
        }
        Ok(filter)
    }

    pub fn admits(&self, client: &ClientView) -> bool {
        let identity = &client.session.identity;
        let is_subscriber = !client.session.subscriptions.is_empty();
        let class = if is_subscriber {
            Class::Subscriber
        } else {
            Class::Normal
        };
        let is_at = |wanted: &Option<Vec<u8>>, address: &Address| {
            wanted
                .as_ref()
                .is_none_or(|wanted| *wanted == address.to_string().as_bytes())
        };
        self.ids
            .as_ref()
            .is_none_or(|ids| ids.contains(&identity.id))
            && self.class.is_none_or(|wanted| wanted == class)
            && self
                .user
                .as_ref()
                .is_none_or(|wanted| wanted == client.session.login.name().as_bytes())
            && client.age_seconds() >= self.least_age_seconds
            && is_at(&self.peer, &identity.peer)
            && is_at(&self.local, &identity.local)
    }
}

fn class(name: &[u8]) -> Result<Class, Error> {
    match &*name.to_ascii_lowercase() {
        b"normal" => Ok(Class::Normal),
        b"pubsub" => Ok(Class::Subscriber),
        b"master" | b"replica" | b"slave" => Ok(Class::Replication),
        _ => Err(Error::UnknownClientType(Quote::new(name))),
    }
}
