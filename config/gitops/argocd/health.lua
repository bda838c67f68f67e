-- Argo CD's health of a placement or an envelope. Argo CD provides `obj`, and none of Lua's string library.

local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, stalled = conditions.Ready, conditions.Stalled

if ready == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "The hub has yet to report on this generation" }
end

local health = "Progressing"
if ready.status == "True" then
  health = "Healthy"
elseif stalled ~= nil and stalled.status == "True" then
  health = "Degraded"
elseif ready.reason == "Suspended" then
  health = "Suspended"
end
return { status = health, message = ready.message }
