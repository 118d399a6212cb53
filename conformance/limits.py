"""Sizes beyond which alphabar refuses at once, all well above real use, and the newest edition that it
knows.
"""

MAX_STEPS = 1_000_000
MAX_FILE_BYTES = 256 * 2**20
MAX_LINE_BYTES = 64 * 2**20
MAX_ROW = 2**22  # numbers in one row of a loop

# Of the cases. To add a case, or judge one differently, start a new edition and give the case its number.
EDITION = 3
