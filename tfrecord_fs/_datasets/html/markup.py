"""Builds markup as a tree, in which a string is always text and never an element.

A notebook receives the tree as escaped HTML. The viewer's page receives it as JSON, and builds
the elements one by one.
"""

import html
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias


class Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    children: list["Element | str"]


Content: TypeAlias = "Element | str | Iterable[Content] | None"


def element(name: str, *content: Content, **attributes: object) -> Element:
    """An element. `name` is a tag with any classes, such as `"span.dim"`.

    An underscore in an attribute's name stands for a hyphen. Content and attributes that are None
    are left out.
    """
    tag, *classes = name.split(".")
    given = {k.replace("_", "-"): str(v) for k, v in attributes.items() if v is not None}
    if classes:
        given["class"] = " ".join(f"tfr-{name}" for name in classes)
    return Element(tag, given, _flattened(content))


def _flattened(content: Content) -> list[Element | str]:
    if isinstance(content, Element | str):
        return [content]
    return [child for part in content or () for child in _flattened(part)]


def to_html(node: Element | str) -> str:
    if isinstance(node, str):
        return html.escape(node)
    attributes = "".join(f' {k}="{html.escape(v)}"' for k, v in node.attributes.items())
    if node.tag == "img":  # It has no end tag.
        return f"<{node.tag}{attributes}>"
    return f"<{node.tag}{attributes}>{''.join(map(to_html, node.children))}</{node.tag}>"
