-- One key's queue. The lock is a hash of the holders, so that it stands in the
-- way of outside programs. The waiters are a hash beside it, and a sorted set
-- by ticket. Every script admits whoever has come to fit, so no call looks at
-- more of the queue than its head.

-- The lock's field "dlock" sums up its holders as "DUE LIMIT=COUNT ...", where
-- none expires before DUE.
local count, limits, due = 0, {}, math.huge
local changed, outsider = false, false

local function tally(e, n)
  count, changed = count + n, true
  limits[e.limit] = (limits[e.limit] or 0) + n
  due = math.min(due, e.expiry)
end

local function fits(limit)
  for other, n in pairs(limits) do
    if n > 0 and other > 0 and count >= other then return false end
  end
  return not outsider and (limit == 0 or count < limit)
end

local function outlive(key, expiry)
  if redis.call('PTTL', key) < expiry - now then redis.call('PEXPIREAT', key, expiry) end
end

local function put(id, e, held)
  if held then
    redis.call('HSET', lock, id, encode(e))
    outlive(lock, e.expiry)
  else
    redis.call('HSET', waiters, id, encode(e))
    redis.call('ZADD', order, e.ticket, id)
    outlive(waiters, e.expiry)
    outlive(order, e.expiry)
  end
end

local function remove(id, e, held)
  if held then
    redis.call('HDEL', lock, id)
    tally(e, -1)
  else
    redis.call('HDEL', waiters, id)
    redis.call('ZREM', order, id)
  end
end

-- An exclusive waiter that is admitted gets its token with the news, if its
-- session asks for that. A user that may not publish still locks; its waiters poll.
local function wake(id, e, admitted)
  if id == field and e.session == session then return end
  local token = admitted and e.limit == 1 and string.sub(e.session, -1) == '+' and draw(0)
  redis.pcall('PUBLISH', 'dlock:' .. e.session, token and string.format('%s %.0f %.0f %.0f', id, token, e.ticket, e.expiry) or id)
end

local function recount()
  count, limits, due, changed = 0, {}, math.huge, true
  local all = redis.call('HGETALL', lock)
  for i = 1, #all, 2 do
    if all[i] ~= 'mode' and all[i] ~= 'dlock' then
      local e = decode(all[i + 1])
      if e.expiry < now then redis.call('HDEL', lock, all[i]) else tally(e, 1) end
    end
  end
end

-- Reads the lock, and returns the caller's entry and whether it holds.
local function open()
  local kind = redis.call('TYPE', lock).ok
  local summary = kind == 'hash' and redis.call('HGET', lock, 'dlock')
  if summary then
    due = tonumber(string.match(summary, '^%d+')) or 0
    for limit, n in string.gmatch(summary, '(%d+)=(%d+)') do
      count, limits[limit + 0] = count + n, n + 0
    end
    if due < now or redis.call('HLEN', lock) ~= count + 2 then recount() end
    local value = redis.call('HGET', lock, field)
    local e = value and decode(value)
    if e then return not e.foreign and e, true end
  elseif kind ~= 'none' then
    outsider = kind
  end
  local value = redis.call('HGET', waiters, field)
  local e = value and decode(value)
  if e and e.expiry < now then return remove(field, e, false) end
  return e and not e.foreign and e, false
end

-- Admits the waiters that fit, and writes the summary. It returns whether the
-- caller's entry was among them, and when the first one left out expires.
local function close()
  local admitted, blocked = false, math.huge
  while fits(0) do
    local id = redis.call('ZRANGE', order, 0, 0)[1]
    if not id then break end
    local value = redis.call('HGET', waiters, id)
    local e = value and decode(value)
    local live = e and e.expiry >= now
    if live and (e.foreign or not fits(e.limit)) then
      blocked = e.expiry
      break
    end
    remove(id, e, false)
    if live then
      if count == 0 then -- the last holder's expiry goes with it
        redis.call('DEL', lock)
        due = math.huge
      end
      tally(e, 1)
      put(id, e, true)
      wake(id, e, true)
      admitted = admitted or id == field
    end
  end

  if changed and count > 0 then
    local summary = string.format('%.0f', math.min(due, 2 ^ 53))
    for limit, n in pairs(limits) do
      if n > 0 then summary = string.format('%s %d=%d', summary, limit, n) end
    end
    -- Redisson's read-write lock enters a hash that has no mode.
    redis.call('HSET', lock, 'mode', 'write', 'dlock', summary)
  elseif changed then
    vacate()
  end
  return admitted, blocked
end

-- Closes the lock, and describes the caller's entry: its state, ticket and
-- expiry, and for a waiter its rank and how soon to look again. Expiry is
-- silent, and so are most outsiders.
local function standing(e, held)
  local admitted, blocked = close()
  if not e then return {GONE} end
  if e.session ~= session then return {TAKEN} end
  if held or admitted then return {HOLDS, e.ticket, e.expiry, 0, 0} end
  local rank = redis.call('ZRANK', order, field)
  if not rank then return {GONE} end
  local pause = math.min((outsider and 25 or 1000) * (rank + 1), 2000, due + 1 - now, blocked + 1 - now)
  return {WAITS, e.ticket, e.expiry, rank, math.max(pause, 25)}
end
