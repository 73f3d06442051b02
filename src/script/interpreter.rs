//! One core's Luau state. It runs each script as a coroutine, within limits of time and memory.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use mlua::chunk::{ChunkMode, Compiler};
use mlua::{Function, Lua, MultiValue, Table, Thread, Value, VmState};

use super::cache::Compiled;
use super::timer::Timer;
use super::{Cache, Digest, Failure, Origin, Outcome, convert, sandbox};
use crate::resp::Protocol;

const _: () = assert!(
    cfg!(panic = "unwind"),
    "Luau's errors unwind through Rust frames, so with `panic = \"abort\"` they would end the process"
);

/// The compiler cannot be interrupted, so this bounds its time.
const SOURCE_BYTES: usize = 32 << 10;
/// Leaves room under 50 ms for one library call, which cannot be interrupted either.
const SLICE_TIME: Duration = Duration::from_millis(15);
const TOTAL_TIME: Duration = Duration::from_secs(5);
/// For one script, its arguments included. It also bounds the time of a linear library call.
const SCRIPT_BYTES: usize = 8 << 20;
/// For all scripts of one core.
const STATE_BYTES: usize = 64 << 20;
/// For the bytecode of the functions that one core keeps.
const FUNCTION_BYTES: usize = 1 << 20;
const IDLE_THREADS: usize = 128;
const COLLECTION_TIME: Duration = Duration::from_millis(2);
/// Scripts take turns, so each has these as locals. No line is added, for the sake of errors.
const PROLOGUE: &[u8] = b"local KEYS, ARGV = ...; ";

/// Takes no memory until the core's first script.
#[derive(Default)]
pub struct Interpreter {
    state: Option<Box<State>>,
    time: Duration,
}

struct State {
    lua: Lua,
    sandbox: sandbox::Sandbox,
    functions: HashMap<Digest, (Arc<Compiled>, Function)>,
    function_bytes: usize,
    /// Threads whose scripts have returned, kept to save their allocation.
    idle: Vec<Thread>,
    timer: Arc<Mutex<Timer>>,
}

/// One run of a script.
pub struct Coroutine {
    digest: Digest,
    thread: Thread,
    /// The script, KEYS and ARGV, until the first slice.
    arguments: Option<(Function, Table, Table)>,
    time: Duration,
    /// How much the state has grown in this script's slices.
    bytes: usize,
}

impl Interpreter {
    /// Compiles a script unless it is cached.
    pub fn load(&mut self, cache: &Cache, text: &[u8], origin: Origin) -> Result<Digest, Failure> {
        if text.len() > SOURCE_BYTES {
            return Err(Failure::new("script is longer than 32 KiB"));
        }
        let digest = Digest::of(text);
        let own = self.state.as_ref().and_then(|state| state.function(digest));
        if origin == Origin::Load || own.is_none() {
            let mut timer = Timer::start();
            let bytecode = match cache.get(digest) {
                Some(compiled) => Ok(compiled.bytecode.clone()),
                None => compile(text),
            };
            self.time += timer.used();
            let compiled = cache.insert(digest, bytecode?, origin);
            self.state()?.instantiate(digest, compiled)?;
        }
        Ok(digest)
    }

    /// Prepares a run of a cached script.
    pub fn start<'a>(
        &mut self,
        cache: &Cache,
        digest: Digest,
        keys: impl Iterator<Item = &'a [u8]>,
        arguments: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Coroutine, Failure> {
        let state = self.state()?;
        let function = match state.function(digest) {
            Some(function) => function.clone(),
            None => state.instantiate(digest, cache.get(digest).ok_or(Failure::NotCached)?)?,
        };
        let (mut bytes, idle) = (0, state.idle.pop());
        let (thread, keys, arguments) = state.metered(&mut bytes, |lua| {
            let entry = state.sandbox.entry.clone();
            Ok((
                match idle {
                    Some(thread) => thread.reset(entry).map(|()| thread)?,
                    None => lua.create_thread(entry)?,
                },
                lua.create_sequence_from(keys.map(mlua::LuaString::wrap))?,
                lua.create_sequence_from(arguments.map(mlua::LuaString::wrap))?,
            ))
        })?;
        Ok(Coroutine {
            digest,
            thread,
            arguments: Some((function, keys, arguments)),
            time: Duration::ZERO,
            bytes,
        })
    }

