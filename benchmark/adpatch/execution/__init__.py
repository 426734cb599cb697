"""A study: its plan, its keys, its record, and the workers that train it."""

from pathlib import Path

# These defaults stand here because `--help` shows them, and must load no library.
DEFAULT_WORK = Path(".adpatch")
BLOCK_MM = 12.0  # the side of the blocks that an occlusion map hides
