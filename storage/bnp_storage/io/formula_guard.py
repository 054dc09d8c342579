"""A leading ' keeps a spreadsheet from running text as a formula.

Text that already looks guarded gets one more, so that taking one off always restores the original.
"""

import pyarrow as pa
import pyarrow.compute as pc

_RISKY = r"'*[=+\-@\t\r]"
_NUMBER = r"^[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"


def guard(text: pa.Array) -> pa.Array:
    risky = pc.match_substring_regex(text, f"^{_RISKY}")
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unguard(text: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.if_else(pc.match_substring_regex(text, f"^'{_RISKY}"), pc.utf8_slice_codeunits(text, 1), text)
