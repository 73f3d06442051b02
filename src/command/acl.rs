//! ACL and its subcommands.

use std::sync::Arc;

use super::error::Quote;
use super::{Arguments, Context, Error, Wait};
use crate::catalog::Category;
use crate::pipeline::CloseRequest;
use crate::server::LoadFailure;

pub fn whoami(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let name = cx.session.login.name().to_owned();
    cx.reply(|out| out.bulk(name));
    Ok(())
}

pub fn users(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let users = Arc::clone(&cx.core.users);
    reply_list(cx, users.iter().map(|user| user.name()));
    Ok(())
}

pub fn list(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let users = Arc::clone(&cx.core.users);
    reply_list(cx, users.iter().map(ToString::to_string));
    Ok(())
}

pub fn cat(cx: &mut Context, mut arguments: Arguments) -> Result<(), Error> {
    match (arguments.next(), arguments.len()) {
        (None, _) => reply_list(cx, Category::all().map(|category| category.name)),
        (Some(name), 0) => {
            let category =
                Category::find(name).ok_or_else(|| Error::UnknownCategory(Quote::new(name)))?;
            reply_list(cx, category.commands().map(|command| command.name));
        }
        _ => {
            return Err(Error::SubcommandSyntax {
                parent: "acl",
                name: Quote::new(arguments.name),
            });
        }
    }
    Ok(())
}

/// What an ACL LOAD waits for.
#[derive(Clone)]
pub enum Load {
    /// Another thread is reading the file.
    Reading(LoadFailure),
    /// The cores are disconnecting those who have lost their rights. The reply is sequenced
    /// after the disconnects, so whatever follows it finds them gone.
    Revoking,
}

pub fn load(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    if cx.core.server.config().access.aclfile.is_none() {
        return Err(Error::NoAclFile);
    }
    let pause = cx.pause(Wait::Batch);
    let failure = cx.core.server.request_acl_load(pause);
    cx.wait = Some(Wait::Load(Load::Reading(failure)));
    Ok(())
}

impl Load {
    /// Replies, or waits once more. Returns whether the caller's connection stays open.
    pub fn resume(self, cx: &mut Context) -> bool {
        match self {
            Self::Reading(failure) => match failure.get() {
                Some(reason) => cx.reply_error(&Error::AclFile(reason.clone())),
                None => {
                    let pause = cx.pause(Wait::Load(Self::Revoking));
                    let request = move || CloseRequest::AwaitRevoked(Arc::clone(&pause));
                    cx.query_cores(move |core| core.close_requests.push(request()), |_, _| {});
                    return true;
                }
            },
            Self::Revoking => cx.reply_ok(),
        }
        !cx.session.login.is_awaited()
    }
}

fn reply_list(cx: &mut Context, items: impl Iterator<Item = impl AsRef<[u8]>>) {
    let items: Vec<_> = items.collect();
    cx.reply(|out| {
        items
            .iter()
            .fold(out.array(items.len()), |out, item| out.bulk(item))
    });
}
