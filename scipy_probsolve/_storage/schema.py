"""What a file of the present format holds. A change to any entry needs a new format and a migration."""

import math
from types import SimpleNamespace
from typing import get_args

import numpy as np

from .._arrays import all_finite
from .._backends.space import Space
from .._backends.system import Metric
from .._beliefs.sources import Past, Source, Term
from .._inference.carried import Carried
from .._inference.findings import Built, Findings, Layout, Settings
from .._krylov.basis import Pairs
from .._krylov.checkpoints import History, Memory, Segment
from .._krylov.conjugate import ConjugateEvidence, Drift
from .._krylov.deflation import DeflationSpace
from .._krylov.evidence import Evidence, Inheritance, Outcome
from .._krylov.lanczos import Lanczos
from .._krylov.scaling import Scaling
from .._krylov.subspace import ProjectionEvidence, SolutionEvidence
from .._preconditioners.methods import METHODS
from .kinds import (
    COUNT,
    FINITE_SIZE,
    FLAG,
    INTEGER,
    LENGTH,
    NUMBER,
    SCALE,
    SIZE,
    TEXT,
    Json,
    Kind,
    Maybe,
    OneOf,
    Plain,
    Reader,
    Record,
    Several,
    Tensor,
    Through,
    Writer,
    require,
)
from .priors import MATRIX_NORMAL, NORMAL

VECTOR, ROWS, SHAPE, TWO_SIZES = Tensor("N"), Tensor("k", "N"), Several(COUNT, 1), Several(SIZE, 2, 2)
PAIRS = Record(Pairs, S=ROWS, Y=ROWS, sign=Plain(float, "a sign", lambda value: abs(value) == 1))

OUTCOME = Record(
    Outcome,
    info=Maybe(INTEGER),
    message=TEXT,
    doubt=TEXT,
    products=COUNT,
    norms=Several(SIZE, 1),
    true_norm=SIZE,
    gap=SIZE,
    start_norm=SIZE,
    floor=SIZE,
)
EVIDENCE = OneOf()
SHARED: dict[str, Kind] = {
    "b": VECTOR,
    "b_norm": FINITE_SIZE,
    "x": VECTOR,
    "outcome": OUTCOME,
    "residual": VECTOR,
    "M_weight": SIZE,
    "second": Maybe(EVIDENCE),
    "is_settled": FLAG,
}
STEP = Through(
    lambda step: SimpleNamespace(alpha=step[0], p=step[1], q=step[2]),
    Record(lambda alpha, p, q: (alpha, p, q), alpha=NUMBER, p=VECTOR, q=VECTOR),
)
HISTORY = Record(
    History,
    memory=Record(
        Memory,
        lambda memory: memory.growth <= 1 and memory.whole <= memory.pairs,
        pairs=COUNT,
        segments=LENGTH,
        stride=LENGTH,
        growth=FINITE_SIZE,
        reorthogonalised=COUNT,
        whole=COUNT,
    ),
    segments=Several(Record(Segment, steps=VECTOR, before=VECTOR, after=VECTOR, length=LENGTH)),
    whole=Several(STEP),
)
LANCZOS = Record(
    Lanczos, lambda run: len(run.rhos) - len(run.alphas) in (0, 1), alphas=Several(NUMBER), rhos=Several(NUMBER)
)
DEFLATION = Record(
    DeflationSpace,
    lambda space: space.inherited <= space.pairs.size,
    pairs=PAIRS,
    inherited=COUNT,
    steps=COUNT,
    active=FLAG,
    in_block=FLAG,
)


def _is_sound(evidence: Evidence) -> bool:
    further = [run for run in (evidence.ahead, evidence.second) if run is not None]
    is_plain = all(run.lanczos and run.ahead is None and run.second is None for run in further)
    return is_plain and all_finite(evidence.b) and all_finite(evidence.x)


def _counts_agree(evidence: ConjugateEvidence) -> bool:
    history, steps = evidence.history, evidence.steps
    return (
        _is_sound(evidence)
        and len(history.whole) <= min(steps, history.memory.whole)
        and sum(segment.length for segment in history.segments) == steps <= evidence.outcome.iterations
        and (evidence.ahead is None or evidence.ahead.steps >= steps)
    )


