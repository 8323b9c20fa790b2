"""Makes prognosis_auc.json with scikit-survival, from the untied times of prognosis.csv."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import sksurv
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.util import Surv

table = pd.read_csv("prognosis.csv")
outcome = Surv.from_arrays(table["event"] == 1, table["exact"])
score = table["a"] + 16 * table["b"]
times = np.sort(table["exact"][(table["event"] == 1) & (table["exact"] <= 18)])
content = {
    "auc": cumulative_dynamic_auc(outcome, outcome, score, [6, 18])[0].tolist(),
    "integrated_auc": float(cumulative_dynamic_auc(outcome, outcome, score, times)[1]),
    "version": sksurv.__version__,
}
Path("prognosis_auc.json").write_text(json.dumps(content, indent=1) + "\n")
