"""Bounds well above real use. Input beyond them is nearly always a wrong column."""

MAX_LEVELS = 10_000
"""Tasks, sites, or levels of one category."""
MAX_VARIABLES = 2_000
"""Columns read from a table of visits."""
MAX_COUNT = 1_000_000_000
MAX_LINE_BYTES = 2**22
"""One row of a text file."""
MAX_CELLS = 200_000_000
"""Rows times columns of a sheet or of a compressed SPSS or SAS file, which are read whole."""
SMALL_SHEET_CELLS, MAX_CELLS_PER_FILLED = 4_000_000, 200
"""A blank cell takes memory too, so a sheet that is not small may not be nearly all blank."""
SMALL_UNPACKED_BYTES, MAX_PACKING = 2**26, 100
"""How many times its own size a workbook may unpack to, unless that is small. Real ones reach about 20."""
