"""From results to self-contained HTML pages."""

import importlib
import pkgutil

from tgisim.report._page import Page, Section, page_of, write_report

# Each other module registers the pages of its results.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["Page", "Section", "page_of", "write_report"]
