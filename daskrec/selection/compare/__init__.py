"""Several models side by side, on one split or on each of several periods."""

from daskrec.selection.compare.backtest_result import Backtest
from daskrec.selection.compare.backtesting import backtest
from daskrec.selection.compare.comparing import compare
from daskrec.selection.compare.result import Comparison

__all__ = ["Backtest", "Comparison", "backtest", "compare"]
