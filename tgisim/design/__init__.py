"""Decisions: sample size, design search, interim forecasts and early go or no-go."""

from tgisim.design._forecast import backtest_forecast, forecast
from tgisim.design._go_no_go import calibrate_go_rule, go_no_go
from tgisim.design._optimise import optimise_design
from tgisim.design._results.backtest import Backtest
from tgisim.design._results.choice import DesignChoice
from tgisim.design._results.forecast import Forecast
from tgisim.design._results.go import GoNoGo, GoRates, GoRule
from tgisim.design._size import required_size

__all__ = [
    "Backtest",
    "DesignChoice",
    "Forecast",
    "GoNoGo",
    "GoRates",
    "GoRule",
    "backtest_forecast",
    "calibrate_go_rule",
    "forecast",
    "go_no_go",
    "optimise_design",
    "required_size",
]
