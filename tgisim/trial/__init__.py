"""Trial designs, and their analysis: endpoints, cuts, tests and boundaries."""

from tgisim.trial._batch import Batch, Layout, run_batch
from tgisim.trial._design import Design
from tgisim.trial._observed import RecistResult, analyse_trial, entry_dates, recist
from tgisim.trial._protocol import Prepared, prepare
from tgisim.trial._recist import Response, Visits, visit_responses
from tgisim.trial._rules import Cut, Quantity, Recist, Test
from tgisim.trial._running import as_known_at, enrolling_from, prepare_running
from tgisim.trial._tables import patient_tables

__all__ = [
    "Batch",
    "Cut",
    "Design",
    "Layout",
    "Prepared",
    "Quantity",
    "Recist",
    "RecistResult",
    "Response",
    "Test",
    "Visits",
    "analyse_trial",
    "as_known_at",
    "enrolling_from",
    "entry_dates",
    "patient_tables",
    "prepare",
    "prepare_running",
    "recist",
    "run_batch",
    "visit_responses",
]
