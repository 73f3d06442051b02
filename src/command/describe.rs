//! COMMAND and every HELP: the table, read out to clients.

use itertools::Itertools;

use super::{Arguments, Context, Error, MAX_PATTERN_BYTES};
use crate::catalog::COMMANDS;
use crate::catalog::{Category, Command, Traits};
use crate::resp::Writer;
use crate::routing::Glob;

pub fn help(cx: &mut Context, parent: &str) -> Result<(), Error> {
    let mut lines = vec![format!(
        "{} <subcommand> [<argument> ...], with one of:",
        parent.to_uppercase()
    )];
    for child in COMMANDS
        .iter()
        .filter(|command| command.parent() == Some(parent))
    {
        let name = child.name[parent.len() + 1..].to_uppercase();
        lines.push(format!("{name} {}", child.usage).trim_end().into());
        lines.push(format!("    {}", child.summary));
    }
    cx.reply(|out| {
        lines
            .iter()
            .fold(out.array(lines.len()), |out, line| out.status(line))
    });
    Ok(())
}

pub fn all(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let commands = listed(cx, Command::top_level());
    cx.reply(|out| {
        commands
            .iter()
            .copied()
            .fold(out.array(commands.len()), write_info)
    });
    Ok(())
}

pub fn count(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let count = listed(cx, Command::top_level()).len();
    cx.reply(|out| out.integer(count as u64));
    Ok(())
}

pub fn info(cx: &mut Context, names: Arguments) -> Result<(), Error> {
    let commands = named(cx, names);
    cx.reply(|out| {
        commands
            .iter()
            .fold(out.array(commands.len()), |out, command| match command {
                Some(command) => write_info(out, command),
                None => out.null(),
            })
    });
    Ok(())
}

pub fn docs(cx: &mut Context, names: Arguments) -> Result<(), Error> {
    let commands = named(cx, names);
    cx.reply(|out| write_docs(out, commands.iter().copied().flatten()));
    Ok(())
}

pub fn list(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let words: Vec<_> = arguments.take(4).map(<[u8]>::to_ascii_lowercase).collect();
    let mut commands = listed(cx, COMMANDS.iter());
    match words.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
        [] => {}
        [b"filterby", b"module", _] => commands.clear(),
        [b"filterby", b"aclcat", wanted] => {
            let category = Category::find(wanted);
            commands.retain(|command| category.is_some_and(|category| category.has(command)));
        }
        [b"filterby", b"pattern", glob] if glob.len() > MAX_PATTERN_BYTES => {
            return Err(Error::PatternTooLong);
        }
        [b"filterby", b"pattern", glob] => {
            let glob = Glob::new(glob);
            commands.retain(|command| glob.matches(command.name.as_bytes()));
        }
        _ => return Err(Error::Syntax),
    }
    cx.reply(|out| {
        commands
            .iter()
            .fold(out.array(commands.len()), |out, c| out.bulk(c.name))
    });
    Ok(())
}

/// As in Redis, a shard channel has a key's position and slot, but is no key.
pub fn getkeys(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    cx.core
        .renames
        .find(arguments.word(0))
        .ok_or(Error::NoSuchCommand)?;
    Err(Error::NoKeys)
}

/// Leaves out the renamed ones: the usual name does not work, and the new one is a secret.
fn listed(cx: &Context, all: impl Iterator<Item = &'static Command>) -> Vec<&'static Command> {
    all.filter(|command| !cx.core.renames.affects(command))
        .collect()
}

fn named(cx: &Context, names: Arguments) -> Vec<Option<&'static Command>> {
    let renames = &cx.core.renames;
    let find = |name| {
        let usual = || Command::find_by_full_name(name).filter(|found| !renames.affects(found));
        renames.find(name).or_else(usual)
    };
    match names.len() {
        0 => listed(cx, Command::top_level())
            .into_iter()
            .map(Some)
            .collect(),
        _ => names.map(find).collect(),
    }
}

