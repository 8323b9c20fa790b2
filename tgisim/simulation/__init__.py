"""Virtual patients: enrolment, parameters, events and scans."""

from tgisim.simulation._enrolment import Enrolment, Intake, enrol, permuted_blocks
from tgisim.simulation._events import follow
from tgisim.simulation._patients import Care, Entrants, Imaging, Lives, Past, PossibleFollowUp, live
from tgisim.simulation._population import Covariate, draw_population
from tgisim.simulation._schedules import Accrual, Regimen, Scans
from tgisim.simulation._size_progression import size_progression

__all__ = [
    "Accrual",
    "Care",
    "Covariate",
    "Enrolment",
    "Entrants",
    "Imaging",
    "Intake",
    "Lives",
    "Past",
    "PossibleFollowUp",
    "Regimen",
    "Scans",
    "draw_population",
    "enrol",
    "follow",
    "live",
    "permuted_blocks",
    "size_progression",
]
