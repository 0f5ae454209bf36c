"""MONAI bundles. `python -m pareg.bundles` prints the folder that holds them."""

from pathlib import Path

ROOT = Path(__file__).parent
