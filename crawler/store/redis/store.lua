-- Every change to a job in Redis: one call is one atomic step.
-- ARGV: the job's key prefix, the step's name, the calling process, and the step's input as JSON.
--
-- rows       id -> "priority crashes maybe_sent domain data", for every request not yet finished
-- ready:D    a domain's ids that can be claimed        delayed   ids by due time
-- claims:P   a process's ids -> 1 if maybe sent        procs     processes by deadline
-- owner      domain -> process                         held:P    a process's domains
-- free       domains with work, by when to wake        news:P    domain -> top priority added
-- asked      domain -> "deadline process", for the process that gets it next
-- claimed:D  a domain's ids that are claimed           shelf:N   the namespace N
-- log:L      id -> text, counted from 1                logs      the names of the logs

local P, step, me, input = ARGV[1], ARGV[2], ARGV[3], cjson.decode(ARGV[4])
local call, null = redis.call, cjson.null
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6
local LEASE, ASKED_FOR, RETURNING, KEPT_EVENTS = 10, 2, 0.5, 2000
local FIRST_ID = 1e12 -- ids of one width sort in order as text

local totals, tops, queued, added = {}, {}, {}, {}

local function add(counts, name, amount) counts[name] = (counts[name] or 0) + amount end
local function whole(number) return string.format('%.0f', number) end

local function read(id)
  local row = call('HGET', P .. 'rows', id)
  if not row then return end
  local priority, crashes, maybe_sent, domain, data = row:match('^(%S+) (%d+) (%d) (%S*) (.*)$')
  return {priority = tonumber(priority), crashes = tonumber(crashes), maybe_sent = tonumber(maybe_sent),
          domain = domain, data = data}
end

local function write(id, row)
  call('HSET', P .. 'rows', id,
       table.concat({whole(row.priority), row.crashes, row.maybe_sent, row.domain, row.data}, ' '))
end

local function place(id, row, due, bonus)
  if due > now then return call('ZADD', P .. 'delayed', due, id) end
  call('ZADD', P .. 'ready:' .. row.domain, -row.priority, id)
  tops[row.domain] = math.max(row.priority + bonus, tops[row.domain] or -math.huge)
end

local function enqueue(id, given, crashes, bonus)
  local row = {domain = given[1], priority = given[2], data = given[4], crashes = crashes, maybe_sent = 0}
  write(id, row)
  place(id, row, given[3], bonus)
  add(queued, row.domain, 1)
end

local function enqueue_new(given)
  enqueue(whole(FIRST_ID + call('HINCRBY', P .. 'serials', 'rows', 1)), given, 0, 0)
  add(added, given[1], 1)
end

local function unclaim(id)
  local row = call('HDEL', P .. 'claims:' .. me, id) == 1 and read(id)
  if row then
    call('SREM', P .. 'claimed:' .. row.domain, id)
    add(queued, row.domain, -1)
  end
  return row
end

local function release(process, domain, wake)
  if call('SREM', P .. 'held:' .. process, domain) == 0 then return end
  call('HDEL', P .. 'owner', domain)
  call('ZREM', P .. 'news:' .. process, domain)
  if call('EXISTS', P .. 'ready:' .. domain) == 1 then call('ZADD', P .. 'free', wake, domain) end
end

local function save(name, changes)
  for key, value in pairs(changes) do
    if value == null then call('HDEL', P .. 'shelf:' .. name, key)
    else call('HSET', P .. 'shelf:' .. name, key, value) end
  end
end

-- Tell each domain's holder, or the free list, of new work; then write the counters.
local function publish()
  for domain, top in pairs(tops) do
    local owner = call('HGET', P .. 'owner', domain)
    if owner then call('ZADD', P .. 'news:' .. owner, 'GT', top, domain)
    else call('ZADD', P .. 'free', 'NX', now, domain) end
  end
  for domain, change in pairs(queued) do
    add(totals, 'queued', change)
    if change ~= 0 and tonumber(call('ZINCRBY', P .. 'queued', change, domain)) <= 0 then
      call('ZREM', P .. 'queued', domain)
    end
  end
  for domain, count in pairs(added) do call('ZINCRBY', P .. 'added', count, domain) end
  for name, amount in pairs(totals) do
    if amount ~= 0 then call('HINCRBY', P .. 'counts:total', name, whole(amount)) end
  end
  totals, tops, queued, added = {}, {}, {}, {}
end

-- Take back all that a process held. From here on its commits are refused.
local function dismiss(process, crashed)
  call('ZREM', P .. 'procs', process)
  local claims = call('HGETALL', P .. 'claims:' .. process)
  for i = 1, #claims, 2 do
    local id, sent = claims[i], claims[i + 1] == '1'
    local row = read(id)
    if crashed and (sent or row.crashes == 0) then row.crashes = row.crashes + 1 end
    if sent then row.maybe_sent = 1 end
    call('SREM', P .. 'claimed:' .. row.domain, id)
    write(id, row)
    place(id, row, 0, RETURNING)
  end
  for _, domain in ipairs(call('SMEMBERS', P .. 'held:' .. process)) do release(process, domain, now) end
  call('DEL', P .. 'claims:' .. process, P .. 'news:' .. process)