    /// Runs the next slice. `reply` answers the call that has ended the one before, if any.
    pub fn resume(
        &mut self,
        coroutine: &mut Coroutine,
        reply: &[u8],
        protocol: Protocol,
    ) -> Result<Outcome, Failure> {
        if coroutine.time > TOTAL_TIME {
            return Err(Failure::new("script ran for more than 5 s in all"));
        }
        let (state, thread) = (self.state()?, &coroutine.thread);
        *lock(&state.timer) = Timer::start();
        let outcome = state.metered(&mut coroutine.bytes, |lua| {
            let mut values: MultiValue = match coroutine.arguments.take() {
                Some(arguments) => thread.resume(arguments)?,
                None => thread.resume(convert::from_reply(lua, reply)?)?,
            };
            while thread.is_resumable() {
                values = match convert::refusal(&values) {
                    Some(error) => thread.resume(convert::from_reply(lua, error)?)?,
                    None => return Ok(Ok(Outcome::Call(convert::to_request(lua, values)?))),
                };
            }
            // The entry function returns what its `pcall` does.
            let value = values.get(1).unwrap_or(&Value::Nil);
            Ok(match values.front() {
                Some(Value::Boolean(true)) => {
                    Ok(Outcome::Return(convert::to_reply(value, protocol)?))
                }
                _ => Err(convert::to_error(value)?),
            })
        });
        if matches!(outcome, Ok(Ok(Outcome::Return(_)))) && state.idle.len() < IDLE_THREADS {
            state.idle.push(thread.clone());
        }
        let time = lock(&state.timer).used();
        self.time += time;
        coroutine.time += time;
        outcome?.map_err(|mut text| {
            text.extend(format!(" script: {}", coroutine.digest.to_hex()).bytes());
            Failure::Error(text)
        })
    }

    /// The time that scripts have taken since this was last asked.
    pub fn take_time(&mut self) -> Duration {
        mem::take(&mut self.time)
    }

    fn state(&mut self) -> Result<&mut State, Failure> {
        let state = match self.state.take() {
            Some(state) => state,
            None => Box::new(State::new()?),
        };
        Ok(self.state.insert(state))
    }
}

impl State {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new();
        let sandbox = sandbox::build(&lua)?;
        let timer = Arc::new(Mutex::new(Timer::start()));
        let watched = Arc::clone(&timer);
        // A script that catches the error gets it again at its next loop, call or return.
        lua.set_interrupt(move |_| match lock(&watched).used() > SLICE_TIME {
            true => Err(mlua::Error::runtime(
                "script ran for more than 15 ms without calling a command",
            )),
            false => Ok(VmState::Continue),
        });
        Ok(Self {
            lua,
            sandbox,
            functions: HashMap::new(),
            function_bytes: 0,
            idle: Vec::new(),
            timer,
        })
    }

    fn function(&self, digest: Digest) -> Option<&Function> {
        let (compiled, function) = self.functions.get(&digest)?;
        compiled.is_cached().then_some(function)
    }

    fn instantiate(&mut self, digest: Digest, compiled: Arc<Compiled>) -> mlua::Result<Function> {
        if self.function_bytes > FUNCTION_BYTES {
            self.functions.clear();
            self.function_bytes = 0;
        }
        let function = self.metered(&mut 0, |lua| {
            lua.load(&compiled.bytecode[..])
                .set_name("@user_script")
                .set_mode(ChunkMode::Binary)
                .set_environment(self.sandbox.globals.clone())
                .into_function()
        })?;
        self.function_bytes += compiled.bytes();
        self.functions.insert(digest, (compiled, function.clone()));
        Ok(function)
    }

    /// Does work for a script that holds so many bytes, and updates their number.
    fn metered<T>(
        &self,
        bytes: &mut usize,
        work: impl FnOnce(&Lua) -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        let lua = &self.lua;
        // Luau does not collect when an allocation fails, so garbage must not reach the limit.
        if lua.used_memory() > STATE_BYTES / 2 {
            let mut timer = Timer::start();
            while !lua.gc_step()? && timer.used() < COLLECTION_TIME {}
        }
        let before = lua.used_memory();
        lua.set_memory_limit(STATE_BYTES.min(before + SCRIPT_BYTES.saturating_sub(*bytes)))?;
        let result = work(lua);
        lua.set_memory_limit(0)?;
        *bytes = (*bytes + lua.used_memory()).saturating_sub(before);
        result
    }
}

fn compile(text: &[u8]) -> Result<Vec<u8>, Failure> {
    // Without optimisation the compiler evaluates nothing, so its work follows the text's length.
    let compiler = Compiler::new().set_optimization_level(0);
    compiler
        .compile([PROLOGUE, text].concat())
        .map_err(|error| {
            let message = convert::describe(&error);
            Failure::new(format_args!(
                "Error compiling script (new function): user_script:{message}"
            ))
        })
}

fn lock(timer: &Mutex<Timer>) -> MutexGuard<'_, Timer> {
    timer.lock().expect("a panic ends the process")
}

impl From<mlua::Error> for Failure {
    fn from(error: mlua::Error) -> Self {
        Self::new(convert::describe(&error))
    }
}
