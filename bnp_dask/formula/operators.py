"""Checks on a formula's operators, made before it is expanded."""

import ast
import math

from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from bnp_storage.errors import InputError

MAX_TERMS = 200
ATOM = "x"


def too_many_terms(flag: str) -> InputError:
    return InputError(f"{flag} has more than {MAX_TERMS} terms, which is the most that is supported.")


def check_operators(text: str, flag: str) -> None:
    """Refuse a power that would silently do nothing, and a formula too large even to expand."""
    tokens = list(tokenize(text))
    words = [token.token if token.kind in (Token.Kind.OPERATOR, Token.Kind.CONTEXT) else ATOM for token in tokens]
    for place in (place for place, word in enumerate(words[1:-1], 1) if word == "**"):
        if words[place - 1] == ATOM or words[place - 3 : place] == ["(", ATOM, ")"]:
            base = tokens[place - 1 - (words[place - 1] != ATOM)].token
            power = f"{base}^{tokens[place + 1].token}"
            raise InputError(f"In {flag}, `{power}` would mean just `{base}`, as in R. Write I({power}).")
    arithmetic = (t.token if t.token.isdigit() else w.replace(":", "@") for t, w in zip(tokens, words, strict=True))
    try:
        too_many = _max_terms(ast.parse(" ".join(arithmetic), mode="eval").body) > 10 * MAX_TERMS
    except SyntaxError:
        return  # Formulaic says what is wrong.
    except RecursionError, MemoryError:
        too_many = True
    if too_many or words.count(ATOM) > 3 * MAX_TERMS:
        raise too_many_terms(flag)


def _max_terms(node: ast.expr) -> int:
    """An upper bound on the terms that a formula expands to."""
    match node:
        case ast.BinOp(left, ast.Pow(), ast.Constant(value=int() as order)):
            size = _max_terms(left)
            return sum(math.comb(size, k) for k in range(1, min(order, size) + 1))
        case ast.BinOp(left, ast.Mult(), right):
            return (_max_terms(left) + 1) * (_max_terms(right) + 1) - 1
        case ast.BinOp(left, ast.MatMult(), right):
            return _max_terms(left) * _max_terms(right)
        case ast.BinOp(left, _, right):
            return _max_terms(left) + _max_terms(right)
    return 1
