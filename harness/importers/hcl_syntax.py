"""Parses HCL, Terraform's configuration language, and navigates its syntax tree."""

from collections.abc import Iterator

import hcl2
from lark import LarkError, Token, Tree

from harness.errors import ConfigurationError

type HclNode = Tree[Token]


def parse_body(source: str, text: str) -> HclNode:
    """Return the top-level body of the HCL `text`. `source` is its name in error messages."""
    try:
        return get_children(hcl2.parses_to_tree(text))[0]
    except LarkError as error:
        raise ConfigurationError(f"{source}:{getattr(error, 'line', 1)}: not valid Terraform") from None


def get_children(node: HclNode) -> list[HclNode]:
    return [child for child in node.children if isinstance(child, Tree) and child.data != "new_line_or_comment"]


def get_text(node: HclNode) -> str:
    """Return the source text of `node`, such as an identifier, keyword, operator or label, without quotes."""
    return "".join(node.scan_values(lambda token: token != '"'))


def get_attributes(body: HclNode) -> dict[str, HclNode]:
    """Return the expression of each `name = expression` attribute of `body`, by name."""
    attributes = {}
    for child in get_children(body):
        if child.data == "attribute":
            name, expression, *_ = get_children(child)
            attributes[get_text(name)] = expression
    return attributes


def iter_blocks(body: HclNode) -> Iterator[tuple[list[str], HclNode]]:
    """Yield the header (the block type, followed by the labels) and the body of each block in `body`."""
    for block in get_children(body):
        if block.data == "block":
            *labels, block_body = get_children(block)
            yield [get_text(label) for label in labels], block_body
