"""The call into tree-sitter, with bounds on the time and memory that a hostile line can cost."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from skillward_policies.commands.words import Refusal

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# The grammar's memory grows with the square of a pipeline's length.
_MAX_PIPES = 2_000
# Its scanner reads some text again for each token. Feeding it in chunks lets that work be counted.
_CHUNK = 256
_MAX_CHUNKS = 50_000


@cache
def _bash() -> Language:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def parse(text: str) -> Node:
    """The root of a tree without errors, whose byte offsets are offsets into `text`."""
    import tree_sitter

    if text.count("|") > _MAX_PIPES:
        raise Refusal(f'it holds more than {_MAX_PIPES:,} "|" characters; put long text in a file')
    # In ASCII, offsets in bytes and characters agree, and the grammar's C scanner meets no wide character.
    source = re.sub(r"[^\t\n -~]", "_", text).encode() + b"\n"
    chunks = 0

    def read(offset: int, _point: object) -> bytes:
        nonlocal chunks
        chunks += 1
        return source[offset : offset + _CHUNK] if chunks <= _MAX_CHUNKS else b""

    root = tree_sitter.Parser(_bash()).parse(read).root_node
    if chunks > _MAX_CHUNKS:
        raise Refusal("it is too intricate to parse; split it into simpler commands")
    if root.has_error:
        raise Refusal("it does not parse as a bash line; check its quotes and brackets, or simplify it")
    return root
