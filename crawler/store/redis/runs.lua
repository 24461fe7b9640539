-- The steps of a job that repeats. ARGV is as in store.lua, which also names the other keys.
--
-- entered    the processes that still use the present run, by deadline

local P, step, me, input = ARGV[1], ARGV[2], ARGV[3], cjson.decode(ARGV[4])
local call, FACTS, LEASE = redis.call, ARGV[1] .. 'shelf:job', 10
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local OF_ONE_RUN = {
  'rows', 'delayed', 'procs', 'owner', 'free', 'asked', 'roles', 'queued', 'added', 'seen', 'items',
  'events',
}

-- Somebody has yet to look at the `unsafe` ones.
local function drop_letters()
  local reasons, kept = call('HGETALL', P .. 'reasons'), {}
  for i = 1, #reasons, 2 do
    if reasons[i + 1] == 'unsafe' then kept[reasons[i]] = call('HGET', P .. 'letters', reasons[i]) end
  end
  call('UNLINK', P .. 'letters', P .. 'letter_ids', P .. 'reasons')
  for id, letter in pairs(kept) do
    call('HSET', P .. 'letters', id, letter)
    call('ZADD', P .. 'letter_ids', id, id)
    call('HSET', P .. 'reasons', id, 'unsafe')
    call('HINCRBY', P .. 'counts:total', 'dead:unsafe', 1)
  end
end

local function next_run()
  for _, process in ipairs(call('ZRANGE', P .. 'procs', 0, -1)) do
    call('UNLINK', P .. 'claims:' .. process, P .. 'held:' .. process, P .. 'news:' .. process)
  end
  for _, domain in ipairs(call('ZRANGE', P .. 'queued', 0, -1)) do
    call('UNLINK', P .. 'ready:' .. domain, P .. 'claimed:' .. domain)
  end
  for _, key in ipairs(OF_ONE_RUN) do call('UNLINK', P .. key) end
  for _, name in ipairs(input.namespaces) do call('UNLINK', P .. 'shelf:' .. name) end
  for _, group in ipairs(input.counts) do call('UNLINK', P .. 'counts:' .. group) end
  drop_letters()
  for _, log in ipairs(call('SMEMBERS', P .. 'logs')) do
    if not input.kept[log] then
      call('UNLINK', P .. 'log:' .. log)
      call('SREM', P .. 'logs', log)
    end
  end
  call('HSET', P .. 'serials', 'dropped', call('HGET', P .. 'serials', 'items') or 0)
  call('HDEL', FACTS, unpack(input.facts))
  call('HSET', FACTS, 'run', input.after + 1, 'created', now)
end

local steps = {}

function steps.stay() return call('ZADD', P .. 'entered', 'XX', now + LEASE, me) end
function steps.leave() return call('ZREM', P .. 'entered', me) end

function steps.enter()
  call('HSETNX', FACTS, 'run', 1)
  if input.after == tonumber(call('HGET', FACTS, 'run')) then
    call('ZREM', P .. 'entered', me)
    call('ZREMRANGEBYSCORE', P .. 'entered', '-inf', now)
    if call('ZCARD', P .. 'entered') + call('ZCOUNT', P .. 'procs', now, '+inf') > 0 then return 0 end
    next_run()
  end
  call('ZADD', P .. 'entered', now + LEASE, me)
  return 1
end

-- Of several processes that have compared one run, the first counts.
function steps.finish()
  local run, over = unpack(call('HMGET', FACTS, 'run', 'over'))
  if tonumber(run) ~= input.run or run == over then return 0 end
  for name, changes in pairs(input.namespaces) do
    for key, value in pairs(changes) do
      if value == cjson.null then call('HDEL', P .. 'shelf:' .. name, key)
      else call('HSET', P .. 'shelf:' .. name, key, value) end
    end
  end
  return 1
end

if call('EXISTS', FACTS) == 0 then return redis.error_reply('GONE job') end
return steps[step]()
