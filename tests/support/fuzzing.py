"""Token-level mutations of a valid text file."""

import re

from hypothesis import strategies as st

_REPLACEMENTS = ["", *'",;\n\0-0é', "null", "[]", "{}", "nan", "NaN", "1e999", "true", "9" * 400, "../"]
TOKEN_EDITS = st.lists(st.tuples(st.integers(0, 999), st.sampled_from(_REPLACEMENTS)), min_size=1, max_size=2)


def apply_token_edits(text, edits):
    """Return `text` with each (token index, replacement) of `edits` applied. An index wraps around."""
    tokens = re.findall(r'"[^"]*"|[\w.]+|.', text, re.DOTALL)
    for index, replacement in edits:
        tokens[index % len(tokens)] = replacement
    return "".join(tokens)
