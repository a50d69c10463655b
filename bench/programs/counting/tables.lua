-- Calls, tables, sorting and strings. An argument says how many times.
local function fibonacci(n)
  if n < 2 then return n end
  return fibonacci(n - 1) + fibonacci(n - 2)
end

for _ = 1, tonumber(arg[1] or 1) do
  local numbers, words = {}, {}
  for i = 1, 600000 do
    numbers[i] = i * 7919 % 100003
    local key = "k" .. numbers[i] % 5003
    words[key] = (words[key] or 0) + 1
  end
  table.sort(numbers, function(a, b) return a > b end)
  print(fibonacci(34), numbers[1], words.k7)
end
