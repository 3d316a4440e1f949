"""
Heat flow, stopped on what matters
==================================

A heat source circles a disc, and only the mean temperature under a sensor is wanted, to four digits. Each implicit
time step stops on that quantity and starts from what the earlier steps have learnt.

SciPy's ``cg`` starts from the last temperature too. It cannot stop on the sensor, so it gets the loosest residual
tolerance that turns out to be as accurate, which a real program would have to guess.

Then the same loop runs on beliefs, and so reports the error of the whole simulation.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse.linalg as sla
import skfem
from skfem.models.poisson import laplace, mass

import scipy_probsolve as ps

basis = skfem.Basis(skfem.MeshTri.init_circle(6), skfem.ElementTriP1())
(x, y), dt, xtol = basis.doflocs, 0.01, 1e-4
capacity = mass.assemble(basis)
A = capacity + dt * laplace.assemble(basis)
sensor = capacity @ (np.hypot(x - 0.3, y) < 0.25)
sensor /= sensor.sum()
direct = sla.factorized(A.tocsc())


def sources():
    for angle in np.linspace(0, 1.5, 60):
        yield np.exp(-20 * ((x - 0.5 * np.cos(angle)) ** 2 + (y - 0.5 * np.sin(angle)) ** 2))


def simulate(solve):
    """Return the last temperature, and the worst relative error that a step made in the sensor's reading."""
    u, worst = np.zeros(basis.N), 0.0
    for source in sources():
        b = capacity @ (u + dt * source)
        u = solve(b, u)
        worst = max(worst, abs(sensor @ u / (sensor @ direct(b)) - 1))
    return u, worst


inverse, our_products = ps.InverseOperator(A, xtol=xtol, quantity=sensor), []


def ours(b, _):
    u = inverse @ b
    our_products.append(inverse.posterior.matvecs)
    return u


def scipys(rtol):
    steps = []
    worst = simulate(lambda b, u: sla.cg(A, b, u, rtol=rtol, callback=steps.append)[0])[1]
    return len(steps) + 59 if worst <= xtol else scipys(rtol / 3)  # each warm start costs a product too


temperature, worst = simulate(ours)
scipy_products = scipys(1e-2)
print(f"worst error in the sensor: {worst:.1e}, asked for {xtol:.0e}")
print(f"products: {sum(our_products)}, SciPy {scipy_products}; {scipy_products - sum(our_products)} saved")
assert worst <= xtol

fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
fig.colorbar(left.tripcolor(x, y, basis.mesh.t.T, temperature, cmap="inferno", shading="gouraud"))
left.add_patch(plt.Circle((0.3, 0), 0.25, fill=False, color="white", linestyle="--"))
left.set(title="last temperature, and the sensor", aspect="equal")
right.plot(our_products, label="ours")
right.axhline(scipy_products / 60, color="0.55", linestyle="--", label="SciPy, on average")
right.set(xlabel="time step", ylabel="products", ylim=(0, None))
right.legend()
plt.show()

# %%
# Small errors add up over the steps. A belief in place of the temperature carries them along.

inverse = ps.InverseOperator(A, rtol=1e-4)
belief, exact, estimated, true = ps.Normal(np.zeros(basis.N), 0.0), np.zeros(basis.N), [], []
for source in sources():
    belief, exact = inverse @ (capacity @ (belief + dt * source)), direct(capacity @ (exact + dt * source))
    estimated.append(np.linalg.norm(belief.std))
    true.append(np.linalg.norm(belief.mean - exact))
print(f"error of the whole simulation: {estimated[-1]:.1e} estimated, {true[-1]:.1e} true")
assert 1 / 2 < estimated[-1] / true[-1] < 2

fig, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
ax.semilogy(estimated, label="estimated")
ax.semilogy(true, "--", color="C3", label="true")
ax.set(xlabel="time step", ylabel="error of the simulation so far")
ax.legend()
plt.show()
