"""Going on from a posterior."""

from typing import Any

from .._iteration.record import ConjugateRecord
from .._posterior import Posterior
from .cg import resume_cg
from .general import subspace_run
from .options import Options
from .problem import check_system
from .run import Result


def resume(posterior: Posterior, changes: dict[str, Any]) -> Result:
    settings = dict(posterior.settings)
    lost = [name for name in settings.pop("lost", []) if name not in changes]
    if "xtol" not in changes and ("rtol" in changes or "atol" in changes):
        settings.update(xtol=None, quantity=None)
        lost = [name for name in lost if name != "quantity"]
    with posterior.layout.space.together():
        options = Options.from_keywords("resume", {**settings, **changes})
    posterior.layout.space.require_same(options.summary())
    A, M = posterior.sources
    if A is None:
        raise ValueError("resume needs A, which a saved or pickled posterior does not hold: give it to Posterior.load")
    if lost:
        raise ValueError(f"the solve had a {lost[0]}, which was not saved; give it to resume again")
    records, layout = posterior.records, posterior.layout
    if any(record.info is not None and record.info < 0 for record in records):
        raise ValueError(f"a solve cannot be resumed after it {posterior.message}")
    system = check_system(A, M, layout.space, records[0].b)
    if (system.M is not None) != posterior.preconditioned:
        raise ValueError(f"the solve had {'an' if posterior.preconditioned else 'no'} M, and resume needs the same")
    conjugate = [record for record in records if isinstance(record, ConjugateRecord)]
    if conjugate:
        run = resume_cg(posterior.solver, conjugate, system, options, layout)
    else:
        run = subspace_run(posterior.solver, records, system, options, layout)
    for column in run.columns:
        column.take_up(check=posterior.was_stored)
    return run.to_the_end()