end

local function count(group, name, amount)
  if group == 'total' then add(totals, name, amount)
  else call('HINCRBY', P .. 'counts:' .. group, name, whole(amount)) end
end

local function append(log, line)
  local id = call('HLEN', P .. 'log:' .. log) + 1
  call('HSET', P .. 'log:' .. log, id, line)
  if id == 1 then call('SADD', P .. 'logs', log) end
end

local function is_new(keys)
  for _, key in ipairs(keys) do
    if call('SADD', P .. 'seen', key) == 0 then return false end
  end
  return true
end

-- The entries whose keys are new, each before those that depend on it.
local function accepted(entries)
  local found = {}
  for _, entry in ipairs(entries) do
    if is_new(entry.keys) then
      table.insert(found, entry)
      for _, inner in ipairs(entry['then']) do table.insert(entries, inner) end
    elseif entry.is_request then add(totals, 'skip:duplicate', 1) end
  end
  return found
end

local function add_entry(entry)
  for _, keyed in ipairs(entry.rows) do
    if is_new(keyed[1]) then enqueue_new(keyed[2]) else add(totals, 'skip:duplicate', 1) end
  end
  local first = 0
  if #entry.items > 0 then
    first = call('HINCRBY', P .. 'serials', 'items', #entry.items) - #entry.items + 1
    for i, item in ipairs(entry.items) do call('HSET', P .. 'items', whole(first + i - 1), item) end
    add(totals, 'items', #entry.items)
  end
  for _, letter in ipairs(entry.letters) do
    local id = call('HINCRBY', P .. 'serials', 'letters', 1)
    call('HSET', P .. 'letters', id, letter[2])
    call('ZADD', P .. 'letter_ids', id, id)
    call('HSET', P .. 'reasons', id, letter[1])
    add(totals, 'dead:' .. letter[1], 1)
  end
  for _, line in ipairs(entry.lines) do append(line[1], whole(first) .. ' ' .. line[2]) end
  for _, one in ipairs(entry.counts) do count(unpack(one)) end
end

local steps = {}
local open_to_all = {join = true, leave = true, write = true, append = true, remove_letters = true,
                     drop_items = true}

function steps.join()
  call('ZADD', P .. 'procs', now + LEASE, me)
  return now
end

function steps.renew()
  call('ZADD', P .. 'procs', now + LEASE, me)
  return true
end

function steps.leave()
  for name, changes in pairs(input) do
    if call('HGET', P .. 'owner', name:sub(#'domain:' + 1)) == me then save(name, changes) end
  end
  dismiss(me, false)
  return true
end

function steps.take_duty()
  local holder = call('HGET', P .. 'roles', input)
  if holder and holder ~= me and call('ZSCORE', P .. 'procs', holder) then return false end
  call('HSET', P .. 'roles', input, me)
  return true
end

function steps.commit()
  for _, sent in ipairs(input.maybe_sent) do
    local id = whole(sent[1])
    local row = read(id)
    row.data = sent[2]
    write(id, row)
    call('HSET', P .. 'claims:' .. me, id, 1)
  end
  for _, entry in ipairs(accepted(input.entries)) do add_entry(entry) end
  for _, id in ipairs(input.finished) do
    if unclaim(whole(id)) then call('HDEL', P .. 'rows', whole(id)) end
  end
  for _, moved in ipairs(input.requeued) do
    local row = unclaim(whole(moved[1]))
    if row then enqueue(whole(moved[1]), moved[2], row.crashes, RETURNING) end
  end
  for name, changes in pairs(input.namespaces) do save(name, changes) end
  for _, released in ipairs(input.released) do release(me, released[1], released[2]) end
  for group, counts in pairs(input.counts) do
    for name, amount in pairs(counts) do count(group, name, amount) end
  end
  for _, event in ipairs(input.events) do call('RPUSH', P .. 'events', event) end
  if #input.events > 0 then call('LTRIM', P .. 'events', -KEPT_EVENTS, -1) end
  return true
end

function steps.lease()
  call('ZADD', P .. 'procs', now + LEASE, me)
  for _, process in ipairs(call('ZRANGEBYSCORE', P .. 'procs', '-inf', now)) do dismiss(process, true) end
  for _, id in ipairs(call('ZRANGEBYSCORE', P .. 'delayed', '-inf', now, 'LIMIT', 0, 5000)) do
    call('ZREM', P .. 'delayed', id)
    place(id, read(id), 0, RETURNING)
  end
  publish()

  local work = {now = now, leases = {}, new_priorities = {}, contested = {}}
  local asked, entries = {}, call('HGETALL', P .. 'asked')
  for i = 1, #entries, 2 do
    local domain, deadline, process = entries[i], entries[i + 1]:match('^(%S+) (.*)$')
    if tonumber(deadline) < now then call('HDEL', P .. 'asked', domain)
    else
      asked[domain] = process
      if process ~= me and call('HGET', P .. 'owner', domain) == me then work.contested[domain] = true end
    end
  end

  local held = call('SCARD', P .. 'held:' .. me)
  local function take(domain, or_ask)
    if asked[domain] and asked[domain] ~= me then return false end
    if call('HSETNX', P .. 'owner', domain, me) == 0 then
      if or_ask and not work.leases[domain] then
        call('HSET', P .. 'asked', domain, (now + ASKED_FOR) .. ' ' .. me)
        work.in_line = true
      end
      return true
    end
    call('SADD', P .. 'held:' .. me, domain)
    call('ZREM', P .. 'free', domain)
    call('HDEL', P .. 'asked', domain)
    local namespace, fields = {}, call('HGETALL', P .. 'shelf:domain:' .. domain)
    for i = 1, #fields, 2 do namespace[fields[i]] = fields[i + 1] end
    work.leases[domain], held = namespace, held + 1
    return true
  end

  local active = call('HLEN', P .. 'owner') + call('ZCOUNT', P .. 'free', '-inf', now)
  local processes = call('ZCARD', P .. 'procs')
  local share = math.max(1, math.ceil(active / processes))
  work.surplus, work.scarce = math.max(0, held - share), active < processes and processes > 1
  work.processes, work.fair_share = processes, math.ceil(call('HLEN', P .. 'rows') / processes)
  for _, domain in ipairs(input.wanted) do take(domain, true) end
  local room = math.min(input.room, share - held)
  if room > 0 then
    local limit = held + room
    for _, domain in ipairs(call('ZRANGEBYSCORE', P .. 'free', '-inf', now, 'LIMIT', 0, room + #entries)) do
      if held < limit then take(domain, false) end
    end
  end
  -- A process with nothing to do lines up for a turn at a domain that has work waiting.
  if held == 0 and room > 0 and #input.wanted == 0 then
    local candidates = call('HRANDFIELD', P .. 'owner', 8)
    for domain, process in pairs(asked) do
      if process == me then table.insert(candidates, 1, domain) end
    end
    for _, domain in ipairs(candidates) do
      local owned = call('HEXISTS', P .. 'owner', domain) == 1
      if owned and call('ZSCORE', P .. 'queued', domain) and take(domain, true) then break end
    end
  end

  local new_priorities = call('ZRANGE', P .. 'news:' .. me, 0, -1, 'WITHSCORES')
  for i = 1, #new_priorities, 2 do
    work.new_priorities[new_priorities[i]] = tonumber(new_priorities[i + 1])
  end
  if #new_priorities > 0 then call('DEL', P .. 'news:' .. me) end
  work.next_due = tonumber(call('ZRANGE', P .. 'delayed', 0, 0, 'WITHSCORES')[2])
  work.is_empty = call('EXISTS', P .. 'rows') == 0
  return work
end

function steps.claim()
  local claims = {}
  for domain, amount in pairs(input) do
    local ids = call('ZPOPMIN', P .. 'ready:' .. domain, amount)
    for i = 1, #ids, 2 do
      local row = read(ids[i])
      call('HSET', P .. 'claims:' .. me, ids[i], 0)
      call('SADD', P .. 'claimed:' .. domain, ids[i])
      claims[domain] = claims[domain] or {}
      table.insert(claims[domain], {tonumber(ids[i]), row.data, row.crashes, row.maybe_sent == 1})
    end
  end
  return claims
end

function steps.write()
  for name, changes in pairs(input) do save(name, changes) end
  return true
end

function steps.append()
  for _, line in ipairs(input.lines) do append(input.log, line) end
  return true
end

function steps.remove_letters()
  local removed = 0
  for _, replay in ipairs(input) do
    local id = whole(replay[1])
    if call('ZREM', P .. 'letter_ids', id) == 1 then
      add(totals, 'dead:' .. call('HGET', P .. 'reasons', id), -1)
      call('HDEL', P .. 'letters', id)
      call('HDEL', P .. 'reasons', id)
      if replay[2] ~= null then enqueue_new(replay[2]) end
      removed = removed + 1
    end
  end
  return removed
end

function steps.drop_items()
  local dropped = tonumber(call('HGET', P .. 'serials', 'dropped') or 0)
  for id = dropped + 1, input do call('HDEL', P .. 'items', whole(id)) end
  call('HSET', P .. 'serials', 'dropped', whole(math.max(dropped, input)))
  return true
end

if call('EXISTS', P .. 'shelf:job') == 0 then return redis.error_reply('GONE job') end
if not open_to_all[step] and not call('ZSCORE', P .. 'procs', me) then
  return redis.error_reply('FENCED process')
end
-- A write that changes nothing. It fails on a server that would refuse the steps that follow.
if step == 'leave' or step == 'write' then call('HSETNX', P .. 'shelf:job', 'format', 0) end
local result = steps[step]()
publish()
return cjson.encode(result)
