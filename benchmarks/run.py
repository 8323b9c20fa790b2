"""Every benchmark, or the named ones: python benchmarks/run.py [simulation fitting ...].

Run it on an idle machine. The R peers run beside us if Rscript, or the command in RSCRIPT, exists.
JAX chooses the device.
"""

import importlib
import sys

from harness import HERE, show

if __name__ == "__main__":
    names = [
        path.stem for path in sorted(HERE.glob("*.py")) if "\ndef measure(" in path.read_text()
    ]
    for name in sys.argv[1:] or names:
        print(f"\n{name}")
        show(importlib.import_module(name).measure())
