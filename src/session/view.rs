//! A connection as CLIENT LIST shows it and CLIENT KILL selects it.

use std::fmt;
use std::time::Duration;

use super::identity::Address;
use super::{Session, TrackingMode, Transaction};
use crate::ids::Kind;

#[derive(Clone, Copy)]
pub struct ClientView<'a> {
    pub session: &'a Session,
    pub partial_request_bytes: usize,
    pub backlog_bytes: usize,
    pub now: Duration,
}

impl ClientView<'_> {
    pub fn age_seconds(&self) -> u64 {
        self.now.saturating_sub(self.session.connected_at).as_secs()
    }
}

/// Redis's fields in Redis's order. No value can hold a space, because the setters refuse one.
impl fmt::Display for ClientView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            session,
            partial_request_bytes: qbuf,
            backlog_bytes: omem,
            now,
        } = *self;
        let (identity, options) = (&session.identity, &session.options);
        let tracking = options.tracking.as_ref().map(|it| it.mode);
        let flags: String = [
            ('O', options.monitor.is_some()),
            ('P', !session.subscriptions.is_empty()),
            ('x', !matches!(session.transaction, Transaction::None)),
            ('t', tracking.is_some()),
            ('B', tracking == Some(TrackingMode::Broadcast)),
            ('U', matches!(identity.peer, Address::Unix(_))),
            ('e', options.no_evict),
            ('T', options.no_touch),
        ]
        .into_iter()
        .filter_map(|(flag, is_set)| is_set.then_some(flag))
        .collect();
        let multi = match &session.transaction {
            Transaction::Queuing(queue) => queue.commands as i64,
            Transaction::Doomed => 0,
            Transaction::Executing(commands) => *commands as i64,
            Transaction::None => -1,
        };
        let multi_mem = session.transaction.queued_bytes();
        let [sub, psub, ssub] = Kind::ALL.map(|kind| session.subscriptions.of(kind).len());
        writeln!(
            f,
            "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={sub} \
             psub={psub} ssub={ssub} multi={multi} watch=0 qbuf={qbuf} qbuf-free=0 argv-mem=0 \
             multi-mem={multi_mem} rbs=0 rbp=0 obl=0 oll={} omem={omem} tot-mem={} events={} \
             cmd={} user={} redir={} resp={} lib-name={} lib-ver={}",
            identity.id,
            identity.peer,
            identity.local,
            identity.descriptor,
            session.name,
            self.age_seconds(),
            now.saturating_sub(session.active_at).as_secs(),
            if flags.is_empty() { "N" } else { &flags },
            session.database,
            u8::from(omem > 0),
            qbuf + multi_mem + omem + session.own_bytes(),
            if omem > 0 { "rw" } else { "r" },
            session.last_command,
            session.login.name(),
            options.redirect(),
            session.protocol.version(),
            session.library_name,
            session.library_version,
        )
    }
}
