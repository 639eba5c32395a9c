"""Present results and comparisons as terminal text, HTML, Markdown and rows for Locust's web UI."""
