//! `cjson.encode` and `cjson.decode`.

use mlua::{Error, Lua, LuaString, Result, Table, Value};
use serde_json::Value as Json;

use super::convert::Quota;

/// Neither function can be interrupted, so these bound their time.
const DECODED_BYTES: usize = 256 << 10;
const ENCODED_BYTES: usize = 1 << 20;

pub fn encode(_: &Lua, value: Value) -> Result<String> {
    Ok(to_json(&value, &mut Quota::default(), 0)?.to_string())
}

pub fn decode(lua: &Lua, text: LuaString) -> Result<Value> {
    if text.as_bytes().len() > DECODED_BYTES {
        return Err(Error::runtime("cjson.decode takes at most 256 KiB"));
    }
    let json = serde_json::from_slice(&text.as_bytes()).map_err(Error::runtime)?;
    from_json(lua, json, &mut Quota::default())
}

fn to_json(value: &Value, quota: &mut Quota, depth: usize) -> Result<Json> {
    quota.charge(value, depth)?;
    if quota.bytes > ENCODED_BYTES {
        return Err(Error::runtime("cjson.encode takes at most 1 MiB"));
    }
    Ok(match value {
        Value::Nil | Value::LightUserData(_) => Json::Null,
        Value::Boolean(truth) => Json::from(*truth),
        Value::Integer(number) => Json::from(*number),
        Value::Number(number) if number.is_finite() => Json::from(*number),
        Value::String(text) => Json::from(&*text.to_str()?),
        Value::Table(table) => table_to_json(table, quota, depth + 1)?,
        other => return Err(cannot_serialise(other)),
    })
}

/// A table is an array if it is not empty and its keys are 1 to n.
fn table_to_json(table: &Table, quota: &mut Quota, depth: usize) -> Result<Json> {
    let (mut members, mut is_array) = (Vec::new(), true);
    table.for_each(|key: Value, value: Value| {
        is_array &= key.as_usize() == Some(members.len() + 1);
        let name = match &key {
            Value::String(_) => quota.charge(&key, depth).and_then(|()| key.to_string())?,
            Value::Integer(_) | Value::Number(_) => key.to_string()?,
            other => return Err(cannot_serialise(other)),
        };
        members.push((name, to_json(&value, quota, depth)?));
        Ok(())
    })?;
    Ok(match is_array && !members.is_empty() {
        true => members.into_iter().map(|(_, value)| value).collect(),
        false => members.into_iter().collect(),
    })
}

fn cannot_serialise(value: &Value) -> Error {
    Error::runtime(format!("Cannot serialise {}", value.type_name()))
}

fn from_json(lua: &Lua, json: Json, quota: &mut Quota) -> Result<Value> {
    let value = match json {
        Json::Null => Value::NULL,
        Json::Bool(truth) => Value::Boolean(truth),
        Json::Number(number) => number.as_f64().map_or(Value::NULL, Value::Number),
        Json::String(text) => Value::String(lua.create_string(text)?),
        Json::Array(elements) => {
            let table = lua.create_table()?;
            for element in elements {
                table.raw_push(from_json(lua, element, quota)?)?;
            }
            Value::Table(table)
        }
        Json::Object(members) => {
            let table = lua.create_table()?;
            for (name, member) in members {
                table.raw_set(name, from_json(lua, member, quota)?)?;
            }
            Value::Table(table)
        }
    };
    quota.charge(&value, 0)?;
    Ok(value)
}
