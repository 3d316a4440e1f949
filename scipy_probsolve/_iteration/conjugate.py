"""Conjugate gradients for one right-hand side. The loop sees coefficients; its backend owns the vectors."""

import math
from dataclasses import replace
from typing import Any

from .._arrays import Array, copy_of, limits, power_of_two, stack
from .._backends import count_work
from .._backends.base import Backend
from .._backends.basis import CLEAN_EVERY, Basis
from . import diagnosis
from .column import Column
from .record import FEW, ConjugateRecord, Pairs, Segment, thinned
from .rules import Rule

SHORT_SOLVE = 20  # steps; in fewer, one more product with a costly M would show in the time


class ConjugateColumn(Column):
    record: ConjugateRecord

    def __init__(self, backend: Backend, record: ConjugateRecord, rule: Rule, maxiter: int | None) -> None:
        """Take a new record, to `start`, or a finished one, to `proceed` from. A finished one is not changed."""
        super().__init__(backend.system, _detached(record) if record.norms else record, rule, maxiter)
        self.backend, self.skip_below, self.counted = backend, -1.0, max(record.iterations, 0)
        self.keeping, self.every_step = False, record.memory.every_step
        self.M_scale = record.M_unit / self.system.M_unit  # from the backend's M to the record's
        if record.projecting and (record.basis is not None or record.memory.basis):
            known = record.basis or Pairs(stack([], record.b), stack([], record.b), 1.0)
            capacity = min(record.inherited + record.memory.basis, self.system.space.size)
            backend.basis = Basis(known.S, known.Y, known.sign, capacity)
            self.keeping = backend.basis.size < capacity and not record.in_block
        if record.norms:
            backend.load(record.residual, record.direction, record.steps)
            self.record.residual = self.record.direction = self.record.steps = self.record.ahead = None
        self._plan_checkpoint()

    # The loop.

    def step(self, product: Array = None) -> None:
        """Take one step. A caller that has `act`ed may pass the product of A and the direction."""
        record, backend = self.record, self.backend
        if not record.turned:
            self.act()
        curvature = backend.observe() if product is None else backend.accept(product)
        record.matvecs += 1
        slope = record.rhos[-1] * record.gain
        if not (curvature and 0 < abs(length := slope / curvature) < math.inf):
            return self._break_down(curvature)
        if self.every_step:
            record.each_step.append((length, copy_of(backend.p), copy_of(backend.q)))
        pair = self._pair(curvature) if self.keeping else None
        square, rho = backend.advance(length, self.skip_below)
        if pair:
            self._keep(*pair)
        return self.infer(length * slope, square, rho)

    def infer(self, drop: complex, square: float, rho: complex | None, conjugated: bool = False) -> None:
        """Record a step, and turn to the next direction; `conjugated` if z is that direction already."""
        record, backend = self.record, self.backend
        rhos, drops, gain = record.rhos, record.drops, record.gain
        drops.append(drop)
        if rho is None:
            record.turned = False
            rhos.append(rhos[-1] * square / (record.norms[-1] / record.unit) ** 2)
        else:
            rhos.append(rho * self.M_scale)
            if len(drops) == 1:
                self._learn_scale()
            backend.turn(record.gain * self.M_scale, 0.0 if conjugated else rhos[-1] / rhos[-2] * (record.gain / gain))
        record.open_length += 1
        norm = record.unit * math.sqrt(square)
        if record.open_length >= self.segment_length:
            self._close_segment()
            self._forecast(norm)
        if backend.basis is not None and not conjugated and self._projection_fails(backend.basis, norm):
            self._forget_basis(norm)
        else:
            self.settle(norm)

    def act(self) -> Array:
        """Return the next direction, which is valid until the next step."""
        record, backend = self.record, self.backend
        if not record.turned:
            self._turn_anew(backend.measure(-1.0)[1], fresh=not record.drops or self._just_restarted())
        backend.flush()
        return backend.p

    def _just_restarted(self) -> bool:
        return bool(self.record.restarts) and self.record.restarts[-1][0] == len(self.record.drops)

    def _turn_anew(self, rho: complex | None, fresh: bool) -> None:
        record, system = self.record, self.system
        record.turned = rho is not None
        if rho is None:
            return
        if not record.drops and not self.backend.cheap_M and 0 < abs(rho) < math.inf:
            record.M_unit = 1 / power_of_two(abs(rho))
        self.M_scale = record.M_unit / system.M_unit
        record.rhos[-1] = rho * self.M_scale
        if self.backend.basis is not None:
            self.backend.basis.slip = 0.0  # what the start left there says nothing about the basis
        self.backend.turn(record.gain * self.M_scale, 0.0 if fresh else record.rhos[-1] / record.rhos[-2])

    def _forecast(self, norm: float) -> None:
        """Tell the backend how long the solve will go on at the rate of its second half."""
        norms = self.record.norms
        if len(norms) < FEW.stride or not self.alarm < norm < math.inf:
            return
        half = len(norms) // 2
        rate = math.log(max(norms[half] / norm, 1.001)) / (len(norms) - half)
        needed = math.log(norm / self.alarm) / rate if self.alarm else math.inf
        believable = 6 * len(norms)  # the residual often stands still at first
        self.backend.expect(min(needed, believable, self.limit - len(norms)) + self.system.cache.get("steps", 0))

    def _learn_scale(self) -> None:
        """Scale the direction by the size of A, so that pᴴA p is near 1 and cannot underflow."""
        record = self.record
        gain = power_of_two(math.sqrt(abs(record.drops[0] / record.rhos[0])))
        if not 2.0**-20 < gain < 2.0**20:
            _, tiny, huge = limits(self.system.dtype)
            record.gain = gain if tiny < gain * self.M_scale < huge else 1.0

    def _break_down(self, curvature: complex) -> None:
        rho = self.record.rhos[-1]
        if not abs(rho) < math.inf:
            self.fail("a product with M is not finite")
        elif not abs(curvature) < math.inf:
            self.fail("a product with A is not finite")
        elif rho == 0:
            self.fail("M is singular or not positive definite", probe=True)
        else:
            self.fail("A is singular or not positive definite: a direction has no curvature", probe=True)

    # Starting, restarting and checking.

    def begin(self, residual: Array, norm: float) -> None:
        record = self.record
        if record.rhos:
            self._close_segment()
        if not record.rhos or norm * self.eps**0.5 > record.b_norm or record.unit * self.eps**0.5 > record.b_norm:
            # What was learnt around a far-off start is all rounding at the size of the solution.
            record.unit = max(power_of_two(norm), limits(self.system.dtype).tiny) if norm else 1.0
            record.rhos, record.drops, record.restarts, record.segments, record.gain = [0.0], [], [], [], 1.0
            record.each_step = []
            record.M_unit = self.system.M_unit
        else:
            record.restarts.append((len(record.drops), record.rhos[-1]))
            record.rhos[-1] *= (norm / max(record.norms[-1], self.eps * norm)) ** 2
        if record.iterations:
            # The projection needs a residual that is orthogonal to the basis, and this one is not.
            record.norms[-1] = norm
            self._record_basis(record)
            self.backend.basis, self.keeping, record.projecting = None, False, False
        record.checkpoint = residual * (1 / record.unit)
        self.backend.load(record.checkpoint)
        self._turn_anew(self.backend.measure(math.inf)[1], fresh=True)

    def plan(self, allowance: float) -> None:
        super().plan(allowance)
        record = self.record
        short = not self.rule.needs_beliefs and record.iterations < SHORT_SOLVE and not self.keeping
        self.skip_below = min(self.alarm / record.unit, 2.0) ** 2 if short else -1.0
        if short and not self.backend.cheap_M:
            self.deadline = min(self.deadline, SHORT_SOLVE)

    def compare(self, residual: Array) -> None:
        record, system = self.record, self.system
        gap = residual * (1 / record.unit)
        if record.inherited and record.basis is not None:
            # No coefficient shows the deflated eigenvalues, but the error along them follows from the residual.
            S = record.basis.S[: record.inherited, :]
            lengths = system.space.gram(S, gap)
            record.missed = math.hypot(*abs(lengths).tolist()), system.space.norm(system.space.combine(lengths, S))
        gap -= self.backend.r
        size = system.space.norm(gap)
        record.gap, record.gap_M = size * record.unit, size
        if system.M is None or size == 0:
            return
        if self.backend.cheap_M or record.gap > 1e-3 * record.norms[-1]:
            gap *= 1 / size
            weight = system.space.dot(gap, system.precondition(gap))
            record.gap_M *= math.sqrt(abs(weight) * self.M_scale)
        else:  # too small to be worth a costly product: allow ten times the weight that M gives the residual
            record.gap_M *= 10 * math.sqrt(abs(record.rhos[-1])) * record.unit / record.norms[-1]

    def doubt(self) -> str:
        record = self.snapshot(copy=False)
        return diagnosis.observed_asymmetry(record, self.system.space) or diagnosis.indefiniteness(record)

    def conclude(self, lookahead: int) -> None:
        record = self.record
        if record.info is not None and record.info < 0:
            self._keep_finite()
        elif lookahead and record.norms[-1] > record.floor and not record.doubt:
            self._look_ahead(lookahead)

    def _keep_finite(self) -> None:
        """Fall back on the latest finite x, where the solution lies outside the range of the type."""
        record, backend = self.record, self.backend
        if not self.system.space.norm(self.estimate()) < math.inf:
            backend.take_steps()
            if not self.system.space.norm(self.estimate()) < math.inf:
                record.base = None

    def _look_ahead(self, steps: int) -> None:
        """Run a copy of the iteration further, with no test but that it has not hit rounding."""
        record = self.snapshot(copy=False)
        scout = _Scout(self.backend.sibling(), record, self.rule, steps)
        scout.record.info, scout.skip_below = None, -1.0
        while scout.record.info is None:
            scout.step()
        scout.rest()
        record.matvecs = scout.record.matvecs
        if scout.record.info == 0:
            record.ahead = scout.snapshot(copy=False)

    # Stepping with other right-hand sides.

    def join_block(self, basis: Basis, step: Array, residual: Array, direction: Array) -> None:
        backend = self.backend
        backend.s += step
        backend.r, backend.z = copy_of(residual), direction
        backend.basis = Basis(basis.S, basis.Y, basis.sign, basis.size)  # as it stands, should the others go on
        self.record.projecting = True
        self.record.in_block, self.record.basis_steps, self.keeping = True, len(self.record.drops) + 1, False

    # Observations.

    def _plan_checkpoint(self) -> None:
        self.segment_length = self.record.memory.segment_length(len(self.record.drops) - self.record.open_length)

    def _close_segment(self) -> None:
        record = self.record
        if not record.open_length:
            return
        record.steps, after = self.backend.take_steps(), copy_of(self.backend.r)
        record.base = record.estimate()
        record.segments.append(Segment(record.steps, record.checkpoint, after, record.open_length))
        if len(record.segments) > record.memory.segments:
            record.segments = thinned(record.segments, record.memory.segments)
        record.checkpoint, record.steps, record.open_length = after, None, 0
        self._plan_checkpoint()

    def _pair(self, curvature: complex) -> tuple[Array, Array, float]:
        scale = abs(curvature) ** -0.5
        return self.backend.p * scale, self.backend.q * scale, math.copysign(1.0, curvature.real)

    def _keep(self, s: Array, y: Array, sign: float) -> None:
        """Add a direction to the basis, for as long as A looks Hermitian and definite."""
        basis, record = self.backend.basis, self.record
        assert basis is not None
        if not basis.size:
            basis.sign = sign
        elif sign != basis.sign or (record.basis_steps == 1 and self._mismatch(basis, s, y) > self.eps**0.5):
            return self._drop_basis()
        basis.extend(s[None, :], y[None, :])
        record.basis_steps += 1
        self.keeping = basis.size < basis.capacity

    def _projection_fails(self, basis: Basis, norm: float) -> bool:
        """Tell whether the basis is too inexact: stale, or spoilt by rounding. Its errors then grow at each step."""
        record = self.record
        slip, basis.slip = basis.slip, 0.0
        if slip and slip > 0.03 * math.sqrt(sum(map(abs, record.drops[-CLEAN_EVERY:]))):
            return True
        # Only the projection can change the sign of rho when there is no M, or one that has kept its sign so far.
        flipped = (record.rhos[-1] * record.rhos[0].conjugate()).real < 0 and norm > self.alarm
        return flipped or self.ceiling * self.eps**0.5 < norm < math.inf

    def _forget_basis(self, norm: float) -> None:
        """Go on as plain conjugate gradients, from the true residual."""
        record = self.record
        self._close_segment()
        record.norms.append(norm)
        residual, record.true_norm = self.true_residual(self.estimate())
        if not record.true_norm < math.inf:
            return self.fail("x, or its product with A, is not finite")
        self._drop_basis()
        record.rhos, record.start_norm = [], record.true_norm
        self.begin(residual, record.true_norm)
        return self.proceed()

    def _drop_basis(self) -> None:
        record = self.record
        self.backend.basis, self.keeping, record.projecting = None, False, False
        record.basis, record.inherited, record.basis_steps, record.in_block = None, 0, 0, False

    def _mismatch(self, basis: Basis, s: Array, y: Array) -> float:
        dot = self.system.space.dot
        return abs(dot(basis.S[-1, :], y) - dot(basis.Y[-1, :], s)) + abs(dot(s, y).imag)

    def estimate(self) -> Array:
        self.backend.flush()
        self.record.steps = self.backend.s
        return self.record.estimate()

    def snapshot(self, copy: bool = True) -> ConjugateRecord:
        backend = self.backend
        backend.flush()
        record = _detached(self.record) if copy else self.record
        vectors = (backend.r, backend.p, backend.s)
        record.residual, record.direction, record.steps = map(copy_of, vectors) if copy else vectors
        self._record_basis(record)
        return record

    def _record_basis(self, record: ConjugateRecord) -> None:
        if (basis := self.backend.basis) is not None and basis.size:
            record.basis = Pairs(basis.S, basis.Y, basis.sign)

    def rest(self) -> None:
        count_work(self.system, self.record.iterations - self.counted)
        self.counted = self.record.iterations
        self.backend.rest()


class _Scout(ConjugateColumn):
    def settle(self, norm: float) -> None:
        self.record.norms.append(norm)
        if not norm > self.record.floor or self.record.iterations >= self.limit:
            self.record.info = 0 if norm < math.inf else -1

    def fail(self, why: str, probe: bool = False) -> None:
        self.record.info = -1


def _detached(record: ConjugateRecord) -> ConjugateRecord:
    lists: dict[str, Any] = {name: list(value) for name, value in vars(record).items() if isinstance(value, list)}
    return replace(record, **lists)
