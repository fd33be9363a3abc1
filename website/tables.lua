-- A table scrolls sideways in a box of its own. Short cells stay on one line, and sentences get room.

local function size_cells(rows)
  for _, row in ipairs(rows) do
    for _, cell in ipairs(row.cells) do
      local length = utf8.len(pandoc.utils.stringify(cell.contents))
      if length > 60 then
        cell.classes:insert("sentence")
      elseif length > 24 then
        cell.classes:insert("phrase")
      end
    end
  end
end

function Table(grid)
  for _, body in ipairs(grid.bodies) do
    size_cells(body.body)
  end
  for i, column in ipairs(grid.colspecs) do
    grid.colspecs[i] = { column[1] }
  end
  return pandoc.Div(grid, { class = "table-box", tabindex = "0" })
end
