"""Escapes text from a scenario, a table or an endpoint, so that it is safe to print on one line."""

import re

_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x1f\x7f-\x9f"  # C0 controls, DEL and C1 controls
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # bidirectional marks, embeddings, overrides and isolates
    r"\u2028\u2029"  # line and paragraph separators
    r"\ud800-\udfff]"  # lone surrogates, which UTF-8 cannot encode
)


def escape_control_characters(text: str) -> str:
    r"""Return `text` with each control character replaced by its Python escape, such as `\n`, `\x1b` or `\u202e`.

    Backslashes are left unchanged, so the function is idempotent. Newlines are escaped too: to keep a message's own
    line breaks, escape each value before it is interpolated.
    """
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode("ascii"), text)
