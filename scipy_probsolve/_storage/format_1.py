"""From format 1 to format 2, as trees. The schema then checks the result like any other."""

import math

import numpy as np

from .._arrays import Array, stack
from .kinds import COUNT, FLAG, NUMBER, SCALE, Json, Reader, Several, Tensor, Writer

VECTOR, NUMBERS = Tensor("N"), Several(NUMBER)
OUTCOME = ("info", "message", "doubt", "norms", "true_norm", "gap", "start_norm", "floor")


def migrated(tree: Json, reader: Reader) -> Json:
    state = _untagged(tree)
    records = [next(iter(record.items())) for record in state["records"]]
    reader.lengths["N"] = math.prod(Several(COUNT).read(state["shape"], reader))
    quantity = state["settings"]["quantity"]
    return {
        "solver": state["solver"],
        "layout": {"shape": state["shape"], "null": [], "many": state["many"]},
        "columns": [KINDS[kind](record, reader) for kind, record in records],
        "settings": state["settings"]
        | {"quantity": quantity and reader.reference(np.array(_nested(quantity, reader)))},
        "metric": "given" if FLAG.read(state["preconditioned"], reader) else "none",
        "M_diagonal": records[0][1]["M_diagonal"] if records else None,
        "built": None,
    }


def _untagged(node: Json) -> Json:
    """Format 1 marked its tuples and dictionaries."""
    if isinstance(node, list):
        return [_untagged(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.keys() in ({"tuple"}, {"dict"}):
        return _untagged(*node.values())
    return {key: _untagged(item) for key, item in node.items()}


def _nested(node: Json, reader: Reader) -> Json:
    if isinstance(node, list):
        return [_nested(item, reader) for item in node]
    if isinstance(node, dict):
        return (Tensor(free=True) if "array" in node else NUMBER).read(node, reader)
    return node + 0


def _shared(record: Json, x: Json, M_weight: float) -> Json:
    outcome = {key: record[key] for key in OUTCOME} | {"products": record["matvecs"]}
    return {key: record[key] for key in ("b", "b_norm", "residual")} | {
        "x": x,
        "outcome": outcome,
        "M_weight": M_weight,
        "second": None,
        "is_settled": False,
    }


def _subspace(record: Json, *keys: str) -> Json:
    return _shared(record, record["x"], record["M_weight"]) | {key: record[key] for key in ("S", "Y", *keys)}


def _projection(record: Json, reader: Reader) -> Json:
    prior = record["prior"] and record["prior"]["MatrixNormal"]
    return {"projection": _subspace(record, "model", "seed") | {"prior": prior}}


def _solution(record: Json, reader: Reader) -> Json:
    return {"solution": _subspace(record, "directions", "functionals") | {"prior": record["prior"]["Normal"]}}


def _conjugate(record: Json, reader: Reader, origin: Array = None) -> Json:
    """A look-ahead held its own x, and now holds its move from the `origin`."""
    unit, gain, M_unit = (SCALE.read(record[key], reader) for key in ("unit", "gain", "M_unit"))
    with np.errstate(over="ignore", invalid="ignore"):
        x = VECTOR.read(record["steps"], reader) * unit
        if record["base"] is not None:
            x += VECTOR.read(record["base"], reader)
    x, M_weight = x if origin is None else x - origin, math.nan
    if record["turned"] and not record["drops"] and record["norms"][-1]:
        M_weight = math.sqrt(abs(NUMBER.read(record["rhos"][0], reader)) / M_unit) * unit / record["norms"][-1]
    entries = {
        "scaling": {"unit": unit, "M_unit": M_unit, "gain": gain},
        "lanczos": _runs(record, gain, reader),
        "deflation": _deflation(record, reader),
        "inheritance": {
            "solutions": record["solutions"] and record["solutions"]["Pairs"],
            "error_per_residual": record["error_per_residual"],
        },
        "history": _history(record),
        "direction": record["direction"],
        "drift": _drift(record, gain),
        "ahead": record["ahead"] and _conjugate(record["ahead"]["ConjugateRecord"], reader, x),
    }
    return {"conjugate": _shared(record, reader.reference(x), M_weight) | entries}


def _drift(record: Json, gain: float) -> Json:
    """Format 1 did not measure M times the gap. Take M to have stretched it evenly."""
    gap, gap_M = record["gap"] / record["unit"], record["gap_M"] * math.sqrt(gain)
    felt = gap_M * (gap_M / gap) if gap else 0.0
    return {"gap_M": gap_M, "gap_felt": felt, "known": record["missed"], "white": 1.0, "most_M": gap_M}


def _runs(record: Json, gain: float, reader: Reader) -> Json:
    """Format 1 held α ρ in place of α, left the gain out of ρ, and made up the last ρ where M had not met r."""
    rhos, drops = [rho * gain for rho in NUMBERS.read(record["rhos"], reader)], NUMBERS.read(record["drops"], reader)
    alphas = [drop / rho if rho else 0.0 for drop, rho in zip(drops, rhos[:-1], strict=True)]
    ends = [(step, [NUMBER.read(rho, reader) * gain]) for step, rho in record["restarts"]]
    runs, start = [], 0
    for end, last in [*ends, (len(drops), rhos[-1:] if record["turned"] else [])]:
        run = {"alphas": alphas[start:end], "rhos": rhos[start:end] + last}
        runs.append({key: NUMBERS.write(values, Writer()) for key, values in run.items()})
        start = end
    return runs


def _deflation(record: Json, reader: Reader) -> Json:
    if record["basis"] is not None:
        pairs = record["basis"]["Pairs"]
    elif record["projecting"] and record["memory"]["Memory"]["basis"]:
        none = reader.reference(stack([], VECTOR.read(record["b"], reader)))
        pairs = {"S": none, "Y": none, "sign": 1.0}
    else:
        return None
    names = {"inherited": "inherited", "steps": "basis_steps", "active": "projecting", "in_block": "in_block"}
    return {"pairs": pairs} | {new: record[old] for new, old in names.items()}


def _history(record: Json) -> Json:
    memory, segments = record["memory"]["Memory"], [segment["Segment"] for segment in record["segments"]]
    if record["open_length"]:
        names = {"steps": "steps", "before": "checkpoint", "after": "residual", "length": "open_length"}
        segments.append({new: record[old] for new, old in names.items()})
    whole = {"reorthogonalised": memory["basis"], "whole": memory["pairs"] if memory["every_step"] else 0}
    return {
        "memory": {key: memory[key] for key in ("pairs", "segments", "stride", "growth")} | whole,
        "segments": segments,
        "whole": [{"alpha": alpha, "p": p, "q": q} for alpha, p, q in record["each_step"]],
    }


KINDS = {"ConjugateRecord": _conjugate, "SubspaceRecord": _projection, "SolutionRecord": _solution}
