"""R's grammar of expressions, whose operators rank otherwise than Python's. It also reads `**`, lists and tuples."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from bnp_storage.errors import InputError

OR, AND, NOT, COMPARISON, SUM, PRODUCT, SPECIAL, RANGE, SIGN, POWER, ATOM = range(1, 12)
INFIX = {
    "|": OR,
    "&": AND,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), COMPARISON),
    **dict.fromkeys("+-", SUM),
    **dict.fromkeys("*/", PRODUCT),
    **dict.fromkeys(("%in%", "%%", "%/%"), SPECIAL),
    ":": RANGE,
    "**": POWER,
}
PREFIX = {"!": NOT, "+": SIGN, "-": SIGN}
STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)L?(?![\w.])
    | (?:\w+:::?)?(?P<name>[\w.]+) | (?P<quoted>`[^`]+`) | (?P<string>{STRING})
    | (?P<symbol>\*\*|[=!<>]=|%[\w/*]*%|&&|\|\||\S)""",
    re.VERBOSE,
)
REMEDIES = {
    "=": "To compare, write `==`.",
    "$": "Name the column alone, without its table.",
    "[": "Rows cannot be picked in a formula. Pick them in the data.",
    "%": "A remainder is `%%`.",
    **dict.fromkeys(("&&", "and"), "Write `&`."),
    **dict.fromkeys(("||", "or"), "Write `|`."),
    "in": "Write `%in%`.",
    **dict.fromkeys("\"'`", "Close the quote."),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "Use straight quotes."),
    **dict.fromkeys("\u2212\u2013", "Use a plain `-`."),
}


@dataclass(frozen=True)
class Syntax:
    kind: Literal["name", "constant", "operator", "call", "list"]
    head: str | float
    """The name, value, operator or function."""
    code: str
    """In one spelling, which reads back the same."""
    parts: tuple[Syntax, ...] = ()
    rank: int = ATOM
    keyword: str | None = None
    """Its name as an argument."""
    bracket: str = ""
    """The one that was typed around it."""

    @property
    def text(self) -> str:
        """Stored runs know a call by this, so it must not change: it is what `ast.unparse` gives, where Python can."""
        return re.sub(f"({STRING})|`([^`]*)`", lambda found: found[1] or found[2], self.code)

    def operand(self, rank: int) -> str:
        return self.code if self.rank >= rank else f"({self.code})"


def read(text: str) -> Syntax:
    reader = _Reader(text)
    try:
        tree = reader.expression()
    except RecursionError:
        raise InputError("The formula's brackets are nested too deeply.") from None
    reader.expect("")
    return tree


class _Reader:
    """By precedence climbing."""

    def __init__(self, text: str) -> None:
        self._text = text.strip()
        tokens = [(str(found.lastgroup), found[str(found.lastgroup)]) for found in TOKEN.finditer(text)]
        self._ahead = [("symbol", "")] * 2 + [(kind, "**" if word == "^" else word) for kind, word in tokens[::-1]]

    @property
    def _next(self) -> str:
        return self._ahead[-1][1]

    def _error(self, problem: str) -> InputError:
        return InputError(f"The formula's `{self._text}` cannot be read: {problem}")

    def _unexpected(self, remedy: str) -> InputError:
        found = f"`{self._next}` is out of place." if self._next else "it ends too soon."
        return self._error(f"{found} {REMEDIES.get(self._next, remedy)}")

    def _take(self, word: str) -> bool:
        return self._next == word and bool(self._ahead.pop())

    def expect(self, word: str) -> None:
        if not self._take(word):
            is_word = self._ahead[-1][0] != "symbol"
            spaces = "Put an operator before it, or backticks around a name with spaces."
            raise self._unexpected(spaces if is_word else f"Expected `{word}`." if word else "Take it out.")

    def expression(self, least: int = OR) -> Syntax:
        left = self._operand()
        while (rank := INFIX.get(self._next, 0)) >= least:
            if rank == left.rank == COMPARISON and not left.bracket:
                raise self._error("comparisons do not chain. Write them as in `1 < x & x < 3`.")
            symbol = self._ahead.pop()[1]
            right = self.expression(rank + (rank != POWER))
            sides = left.operand(rank + (rank in (POWER, COMPARISON))), right.operand(rank + (rank != POWER))
            left = Syntax(
                "operator", symbol, (symbol if rank == RANGE else f" {symbol} ").join(sides), (left, right), rank
            )
        return left

    def _operand(self) -> Syntax:
        kind, word = self._ahead[-1]
        if kind == "symbol" and word not in (*PREFIX, "(", "[", "{"):
            raise self._unexpected("Expected a column, a number or a function.")
        self._ahead.pop()
        if word in PREFIX:
            inner = self.expression(rank := PREFIX[word])
            return Syntax("operator", word, word + inner.operand(rank), (inner,), rank)
        if kind == "symbol":
            return self._bracketed(word)
        if kind == "number":
            return Syntax("constant", float(word), word.lstrip("0") or "0" if word.isdigit() else repr(float(word)))
        if kind == "string":
            value = re.sub(r"\\(.)", r"\1", word[1:-1])
            return Syntax("constant", value, repr(value))
        if kind == "name" and self._take("("):
            parts = self._items(")", named=True)
            listed = ", ".join(f"{part.keyword}={part.code}" if part.keyword else part.code for part in parts)
            return Syntax("call", word, f"{word}({listed})", parts)
        return Syntax("name", word.strip("`"), word)

    def _bracketed(self, opening: str) -> Syntax:
        closing = {"(": ")", "[": "]", "{": "}"}[opening]
        if opening != "[":
            first = self.expression()
            if not self._take(","):
                self.expect(closing)
                return replace(first, bracket="{" if first.bracket == "{" else opening)
        parts = (*([] if opening == "[" else [first]), *self._items(closing))
        comma = "," * (opening == "(" and len(parts) == 1)
        return Syntax("list", "c", opening + ", ".join(part.code for part in parts) + comma + closing, parts)

    def _items(self, closing: str, named: bool = False) -> tuple[Syntax, ...]:
        items = []
        while not self._take(closing):
            keyword = None
            if named and self._ahead[-2][1] == "=":
                keyword, _ = self._ahead.pop()[1], self._ahead.pop()
            items.append(replace(self.expression(), keyword=keyword))
            if not self._take(","):
                self.expect(closing)
                break
        return tuple(items)
