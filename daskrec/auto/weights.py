"""The weights of a blend, by the names of its components and of their features."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from daskrec.auto.features import CONSTANT, LOG_SCORE

# For a log without periods to learn from, which are the only way to see what is bought again.
OWN_ITEMS_FIRST = {CONSTANT: 3.0, "pair_months": 0.8, "pair_amount": 1.0, LOG_SCORE: 0.25}
OWN_ITEMS_LAST = {CONSTANT: -7.0, LOG_SCORE: 1.0}  # a thousandth of the score of a new item


@dataclass(frozen=True)
class Gate:
    """A component's score is multiplied by exp(signals[its signal] + Σ features[name] × the feature's value)."""

    signals: dict[str, float]
    features: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Weights:
    """gates: by component. An item that is new to a user scores the sum of the gated components.
    repeats: by feature. An item of the user's own scores exp(Σ weight × the feature's value).
    log_sharpness: a new item's odds of being bought go with its score to the power of exp(this). Only learning uses it.
    """

    gates: dict[str, Gate]
    repeats: dict[str, float] = field(default_factory=lambda: dict(OWN_ITEMS_FIRST))
    log_sharpness: float = 0.0

    def signals(self) -> list[tuple[str, str]]:
        """Each component's name with each of its signals."""
        return [(name, signal) for name, gate in self.gates.items() for signal in gate.signals]

    def keeping(self, signals: Iterable[tuple[str, str]]) -> "Weights":
        """Without the other signals, and without the components that are left with none."""
        kept = set(signals)
        gates = {
            name: replace(gate, signals={key: weight for key, weight in gate.signals.items() if (name, key) in kept})
            for name, gate in self.gates.items()
        }
        return replace(self, gates={name: gate for name, gate in gates.items() if gate.signals})
