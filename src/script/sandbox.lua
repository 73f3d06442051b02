-- Builds the globals of all scripts: Lua 5.1's pure functions, and Redis's additions.
-- Every table that a script can reach from them is frozen, so no script can affect another.
-- luacheck: std min, read globals unpack table.freeze, globals string table math

local host = ...
local freeze, yield, sort = table.freeze, coroutine.yield, table.sort
local error, pcall, type = error, pcall, type

-- A search is not interrupted while it compares, which can take subject times pattern steps.
local SEARCH_STEPS, STEPS_PER_BYTE = 2 ^ 24, 16

-- Changes the library in place, since strings have theirs as methods.
local function keep(library, names)
  for name in pairs(library) do
    if not (" " .. names .. " "):find(" " .. name .. " ", 1, true) then
      library[name] = nil
    end
  end
  return freeze(library)
end

local function length(text)
  return type(text) == "string" and #text or 0
end

for _, name in ipairs({ "find", "gmatch", "gsub", "match" }) do
  local search = string[name]
  string[name] = function(subject, pattern, ...)
    if length(subject) * (length(pattern) + STEPS_PER_BYTE) > SEARCH_STEPS then
      error("string and pattern are too long to search", 2)
    end
    return search(subject, pattern, ...)
  end
end

-- A sort can be interrupted only inside a comparison that is written in Lua.
function table.sort(list, is_less)
  sort(list, function(a, b)
    if is_less then
      return is_less(a, b)
    end
    return a < b
  end)
end

-- All scripts share the generator.
function math.randomseed() end

local redis = { LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3, sha1hex = host.sha1hex }

-- The interpreter takes the words, and resumes the script once the command is answered.
function redis.call(...)
  local has_failed, reply = yield(...)
  if has_failed then
    error(reply)
  end
  return reply
end

function redis.pcall(...)
  local _, reply = yield(...)
  return reply
end

function redis.status_reply(text)
  return { ok = text }
end

-- A single word is a message without a code.
function redis.error_reply(text)
  text = text:sub(1, 1) == "-" and text:sub(2) or text
  return { err = text:find(" ", 1, true) and text or "ERR " .. text }
end

function redis.log(level, ...)
  host.log(level, table.concat({ ... }, " "))
end

-- Old scripts ask for this before they call TIME.
function redis.replicate_commands()
  return true
end

-- As in Redis, a script that catches an error of a command or of the host gets its text.
local function with_error_text(is_ok, ...)
  local raised = ...
  if not is_ok and type(raised) == "table" and type(raised.err) == "string" then
    return false, raised.err
  elseif not is_ok and type(raised) == "userdata" then
    return false, tostring(raised):match("[^\n]*")
  end
  return is_ok, ...
end

local globals = {
  _VERSION = "Lua 5.1",
  cjson = freeze({ encode = host.encode, decode = host.decode, null = host.null }),
  math = freeze(math),
  pcall = function(...)
    return with_error_text(pcall(...))
  end,
  redis = freeze(redis),
  server = redis,
  string = keep(string, "byte char find format gmatch gsub len lower match rep reverse sub upper"),
}
globals.table = keep(table, "concat getn insert maxn remove sort unpack")
globals._G = globals
for name in ([[assert error getmetatable ipairs next pairs rawequal rawget rawset select
  setmetatable tonumber tostring type unpack xpcall]]):gmatch("%a+") do
  globals[name] = _G[name]
end
freeze(getmetatable(""))

setmetatable(globals, freeze({
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
}))

return freeze(globals), function(...)
  return pcall(...)
end
