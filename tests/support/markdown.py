"""Read the code examples of a Markdown page."""

from markdown_it import MarkdownIt


def read_code_blocks(path, language="python"):
    tokens = MarkdownIt().parse(path.read_text())
    return [token.content for token in tokens if token.type == "fence" and token.info == language]
