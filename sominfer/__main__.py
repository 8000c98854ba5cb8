"""`python -m sominfer`, the form that torchrun and srun launch."""

import sys

from sominfer.cli import main

if __name__ == "__main__":
    sys.exit(main())
