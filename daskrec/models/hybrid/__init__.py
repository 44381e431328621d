"""Models whose users and items are sums of their features, trained by stochastic gradient descent."""

from daskrec.models.hybrid.model import FactorizationMachine, Hybrid

__all__ = ["FactorizationMachine", "Hybrid"]
