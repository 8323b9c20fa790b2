"""From TOML and saved JSON to library objects. The only user of pydantic."""

from tgisim.study._loading import bundled_studies, load_study, write_study
from tgisim.study._saved import load_campaign, load_fit, merge_campaigns
from tgisim.study._study import Study

__all__ = [
    "Study",
    "bundled_studies",
    "load_campaign",
    "load_fit",
    "load_study",
    "merge_campaigns",
    "write_study",
]
