-- Creates and removes jobs. ARGV: the job's key prefix, the step, the job's name, and the step's own.
--
-- A job is removed in one step. Its keys are swept afterwards, and until then its name is not free.
-- KEYS[1]   jobs, by when they were last started
-- KEYS[2]   job -> the id of its removal, while keys of it may be left

local P, step, name, call = ARGV[1], ARGV[2], ARGV[3], redis.call
local steps = {}

function steps.create(now, facts)
  if call('HEXISTS', KEYS[2], name) == 1 then return 0 end
  for field, value in pairs(cjson.decode(facts)) do call('HSETNX', P .. 'shelf:job', field, value) end
  call('ZADD', KEYS[1], now, name)
  return 1
end

function steps.remove(removal)
  if call('ZCOUNT', P .. 'procs', call('TIME')[1], '+inf') > 0 then return 0 end
  -- First, because a full server lets a script go on once it has deleted something.
  if call('UNLINK', P .. 'shelf:job') + call('ZREM', KEYS[1], name) > 0 then
    call('HSET', KEYS[2], name, removal)
  end
  return 1
end

-- Another process may have finished this sweep, and made a new job of the name.
function steps.sweep(removal, ...)
  return call('HGET', KEYS[2], name) == removal and call('UNLINK', ...)
end

function steps.swept(removal)
  return call('HGET', KEYS[2], name) == removal and call('HDEL', KEYS[2], name)
end

return steps[step](unpack(ARGV, 4))
