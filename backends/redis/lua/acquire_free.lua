-- Draws a token, and takes a key that nobody holds or waits for. Except on
-- Redlock, the token is then the whole reply.

local limit, json, floor, ticket = ARGV[5] + 0, ARGV[6], ARGV[7] + 0, tonumber(ARGV[8])

local number = draw(floor)
if not number then return redis.error_reply('ERR no token is left below 2^53') end

if redis.call('EXISTS', lock, waiters) == 0 then
  local e = {expiry = now + lease, ticket = ticket or 1, limit = limit, session = session, json = json}
  redis.call('HSET', lock, 'mode', 'write', 'dlock', e.expiry .. ' ' .. ARGV[5] .. '=1', field, encode(e))
  redis.call('PEXPIRE', lock, ARGV[4])
  return member and {HOLDS, e.ticket, e.expiry, 0, 0, 0, number} or number
end
