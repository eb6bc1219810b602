-- wrk script: sends numbered echo calls, and checks that each answer is that of a waiting call.
-- It ends the run itself, once every call is answered, so that no work goes uncounted.
--
-- Arguments: the body, the seconds and the calls to stop sending after, the number of tools, and a
-- file with a path and a key on each line, used in turn. @N@ is the call's number, @T@ a tool's.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } timespec;
  int clock_gettime(int clock, timespec *now);
  int getpid(void);
  int kill(int pid, int signal);
]])
local MONOTONIC, SIGINT = 1, 2

local threads, waiting, callers, clock = {}, {}, {}, ffi.new("timespec")
local template, seconds, max_calls, tools, name, began
local sent = -1 -- wrk asks for one request that it only inspects
local is_time_up = false -- only an answer sets it, since only an answer can end the run
right, wrong, elapsed, example = 0, 0, 0, ""

local function now()
  ffi.C.clock_gettime(MONOTONIC, clock)
  return tonumber(clock.seconds) + tonumber(clock.nanoseconds) / 1e9
end

local function is_over()
  return sent >= max_calls or is_time_up
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  template, seconds = args[1], tonumber(args[2])
  max_calls, tools = tonumber(args[3]), tonumber(args[4])
  for line in io.lines(args[5]) do
    table.insert(callers, line)
  end
  name, began = wrk.headers["Mcp-Name"], now()
  math.randomseed(began * 1000)
end

function request()
  if sent > 0 and is_over() then
    return ""
  end
  sent = sent + 1
  waiting[sent] = true
  local path, tool = nil, math.random(tools) - 1
  if #callers > 0 then
    path, wrk.headers["X-Agent-Key"] = callers[sent % #callers + 1]:match("(%S+) (%S+)")
  end
  wrk.headers["Mcp-Name"] = name and name:gsub("@T@", tool)
  return wrk.format("POST", path, nil, (template:gsub("@N@", sent):gsub("@T@", tool)))
end

function response(status, headers, body)
  local id = tonumber(body:match('"id":%s*(%d+)'))
  local echoed = tonumber(body:match('"text":%s*"hello (%d+)"'))
  local failed = status ~= 200 or body:find('"isError":%s*true') or not body:find('"result"')
  if not failed and id and id == echoed and waiting[id] then
    waiting[id] = nil
    right = right + 1
  else
    wrong = wrong + 1
    example = status .. " " .. body:sub(1, 500)
  end
  unanswered, is_time_up = sent - right - wrong, now() - began >= seconds
  if wrong > 0 or (unanswered == 0 and is_over()) then
    elapsed, max_calls = now() - began, 0
    ffi.C.kill(ffi.C.getpid(), SIGINT)
  end
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  io.stderr:write(thread:get("example"))
  print(string.format(
    '{"right": %d, "wrong": %d, "lost": %d, "seconds": %f, "p50": %d, "p95": %d, "p99": %d}',
    thread:get("right"), thread:get("wrong"),
    errors.connect + errors.read + errors.write + errors.timeout + (thread:get("unanswered") or 0),
    thread:get("elapsed"), latency:percentile(50), latency:percentile(95), latency:percentile(99)))
end