fn write_info<'w, 'b>(out: &'w mut Writer<'b>, command: &Command) -> &'w mut Writer<'b> {
    let flags = [
        (Traits::ADMIN, "admin"),
        (Traits::PUBSUB, "pubsub"),
        (Traits::FAST, "fast"),
        (Traits::NO_AUTH, "no_auth"),
        (Traits::NO_MULTI, "no_multi"),
    ];
    let has_keys = command.is(Traits::FIRST_KEY | Traits::ALL_KEYS);
    let first_key = i64::from(has_keys);
    let last_key = if command.is(Traits::ALL_KEYS) {
        -1
    } else {
        first_key
    };
    out.array(10)
        .bulk(command.name)
        .signed(command.arity.into());
    write_words(out, names_of(command, flags));
    out.signed(first_key).signed(last_key).signed(first_key);
    let categories = Category::all().filter(|category| category.has(command));
    write_words(
        out,
        categories.map(|category| format!("@{}", category.name)),
    );
    out.set(0).set(has_keys.into());
    if has_keys {
        out.map(3).bulk("flags").set(1).status("not_key");
        out.bulk("begin_search").map(2).bulk("type").bulk("index");
        out.bulk("spec").map(1).bulk("index").integer(1);
        out.bulk("find_keys").map(2).bulk("type").bulk("range");
        out.bulk("spec")
            .map(3)
            .bulk("lastkey")
            .signed(last_key.min(0));
        out.bulk("keystep").integer(1).bulk("limit").integer(0);
    }
    command
        .children()
        .fold(out.array(command.children().count()), write_info)
}

fn write_docs<'w, 'b>(
    out: &'w mut Writer<'b>,
    commands: impl Iterator<Item = &'static Command> + Clone,
) -> &'w mut Writer<'b> {
    out.map(commands.clone().count());
    for command in commands {
        let arguments = command.usage.split_whitespace().collect_vec();
        let has_children = command.children().next().is_some();
        out.bulk(command.name)
            .map(2 + usize::from(!arguments.is_empty()) + usize::from(has_children));
        out.bulk("summary").bulk(command.summary);
        out.bulk("group").bulk(group(command));
        if !arguments.is_empty() {
            out.bulk("arguments").array(arguments.len());
        }
        for argument in arguments {
            let flags = [
                ("optional", argument.starts_with('[')),
                ("multiple", argument.contains("...")),
            ];
            out.map(3)
                .bulk("name")
                .bulk(argument.trim_matches(['[', ']', '.']));
            out.bulk("type").bulk("string").bulk("flags");
            write_words(
                out,
                flags
                    .into_iter()
                    .filter_map(|(flag, is_set)| is_set.then_some(flag)),
            );
        }
        if has_children {
            write_docs(
                out.bulk("subcommands"),
                command.children().collect_vec().into_iter(),
            );
        }
    }
    out
}

fn write_words(out: &mut Writer, words: impl Iterator<Item = impl AsRef<str>>) {
    let words = words.collect_vec();
    words
        .iter()
        .fold(out.set(words.len()), |out, word| out.status(word.as_ref()));
}

/// A parent is in the group of its first child.
fn group(command: &'static Command) -> &'static str {
    let groups = [
        (Traits::PUBSUB, "pubsub"),
        (Traits::CLUSTER, "cluster"),
        (Traits::CONNECTION, "connection"),
        (Traits::TRANSACTION, "transactions"),
        (Traits::SCRIPTING, "scripting"),
    ];
    names_of(command.children().next().unwrap_or(command), groups)
        .next()
        .unwrap_or("server")
}

fn names_of<const N: usize>(
    command: &Command,
    names: [(Traits, &'static str); N],
) -> impl Iterator<Item = &'static str> {
    names
        .into_iter()
        .filter_map(|(traits, name)| command.is(traits).then_some(name))
}
