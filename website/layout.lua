-- Each table gets a box that says whether it holds words or numbers, for theme.scss to lay out.
-- Each picture links to its own file, so that a tap opens it at full size.

local words = pandoc.utils.stringify

local function sized(text)
  local length = utf8.len(words(text))
  if length > 24 then
    return pandoc.Div(text, { class = length > 60 and "sentence" or "phrase" })
  end
end

local function boxed(grid)
  local head, cells, numbers = grid.head.rows[1], 0, 0
  for _, body in ipairs(grid.bodies) do
    for _, row in ipairs(body.body) do
      for column, cell in ipairs(row.cells) do
        local text, title = words(cell.contents), head and head.cells[column]
        cell.attr.attributes["data-column"] = title and words(title.contents) or ""
        if column > 1 and text ~= "" then
          cells = cells + 1
          numbers = numbers + ((#text <= 24 and text:find("%d") and not text:find("%a%a%a")) and 1 or 0)
        end
      end
    end
  end
  local kind = 2 * numbers >= cells and "numbers" or "words"
  grid.colspecs = grid.colspecs:map(function(column) return { column[1] } end)
  return pandoc.Div(grid:walk({ Plain = sized }), { class = "table-box " .. kind, tabindex = "0" })
end

return {
  { Table = boxed },
  { Image = function(picture) return pandoc.Link(picture, picture.src) end },
}
