//! Redis's conversions between RESP and Lua values.

use mlua::{Error, Lua, MultiValue, Result, Table, Value};

use crate::resp::{Protocol, Writer, parse_integer};

const MAX_VALUES: usize = 20_000;
const MAX_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 64;
/// For an error or a status.
const LINE_BYTES: usize = 4 << 10;

/// Bounds one conversion. A small table can hold itself, or one long string many times.
#[derive(Default)]
pub struct Quota {
    values: usize,
    pub bytes: usize,
}

impl Quota {
    pub fn charge(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.values += 1;
        self.bytes += value.as_string().map_or(0, |text| text.as_bytes().len());
        match self.values > MAX_VALUES || self.bytes > MAX_BYTES || depth > MAX_DEPTH {
            true => Err(Error::runtime(
                "a script's value can hold at most 20000 elements and 8 MiB, in 64 levels",
            )),
            false => Ok(()),
        }
    }
}

/// The error reply for a call whose words make no request.
pub fn refusal(words: &MultiValue) -> Option<&'static [u8]> {
    let is_word =
        |it: &Value| matches!(it, Value::String(_) | Value::Integer(_) | Value::Number(_));
    if words.is_empty() {
        Some(b"-ERR Please specify at least one argument for this redis lib call\r\n")
    } else if !words.iter().all(is_word) {
        Some(b"-ERR Lua redis lib command arguments must be strings or integers\r\n")
    } else {
        None
    }
}

pub fn to_request(lua: &Lua, words: MultiValue) -> Result<Vec<u8>> {
    let (mut request, mut quota) = (Vec::with_capacity(256), Quota::default());
    let mut out = Writer::new(&mut request, Protocol::Resp2);
    out.array(words.len());
    for word in words {
        quota.charge(&word, 0)?;
        out.bulk(lua.unpack::<mlua::LuaString>(word)?.as_bytes());
    }
    Ok(request)
}

/// Gives whether the reply is an error, and its value.
pub fn from_reply(lua: &Lua, mut reply: &[u8]) -> Result<(bool, Value)> {
    let is_error = reply.starts_with(b"-");
    Ok((is_error, read(lua, &mut reply, &mut Quota::default())?))
}

/// The reply is the broker's own, and so is whole and shallow.
fn read(lua: &Lua, reply: &mut &[u8], quota: &mut Quota) -> Result<Value> {
    let end = memchr::memchr(b'\r', reply).expect("a reply has a line");
    let (marker, line) = (reply[0], &reply[1..end]);
    *reply = &reply[end + 2..];
    let field = |name| lua.create_table_from([(name, lua.create_string(line)?)]);
    let number = parse_integer(line).unwrap_or_default();
    let value = match (marker, usize::try_from(number)) {
        (b'+', _) => Value::Table(field("ok")?),
        (b'-', _) => Value::Table(field("err")?),
        (b':', _) => Value::Number(number as f64),
        (b'$', Ok(length)) => {
            let text = lua.create_string(&reply[..length])?;
            *reply = &reply[length + 2..];
            Value::String(text)
        }
        (b'*', Ok(length)) => {
            let array = lua.create_table()?;
            for _ in 0..length {
                array.raw_push(read(lua, reply, quota)?)?;
            }
            Value::Table(array)
        }
        _ => Value::Boolean(false),
    };
    quota.charge(&value, 0)?;
    Ok(value)
}

pub fn to_reply(value: &Value, protocol: Protocol) -> Result<Vec<u8>> {
    let mut reply = Vec::new();
    let mut out = Writer::new(&mut reply, protocol);
    write(&mut out, value, &mut Quota::default(), 0)?;
    Ok(reply)
}

fn write(out: &mut Writer, value: &Value, quota: &mut Quota, depth: usize) -> Result<()> {
    quota.charge(value, depth)?;
    match value {
        Value::Boolean(true) => out.integer(1),
        Value::Integer(number) => out.signed(*number),
        Value::Number(number) => out.signed(*number as i64),
        Value::String(text) => out.bulk(text.as_bytes()),
        Value::Table(table) => return write_table(out, table, quota, depth + 1),
        _ => out.null(),
    };
    Ok(())
}

fn write_table(out: &mut Writer, table: &Table, quota: &mut Quota, depth: usize) -> Result<()> {
    for (field, is_error) in [("err", true), ("ok", false)] {
        let value = table.raw_get(field)?;
        if let Value::String(text) = &value {
            quota.charge(&value, depth)?;
            let line = cut(&text.as_bytes());
            match is_error {
                true => out.error(&line),
                false => out.status(&String::from_utf8_lossy(&line).replace(['\r', '\n'], " ")),
            };
            return Ok(());
        }
    }
    // An array ends before its first nil.
    let elements = || table.sequence_values::<Value>().take(MAX_VALUES);
    out.array(elements().count());
    elements().try_for_each(|element| write(out, &element?, quota, depth))
}

/// The error reply for what a script has raised.
pub fn to_error(raised: &Value) -> Result<Vec<u8>> {
    let message = match raised {
        Value::Table(table) => match table.raw_get("err")? {
            Value::String(text) => return Ok(cut(&text.as_bytes())),
            _ => "unknown error".into(),
        },
        Value::String(text) => cut(&text.as_bytes()),
        Value::Error(error) => cut(describe(error).as_bytes()),
        other => other.to_string()?.into(),
    };
    Ok([b"ERR ", &message[..]].concat())
}

fn cut(line: &[u8]) -> Vec<u8> {
    line[..line.len().min(LINE_BYTES)].to_vec()
}

/// An error's message, without mlua's prefix and traceback.
pub fn describe(error: &Error) -> String {
    match error {
        Error::CallbackError { cause, .. } => describe(cause),
        Error::RuntimeError(message)
        | Error::MemoryError(message)
        | Error::SyntaxError { message, .. } => message.lines().next().unwrap_or_default().into(),
        other => other.to_string(),
    }
}
