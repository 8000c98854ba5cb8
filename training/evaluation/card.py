"""The model card: what a colleague must know before they use a model."""

from typing import Any


def model_card(model: Any, test: Any | None) -> str:
    """Markdown for `model`, with its results on the held-out rows `test`."""
    variables = ", ".join(model.schema.names)
    return f"# Model card\n\nFor research only, and not for diagnosis.\n\nVariables: {variables}\n"
