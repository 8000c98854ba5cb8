"""What `explain` writes. It is known without the wait for torch."""

from sominfer.files import FolderKind

PAGE, TABLE = "explain.html", "explain.csv"
FIGURES = tuple(f"explain.{suffix}" for suffix in ("png", "svg", "pdf"))
EXPLANATION_FOLDER = FolderKind("a sominfer explanation", (PAGE, TABLE, *FIGURES))
