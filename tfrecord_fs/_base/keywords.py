"""Keyword options that many public functions share, each declared and described once.

A group of options is a `TypedDict` whose values are `Annotated[type, Keyword(default, text)]`. A
function takes a group as `**options: Unpack[Group]`, and is decorated with `@expand_keywords`.
"""

import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_DOCSTRING_WIDTH = 96


class Keyword(NamedTuple):
    """An option's default, and its entry in a docstring."""

    default: Any
    text: str


def expand_keywords(function: F) -> F:
    """Show each shared option in a function's signature and docstring, and refuse unknown ones.

    An option that the docstring already describes keeps that entry. A class's options are those
    of its constructor.
    """
    if inspect.isclass(function):
        cls: Any = function
        cls.__init__.__doc__ = cls.__doc__
        cls.__init__ = expand_keywords(cls.__init__)
        cls.__doc__, cls.__init__.__doc__ = cls.__init__.__doc__, None
        return function
    signature = inspect.signature(function)
    *own, shared = signature.parameters.values()
    (group,) = typing.get_args(shared.annotation)
    declared = {name: typing.get_args(hint) for name, hint in group.__annotations__.items()}
    added = [
        inspect.Parameter(name, shared.KEYWORD_ONLY, default=keyword.default, annotation=hint)
        for name, (hint, keyword) in declared.items()
    ]
    names = {parameter.name for parameter in (*own, *added)}

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        if unknown := keywords.keys() - names:
            raise TypeError(_unknown_keyword(function.__qualname__, min(unknown), names))
        return function(*args, **keywords)

    checked.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    checked.__doc__ = with_entries(function.__doc__, {x: y[1].text for x, y in declared.items()})
    return cast(F, checked)


def with_entries(docstring: str | None, entries: Mapping[str, str]) -> str | None:
    """The docstring with these entries at the end of its `Args` section, unless it has them."""
    if docstring is None:  # `python -OO` drops docstrings.
        return None
    before, heading, rest = inspect.cleandoc(docstring).partition("Args:\n")
    section, gap, after = rest.partition("\n\n")
    present = re.findall(r"(?m)^    (\w+):", section)
    lines = [
        textwrap.fill(
            f"{name}: {text}", _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name, text in entries.items()
        if name not in present
    ]
    return before + heading + "\n".join([section, *lines]) + gap + after


def _unknown_keyword(function: str, name: str, known: set[str]) -> str:
    import difflib

    hints = [f"; did you mean {x!r}?" for x in difflib.get_close_matches(name, known, 1)]
    return f"{function}() got an unexpected keyword argument {name!r}{''.join(hints)}"
