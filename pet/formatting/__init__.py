"""How values are written as words, as Markdown and as spreadsheet cells."""
