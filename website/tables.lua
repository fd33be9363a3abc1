-- A table scrolls sideways in a box of its own. Short cells stay on one line, and sentences get room.

local function sized(text)
  local length = utf8.len(pandoc.utils.stringify(text))
  if length > 24 then
    return pandoc.Div(text, { class = length > 60 and "sentence" or "phrase" })
  end
end

function Table(grid)
  grid.colspecs = grid.colspecs:map(function(column) return { column[1] } end)
  return pandoc.Div(grid:walk({ Plain = sized }), { class = "table-box", tabindex = "0" })
end
