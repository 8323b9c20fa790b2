"""From results to self-contained HTML pages."""

from tgisim.report._page import Page, Section, page_of, write_report

__all__ = ["Page", "Section", "page_of", "write_report"]
