-- One exchange with the host table. ARGV: the key prefix, and the notes as JSON.
-- Each host is a hash from a writer to "written_at keep_until text", in microseconds.

local prefix, notes, call = ARGV[1], cjson.decode(ARGV[2]), redis.call
local clock = call('TIME')
local now = clock[1] * 1e6 + clock[2]

for _, note in ipairs(notes) do
  local key, keep = prefix .. note[1], math.ceil(note[4] * 1000)
  call('HSET', key, note[2], string.format('%.0f %.0f %s', now, now + keep * 1000, note[3]))
  if call('PTTL', key) < keep then call('PEXPIRE', key, keep) end
end

local found = {}
for _, note in ipairs(notes) do
  local key = prefix .. note[1]
  local fields = call('HGETALL', key)
  for i = 1, #fields, 2 do
    local written_at, keep_until, text = fields[i + 1]:match('^(%d+) (%d+) (.*)$')
    if tonumber(keep_until) > now then
      found[#found + 1] = {note[1], fields[i], text, math.abs(now - written_at) / 1e6}
    else
      call('HDEL', key, fields[i])
    end
  end
end
return #found > 0 and cjson.encode(found) or '[]'
