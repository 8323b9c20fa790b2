"""The report of a data audit."""

from tgisim.io import DataAudit
from tgisim.report._page import Page, Section, audit_sections, page_of


@page_of.register
def _audit(audit: DataAudit) -> Page:
    arms = audit.by_arm()
    answer, text = [audit.headline], ""
    if "scans" in arms:
        total = arms.sum(numeric_only=True)
        answer.append(
            f"Patients with no scan: {total['no_scans']:,}; with only a baseline: "
            f"{total['baseline_only']:,}; with no baseline: {total['no_baseline']:,}. All are "
            f"kept. Sizes of 0: {total['sizes_of_0']:,}."
        )
        text = "The last three columns count patients."
    sections = [Section("The data", figure=audit.plot()), Section("By arm", text, table=arms)]
    return Page("Data audit", answer, [*sections, *audit_sections(audit)], audit.notes, {})
