-- One exchange with the host table, which all jobs of a Redis server share.
-- ARGV: the key prefix, the calling process, its changes as JSON, and the length of a lease.
--
-- processes   by when each was last heard from        usage:H   process -> its usage of a host
-- held:P      a process's hosts                       unread:P  those of them that others changed
-- expiry      "host process" by when it may be removed, once that process has left the host

local P, me, changes, LEASE = ARGV[1], ARGV[2], cjson.decode(ARGV[3]), tonumber(ARGV[4])
local call = redis.call
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

call('ZADD', P .. 'processes', now, me)
for _, process in ipairs(call('ZRANGEBYSCORE', P .. 'processes', '-inf', now - LEASE)) do
  for _, host in ipairs(call('SMEMBERS', P .. 'held:' .. process)) do
    local keep_until = call('HGET', P .. 'usage:' .. host, process):match('^%S+')
    call('ZADD', P .. 'expiry', keep_until, host .. ' ' .. process)
  end
  call('DEL', P .. 'held:' .. process, P .. 'unread:' .. process)
  call('ZREM', P .. 'processes', process)
end
for _, entry in ipairs(call('ZRANGEBYSCORE', P .. 'expiry', '-inf', now, 'LIMIT', 0, 5000)) do
  local host, process = entry:match('^(%S*) (.*)$')
  call('HDEL', P .. 'usage:' .. host, process)
  call('ZREM', P .. 'expiry', entry)
end

local view = {now = now, silences = {}, hosts = {}}

local function read(host, tell_others)
  local fields = call('HGETALL', P .. 'usage:' .. host)
  for i = 1, #fields, 2 do
    local process = fields[i]
    if process ~= me then
      view.hosts[host] = view.hosts[host] or {}
      view.hosts[host][process] = fields[i + 1]:match('^%S+ (.*)$')
      if tell_others and call('SISMEMBER', P .. 'held:' .. process, host) == 1 then
        call('SADD', P .. 'unread:' .. process, host)
      end
    end
  end
end

for host, change in pairs(changes) do
  local data, is_held, keep_until = change[1], change[2], now + change[3]
  call('HSET', P .. 'usage:' .. host, me, keep_until .. ' ' .. data)
  if not is_held then
    call('SREM', P .. 'held:' .. me, host)
    call('ZADD', P .. 'expiry', keep_until, host .. ' ' .. me)
  elseif call('SADD', P .. 'held:' .. me, host) == 1 then
    call('ZREM', P .. 'expiry', host .. ' ' .. me)
  end
  read(host, true)
end
for _, host in ipairs(call('SPOP', P .. 'unread:' .. me, 1000000)) do read(host, false) end

local processes = call('ZRANGE', P .. 'processes', 0, -1, 'WITHSCORES')
for i = 1, #processes, 2 do
  if processes[i] ~= me then view.silences[processes[i]] = now - processes[i + 1] end
end
return cjson.encode(view)
