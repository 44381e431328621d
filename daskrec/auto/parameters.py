"""What a fitted Auto holds."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from daskrec.auto.features import FeatureColumns
from daskrec.auto.history import PurchaseReader, PurchaseWeighting
from daskrec.auto.migration import from_format_1
from daskrec.auto.report import Report
from daskrec.auto.weights import Weights
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.models.base import Model
from daskrec.models.factors import FactorParameters
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid.parameters import HybridParameters
from daskrec.models.item_to_item.counts import Table
from daskrec.models.item_to_item.knn import ItemKnnParameters
from daskrec.models.parameters import NamedParameters, Parameters, Part, under_prefix, with_prefix
from daskrec.ranking.scorer import Users

# The fields that hold other models.
FACTORS = "factors"
FEATURES = "features"
NEIGHBOURS = "neighbours"

P = TypeVar("P", bound=Parameters)


@dataclass(frozen=True, kw_only=True, eq=False)
class AutoParameters(Parameters):
    """shares: each component's share of the scores.
    report: what validation found.
    validated_pairs: the size of the matrix then.
    described: whether the model was given features.
    """

    factors: Part[FactorParameters] | None = None
    features: Part[HybridParameters] | None = None
    shares: dict[str, float] = field(default_factory=dict)
    report: Report = field(default_factory=Report)
    validated_pairs: int = 0
    described: bool = False

    @classmethod
    def migrate(cls, named: NamedParameters, settings: dict[str, Any]) -> NamedParameters:
        return from_format_1(named)

    @classmethod
    def from_named(cls, named: NamedParameters) -> Any:
        """Saved parameters are restored as `BlendParameters` or as `RatingParameters`, whichever they were."""
        if cls is AutoParameters:
            return (BlendParameters if "recipe" in named.facts else RatingParameters).from_named(named)
        return super().from_named(named)


@dataclass(frozen=True, kw_only=True, eq=False)
class RatingParameters(AutoParameters):
    """Auto on ratings. The shares are the weights of the parts that are present."""

    neighbours: Part[ItemKnnParameters] | None = None


@dataclass(frozen=True)
class BlendConfig:
    """The settings of the components. `als` and `hybrid` are keywords of those models; without features, no `hybrid`.

    neighbours: the most weights that an item-to-item table keeps for an item.
    alpha_factor, regularization_factor: multiples of what ALS would choose, where `als` does not give them.
    """

    reading: PurchaseWeighting
    als: dict[str, Any]
    hybrid: dict[str, Any] | None
    neighbours: int
    alpha_factor: float = 1.0
    regularization_factor: float = 1.0

    def with_als(self, **settings: Any) -> "BlendConfig":
        return replace(self, als=self.als | settings)


@dataclass(frozen=True, kw_only=True, eq=False)
class BlendParameters(AutoParameters):
    """Auto on purchases.

    tables: those that components have trained, by their names. Each has a row for each item.
    recipe: the components' settings.
    typical_length: the mean number of items in a history.
    buyers, recent: each item's share of the users, of all time and in the last half of a period.
    fallbacks: for "new" and "any", the kinds of list, the rival that gives them instead of the blend.
    closures: those of the log without its bots, which replace the matrix's own. None leaves the matrix's.
    """

    factors: Part[FactorParameters]
    tables: dict[str, Table] = field(default_factory=dict)
    recipe: BlendConfig
    clock: Clock
    typical_length: float
    item_feature_names: tuple[str, ...]
    item_feature_values: Array
    buyers: Array
    recent: Array
    weights: Weights
    fallbacks: dict[str, str] = field(default_factory=dict)
    closures: list[list[int]] | None = None

    @property
    def item_features(self) -> FeatureColumns:
        return FeatureColumns(self.item_feature_names, self.item_feature_values)

    def to_named(self) -> NamedParameters:
        named = Parameters.to_named(replace(self, tables={}))
        del named.facts["tables"]
        named.items |= with_prefix("table", self.tables)  # type: ignore[arg-type]
        return named

    @classmethod
    def from_named(cls, named: NamedParameters) -> Self:
        return replace(super().from_named(named), tables=under_prefix("table", named.items))  # type: ignore[arg-type]


def reader_of(fitted: Fitted[BlendParameters]) -> PurchaseReader:
    """Reads histories as the blend's training did."""
    parameters = fitted.parameters
    matrix = fitted.matrix
    if parameters.closures is not None:
        matrix = matrix.with_facts(closures=parameters.closures)
    return parameters.recipe.reading.reader(matrix, parameters.clock)


def part_of(model: Model[P], parameters: P) -> Part[P]:
    return Part(model.get_params(), parameters)


def fitted_part(fitted: Fitted[Any], name: str, kind: type[Model[P]]) -> Fitted[P]:
    """The model in the field `name` of the parameters, as a `Fitted` that can be queried by itself."""

    def restored() -> Fitted[P]:
        part = getattr(fitted.parameters, name)
        matrix = fitted.matrix
        if isinstance(fitted.parameters, BlendParameters):  # trained on purchases, even where the log has ratings
            matrix = matrix.with_facts(kind="amount")
        return Fitted(kind(**part.settings), matrix, part.parameters)

    return fitted.once(("part", name), restored)


def folded_in(part: Fitted[Any], block: MatrixBlock, user: int | None) -> dict[str, Array]:
    """A part's user tables for these histories. user: the code of the one user, if the model knows them."""
    return part.fold_in(block) if user is None else part.model._fold_in_known(part, block, user)


def users_of(name: str, users: Users) -> Users:
    """The users with the tables of one part, under the names that the part knows them by."""
    return Users(users.block, under_prefix(name, users.tables))


def settings_for(kind: type[Model[Any]], given: dict[str, Any], *but: str) -> dict[str, Any]:
    """Those of the settings given to Auto that a part has."""
    return {name: given[name] for name in kind.setting_names() if name in given and name not in ("liked_from", *but)}