EVIDENCE.add(
    "conjugate",
    ConjugateEvidence,
    Record(
        ConjugateEvidence,
        _counts_agree,
        **SHARED,
        scaling=Record(Scaling, unit=SCALE, M_unit=SCALE, gain=SCALE),
        lanczos=Several(LANCZOS, 1),
        deflation=Maybe(DEFLATION),
        inheritance=Record(Inheritance, solutions=Maybe(PAIRS), error_per_residual=Maybe(TWO_SIZES)),
        history=HISTORY,
        direction=VECTOR,
        drift=Record(Drift, gap_M=SIZE, gap_felt=SIZE, known=TWO_SIZES, white=SIZE, most_M=SIZE),
        ahead=Maybe(EVIDENCE),
    ),
)
EVIDENCE.add(
    "projection",
    ProjectionEvidence,
    Record(
        ProjectionEvidence,
        lambda evidence: _is_sound(evidence) and (not evidence.prior or evidence.prior.shape == evidence.b.shape * 2),
        **SHARED,
        S=ROWS,
        Y=ROWS,
        prior=Maybe(MATRIX_NORMAL),
        model=Plain(str, "a model", lambda name: name in ("A", "Ainv")),
        seed=COUNT,
        cosines=Several(Plain(float, "a cosine", lambda value: not abs(value) > 2)),
    ),
)
EVIDENCE.add(
    "solution",
    SolutionEvidence,
    Record(
        SolutionEvidence,
        lambda evidence: _is_sound(evidence) and math.prod(evidence.prior.shape) == evidence.b.size,
        **SHARED,
        S=ROWS,
        Y=ROWS,
        prior=NORMAL,
        directions=ROWS,
        functionals=ROWS,
    ),
)


def _storable(settings: Settings) -> Settings:
    """Leave out what only the caller can give again. A quantity in a plain list is kept."""
    quantity = np.asarray(settings.quantity) if isinstance(settings.quantity, list) else None
    policy = settings.policy if isinstance(settings.policy, str) else None
    lost = [
        name
        for name, kept in (("quantity", quantity), ("policy", policy))
        if kept is None is not getattr(settings, name)
    ]
    return settings._replace(quantity=quantity, policy=policy, lost=(*lost, *settings.lost))


def _settings(quantity: np.ndarray | None, **others: Json) -> Settings:
    return Settings(quantity=None if quantity is None else quantity.tolist(), **others)


SETTINGS = Record(
    _settings,
    rtol=SIZE,
    atol=SIZE,
    xtol=Maybe(SIZE),
    quantity=Maybe(Tensor(free=True)),
    policy=Maybe(TEXT),
    lost=Several(TEXT),
)


def _term(token: str, seed: int, dof: float, is_complex: bool, columns: np.ndarray, blur: float, solves: int) -> Term:
    require(dof > 0 and all_finite(columns), "the carried uncertainty is not finite")
    return Term.of_columns(Source.known_as(token, seed, dof, is_complex), columns, Past(blur, solves))


TERM = Through(
    lambda term: SimpleNamespace(**vars(term.source), columns=term.columns, **term.past._asdict()),
    Record(
        _term,
        token=TEXT,
        seed=COUNT,
        dof=SIZE,
        is_complex=FLAG,
        columns=Tensor("n", "k", free=True),
        blur=FINITE_SIZE,
        solves=COUNT,
    ),
)
CARRIED = Record(
    Carried,
    error=TERM,
    error_energy=Several(SIZE),
    noise=Several(TERM),
    noise_energy=Several(SIZE),
    side_error=Maybe(TERM),
)


def _fits(carried: Carried, count: int, size: int) -> bool:
    errors = [term for term in (carried.error, carried.side_error) if term is not None]
    return (
        len(carried.error_energy) == len(carried.noise_energy) == count
        and all(term.columns.shape == (count * size, 1) for term in errors)
        and all(len(term.columns) == count * size for term in carried.noise)
    )


def _findings(columns: tuple[Evidence, ...], layout: tuple[Space, bool], **others: Json) -> Findings:
    (space, many), like = layout, columns[0].b if columns else np.empty(0)
    require((many or len(columns) == 1) and len(set(map(type, columns))) <= 1, "the columns are not those of one solve")
    require(not others["carried"] or _fits(others["carried"], len(columns), space.size), "what is carried does not fit")
    return Findings(columns=columns, layout=Layout(space, many, like), **others)


METHOD = Plain(str, "a kind of preconditioner", lambda name: name == "auto" or name in METHODS)
FINDINGS = Record(
    _findings,
    solver=TEXT,
    layout=Through(
        lambda layout: SimpleNamespace(shape=layout.space.shape, null=layout.space.null, many=layout.many),
        Record(lambda shape, null, many: (Space(shape, null), many), shape=SHAPE, null=Several(VECTOR), many=FLAG),
    ),
    columns=Several(EVIDENCE),
    settings=Through(_storable, SETTINGS),
    metric=Plain(str, "a kind of M", lambda name: name in get_args(Metric)),
    M_diagonal=Maybe(VECTOR),
    built=Maybe(Record(Built, request=METHOD, method=METHOD, description=TEXT, is_inherited=FLAG)),
    A_diagonal=Maybe(VECTOR),
    seen_by_M=Maybe(PAIRS),
    carried=Maybe(CARRIED),
)


def write(findings: Findings, writer: Writer) -> Json:
    return FINDINGS.write(findings, writer)


def read(tree: Json, reader: Reader) -> Findings:
    reader.lengths["N"] = math.prod(SHAPE.read(tree["layout"]["shape"], reader))
    return FINDINGS.read(tree, reader)
