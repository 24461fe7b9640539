-- Reads fields of the hash KEYS[1], until their values have ARGV[1] bytes together.
-- The other arguments are the fields. One that is missing gives a nil.

local values, room = {}, tonumber(ARGV[1])
for i = 2, #ARGV do
  local value = redis.call('HGET', KEYS[1], ARGV[i])
  values[i - 1] = value
  room = room - (value and #value or 0)
  if room <= 0 then break end
end
return values
