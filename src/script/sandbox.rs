//! Gives `sandbox.lua` the functions that are written in Rust, and has it build a script's globals.

use std::time::{Duration, Instant};

use mlua::{Function, Lua, LuaString, Result, Table, Value};

use super::{Digest, json};
use crate::log::{self, RateLimiter};

/// For each core.
const LOG_LINES_PER_SECOND: usize = 10;

pub struct Sandbox {
    /// Read-only, and so shared by all scripts.
    pub globals: Table,
    /// Calls a script with KEYS and ARGV, as `pcall` does.
    pub entry: Function,
}

pub fn build(lua: &Lua) -> Result<Sandbox> {
    let sha1hex = |_: &Lua, text: LuaString| Ok(Digest::of(&text.as_bytes()).to_hex());
    let started_at = Instant::now();
    let mut limiter = RateLimiter::new(LOG_LINES_PER_SECOND, Duration::from_secs(1));
    let log = move |_: &Lua, (level, text): (u8, LuaString)| {
        if limiter.allows(started_at.elapsed()) {
            let text = log::user_data(&text.as_bytes());
            match level {
                0 => tracing::trace!("a script says {text}"),
                1 => tracing::debug!("a script says {text}"),
                2 => tracing::info!("a script says {text}"),
                _ => tracing::warn!("a script says {text}"),
            }
        }
        Ok(())
    };
    let host = lua.create_table()?;
    host.set("sha1hex", lua.create_function(sha1hex)?)?;
    host.set("log", lua.create_function_mut(log)?)?;
    host.set("encode", lua.create_function(json::encode)?)?;
    host.set("decode", lua.create_function(json::decode)?)?;
    host.set("null", Value::NULL)?;
    let chunk = lua.load(include_str!("sandbox.lua")).set_name("@sandbox");
    let (globals, entry): (Table, _) = chunk.call(host)?;
    // These let Luau resolve globals once, when it loads a function.
    globals.set_safeenv(true);
    lua.globals().set_safeenv(true);
    Ok(Sandbox { globals, entry })
}
