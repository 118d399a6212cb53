"""Sizes beyond which alphabar refuses at once. All are well above real use."""

MAX_STEPS = 1_000_000
MAX_FILE_BYTES = 256 * 2**20
MAX_LINE_BYTES = 64 * 2**20
