-- Returns the next token above floor, or nil if none is left. The counter keeps
-- up with the clock, so that it rises after a flush, a failover or a restore.

local function draw(floor)
  local number = math.max((tonumber(redis.call('GET', counter)) or 0) + 1, floor + 1, micros)
  if number >= 2 ^ 53 then return nil end
  redis.call('SET', counter, number)
  return number
end
