-- The store's operations. KEYS are the entries. ARGV is the operation, the time to live, and the operation's own.
--
-- A server that evicts by itself knows no callers. So a ledger beside the entries keeps them within its memory:
--
--   records          hash: each entry's cost and holder, and the total cost
--   expiry           sorted set: all entries, by when they expire
--   all              sorted set: the owners, by what they hold
--   OWNER, END_USER  the same for an owner's end users, and for an end user's shelves
--   SHELF            sorted set: its entries, by when they expire
--
-- Where others fill the server, it may evict any of these.

local LEDGER = "thinkproxy:1:ledger:"
local ENTRY_OVERHEAD = 1000 -- bytes for a name, and for its part of the ledger
local IDLE_SERVER = 2e6 -- bytes that it needs for itself
local USABLE = 2 / 3 -- of its other memory; its allocator and its buffers need the rest
local SMALL_WRITE = 1 / 16 -- a write of more than this part of the room pushes nothing out
local EXPIRED_AT_A_TIME = 256

local operation, ttl = ARGV[1], ARGV[2]
local clock = redis.call("TIME")
local now = clock[1] + clock[2] / 1e6
local in_use = {}

local function ledger(command, name, ...)
  return redis.call(command, LEDGER .. name, ...)
end

local function record_of(key)
  local text = ledger("HGET", "records", key)
  return text and cjson.decode(text)
end

local function held()
  return tonumber(ledger("HGET", "records", "total") or 0)
end

local function count(record, bytes)
  ledger("HINCRBY", "records", "total", bytes)
  local shares = { all = record.owner, [record.owner] = record.end_user, [record.end_user] = record.shelf }
  for parent, share in pairs(shares) do
    if tonumber(ledger("ZINCRBY", parent, bytes, share)) <= 0 then
      ledger("ZREM", parent, share)
    end
  end
end

local function renew(key, record)
  ledger("ZADD", "expiry", now + ttl, key)
  ledger("ZADD", record.shelf, now + ttl, key)
  for _, name in ipairs({ "records", "expiry", "all", record.owner, record.end_user, record.shelf }) do
    in_use[name] = true
  end
end

local function strike_off(key)
  local record = record_of(key)
  ledger("ZREM", "expiry", key)
  if record then
    ledger("HDEL", "records", key)
    ledger("ZREM", record.shelf, key)
    count(record, -record.cost)
  end
end

local function remove(keys)
  for _, key in ipairs(keys) do
    redis.call("DEL", key)
    strike_off(key)
  end
end

-- The least recently used entry of whoever holds most.
local function next_to_go(share, levels_below)
  if levels_below == 0 then
    return ledger("ZPOPMIN", share)[1]
  end
  local largest = ledger("ZRANGE", share, -1, -1)[1]
  local key = largest and next_to_go(largest, levels_below - 1)
  if largest and not key then -- the server has evicted that part of the ledger
    ledger("ZREM", share, largest)
    return next_to_go(share, levels_below)
  end
  return key
end

local function shrink_to(limit)
  while held() > limit do
    local key = next_to_go("all", 3)
    if not key then
      return
    end
    remove({ key })
  end
end

-- Without bound if the server has none, or does not let this user ask.
local function room()
  local info = redis.pcall("INFO", "memory")
  local limit = type(info) == "string" and tonumber(info:match("\nmaxmemory:(%d+)")) or 0
  if limit == 0 then
    return math.huge
  end
  return math.max(limit - IDLE_SERVER, limit / 4) * USABLE
end

local operations = { delete = remove }

function operations.get(keys)
  local values = {}
  for i, key in ipairs(keys) do
    values[i] = redis.call("GETEX", key, "EX", ttl)
    local record = values[i] and record_of(key)
    if record then
      renew(key, record)
    end
  end
  return values
end

-- Takes the holder's three names, and then the values. Gives whether they are stored.
function operations.put(keys)
  remove(ledger("ZRANGE", "expiry", 0, now, "BYSCORE", "LIMIT", 0, EXPIRED_AT_A_TIME))
  local limit, records, cost = room(), {}, 0
  for i, key in ipairs(keys) do
    records[key] = { owner = ARGV[3], end_user = ARGV[4], shelf = ARGV[5], cost = #ARGV[5 + i] + ENTRY_OVERHEAD }
    cost = cost + records[key].cost
  end
  if held() + cost > limit and cost > limit * SMALL_WRITE then
    return false
  end
  for i, key in ipairs(keys) do
    redis.call("SET", key, ARGV[5 + i], "EX", ttl)
    strike_off(key)
  end
  shrink_to(limit - cost)
  for key, record in pairs(records) do
    ledger("HSET", "records", key, cjson.encode(record))
    count(record, record.cost)
    renew(key, record)
  end
  return true
end

local result = operations[operation](KEYS)
for name in pairs(in_use) do
  ledger("EXPIRE", name, ttl)
end
return result
