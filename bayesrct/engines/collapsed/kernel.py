"""The collapsed log density, its gradient and the exact conditional draws, compiled once for every model.

A row's residual is `-w @ theta`, where `w` holds its columns and then minus its outcome, and `theta` its total
coefficients and then 1. Every varying effect adds to one of those coefficients, so the likelihood is the quadratic form
of a cross-product matrix. Going up, each nested intercept ("node"), each site and then the coefficients are integrated
out. Going down gives the second moments of `theta`, from which Fisher's identity gives the gradient.

Numba's disk cache watches only the file that defines a function: after editing laws.py or layout.py, touch this one.
"""

import functools
import math
from typing import Any

import numba
import numpy as np
from numba import types

from bayesrct.core import compiling
from bayesrct.engines.collapsed.laws import compiled, entry_point, log_ndtr, log_prior, mills_ratio, normal_above
from bayesrct.engines.collapsed.layout import Layout, load_layout, store_layout

Array = np.ndarray
_BLOCK = 4


@compiled
def _constrain(x: Array, m: Layout, grad: Array) -> tuple[float, Array, Array, Array, Array]:
    """Map a point to the log prior, the values, their derivatives, the SDs and the correlations' Cholesky factor."""
    value, slope, logp = m.fixed.copy(), np.empty(len(m.law)), 0.0
    for k in range(len(m.law)):
        low, high, start, a, b, c = m.args[k, 0], m.args[k, 1], m.args[k, 2], m.args[k, 3], m.args[k, 4], m.args[k, 5]
        if low > -np.inf and high < np.inf:
            odds = (start - low) / (high - start) * math.exp(x[k])
            value[k], slope[k] = low + (high - low) / (1 + 1 / odds), (high - low) / (2 + odds + 1 / odds)
            grad[k] = 2 / (1 + odds) - 1
        elif low > -np.inf or high < np.inf:
            edge = low if low > -np.inf else high
            # A plain log leaves a long flat tail where an SD may be zero; bending it in shortens NUTS's visits there.
            below, rate = math.log1p(math.exp(-x[k])), 1 / (1 + math.exp(x[k]))
            gap, speed = (start - edge) * math.exp(x[k] - below * below), 1 + 2 * below * rate
            value[k], slope[k] = edge + gap, gap * speed
            grad[k] = speed - 2 * rate * (rate + below * (1 - rate)) / speed
        else:
            value[k], slope[k], grad[k] = start + m.args[k, 6] * x[k], m.args[k, 6], 0.0
        density, derivative = log_prior(m.law[k], value[k], a, b, c)
        logp += density + math.log(abs(slope[k]))
        grad[k] += derivative * slope[k]
    sd = np.ones(len(m.factors))
    for i in range(len(sd)):
        for k in range(m.factors.shape[1]):
            if m.factors[i, k] >= 0:
                sd[i] *= value[m.factors[i, k]]
    # LKJ is independent symmetric betas on the partial correlations (Lewandowski, Kurowicka and Joe 2009).
    chol = np.zeros((len(m.site_column), len(m.site_column)))
    for i in range(len(chol)):
        chol[i, i] = 1.0
    for k in range(len(m.pair)):
        i, j, at = m.pair[k, 0], m.pair[k, 1], len(m.law) + k
        partial = math.tanh(x[at])
        chol[i, j] = partial * chol[i, i]
        chol[i, i] /= math.cosh(x[at])
        logp -= 2 * m.pair_shape[k] * math.log(math.cosh(x[at]))
        grad[at] = -2 * m.pair_shape[k] * partial
    return logp, value, slope, sd, chol


@compiled
def _eliminate(a: Array, count: int) -> float:
    """Integrate out the first variables of a quadratic form, in its upper triangle. Returns the log of the integral."""
    logp = 0.0
    # Unsigned, so that numba need not check for negative indices, and the inner loops are vectorised.
    size = np.uint64(len(a))
    blocked = count - count % _BLOCK
    for k in range(count):
        logp -= 0.5 * math.log(a[k, k])
        end = k - k % _BLOCK + _BLOCK if k < blocked else len(a)
        for i in range(k + 1, end):
            ratio = a[k, i] / a[k, k]
            for j in range(np.uint64(i), size):
                a[i, j] -= ratio * a[k, j]
        if k + 1 < end:
            continue
        # The later rows take a block of four variables in one pass, which is what makes many columns quick.
        for i in range(end, len(a)):
            first = a[k - 3, i] / a[k - 3, k - 3]
            second = a[k - 2, i] / a[k - 2, k - 2]
            third = a[k - 1, i] / a[k - 1, k - 1]
            fourth = a[k, i] / a[k, k]
            for j in range(np.uint64(i), size):
                a[i, j] -= first * a[k - 3, j] + second * a[k - 2, j] + third * a[k - 1, j] + fourth * a[k, j]
    return logp


@compiled
def _restore(a: Array, count: int, moments: Array) -> None:
    """Extend the second moments of the remaining variables to those eliminated (Takahashi's recursion)."""
    size = np.uint64(len(a))
    for k in range(count - 1, -1, -1):
        own = 1.0
        for i in range(k + 1, len(a)):
            total = 0.0
            for j in range(np.uint64(k + 1), size):
                total += a[k, j] * moments[i, j]
            moments[k, i] = moments[i, k] = -total / a[k, k]
            own -= a[k, i] * moments[k, i]
        moments[k, k] = own / a[k, k]


@compiled
def _draw_eliminated(a: Array, count: int, z: Array, rng: Any) -> None:
    for k in range(count - 1, -1, -1):
        total = rng.standard_normal() * math.sqrt(a[k, k])
        for j in range(k + 1, len(a)):
            total -= a[k, j] * z[j]
        z[k] = total / a[k, k]


@compiled
def _integrate_groups(m: Layout, sd: Array, chol: Array) -> tuple[float, Array, Array, Array, Array]:
    """Integrate out nodes and sites. Returns the log density, the coefficients' form, and what the way down needs."""
    size, q, logp = m.cross.shape[1], len(chol), 0.0
    nodes = np.zeros((len(m.node), size + 1))  # weighted column sums, then the weighted count
    sites = np.zeros((m.sites, q + size, q + size))
    for c in range(len(m.cell)):
        site, spread = m.cell[c, 0], sd[m.cell[c, 1]]
        logp -= m.cell_count[c] * math.log(spread)
        weight = 1 / (spread * spread)
        for i in range(size):
            row = sites[site, q + i, q:]
            products = m.cross[c, i]
            # Without sites only the upper triangle is read.
            for j in range(np.uint64(0 if q else i), np.uint64(size)):
                row[j] += weight * products[j]
    for c in range(len(m.part)):
        weight = 1 / sd[m.part[c, 1]] ** 2
        for i in range(size + 1):
            nodes[m.part[c, 0], i] += weight * m.part_sums[c, i]
    for g in range(len(nodes)):
        site, parent = m.node[g, 0], m.node[g, 1]
        variance = m.node_share[g] * sd[m.node[g, 2]] ** 2
        shrink = 1 / (1 + variance * nodes[g, size])
        logp += 0.5 * m.node_copies[g] * math.log(shrink)
        for i in range(size):
            scaled = variance * shrink * nodes[g, i]
            row = sites[site, q + i, q:]
            sums = nodes[g]
            for j in range(np.uint64(0 if q else i), np.uint64(size)):
                row[j] -= scaled * sums[j]
        if parent >= 0:
            for i in range(size + 1):
                nodes[parent, i] += shrink * nodes[g, i]
    # A site's effects are `loading @ z`, with z standard normal; this stays exact as an SD goes to zero.
    loading, form = np.empty((q, q)), np.zeros((size, size))
    for i in range(q):
        for k in range(q):
            loading[i, k] = sd[m.site_sd[i]] * chol[i, k]
    for site in range(m.sites):
        a = sites[site]
        for k in range(q):
            for i in range(k, q):
                for j in range(size):
                    a[k, q + j] += loading[i, k] * a[q + m.site_column[i], q + j]
            a[k, k] = 1.0
            for other in range(k, q):
                for i in range(other, q):
                    a[k, other] += a[k, q + m.site_column[i]] * loading[i, other]
        logp += _eliminate(a, q)
        for i in range(size):
            for j in range(i, size):
                form[i, j] += a[q + i, q + j]
                form[j, i] = form[i, j]
    return logp, form, nodes, sites, loading


@compiled
def _integrate_coefficients(
    m: Layout, form: Array, value: Array, sd: Array, option: int, a: Array, prior: Array
) -> float:
    """Integrate out the coefficients `prior[0] + prior[1] * z`, under one choice of their mixtures' components."""
    last = len(form) - 1
    for j in range(last):
        prior[0, j] = m.option_mean[option, j] + (value[m.coefficient[j, 0]] if m.coefficient[j, 0] >= 0 else 0.0)
        prior[1, j] = m.option_sd[option, j] * sd[m.coefficient[j, 1]]
    prior[0, last], prior[1, last], a[last, last] = 1.0, 0.0, 0.0
    normal = last - (len(m.effect_prior) > 0)
    for i in range(last + 1):
        total = 0.0
        for j in range(last + 1):
            total += form[i, j] * prior[0, j]
        a[last, last] += prior[0, i] * total
        if i < last:
            for j in range(i, last):
                a[i, j] = prior[1, i] * prior[1, j] * form[i, j]
            a[i, i] += i < normal
            a[i, last] = prior[1, i] * total
    return m.option_log_weight[option] + _eliminate(a, normal) - 0.5 * a[last, last]


@compiled
def _integrate_effect(m: Layout, a: Array, parts: Array) -> float:
    """Integrate the effect's Gaussian likelihood against each skew-normal of its prior.

    Given component k the effect is `parts[k, 1] + parts[k, 2] * t + parts[k, 3] * e`, where t and e are standard normal
    and t is above `-parts[k, 4]`. `parts[k, 0]` is the component's posterior weight.
    """
    if len(parts) == 0:
        return 0.0
    noise = 1 / a[-2, -2]
    estimate, top = -a[-2, -1] * noise, -np.inf
    for k in range(len(parts)):
        weight, mu, sigma, alpha = (
            m.effect_prior[k, 0],
            m.effect_prior[k, 1],
            m.effect_prior[k, 2],
            m.effect_prior[k, 3],
        )
        total = sigma * sigma + noise
        shift, variance = sigma * sigma / total * (estimate - mu), sigma * sigma / total * noise
        stretch = math.sqrt(1 + alpha * alpha * noise / total)
        bound = alpha * shift / sigma / stretch if alpha != 0 else np.inf
        parts[k, 0] = weight + 0.5 * (math.log(noise / total) - (estimate - mu) ** 2 / total)
        parts[k, 0] += math.log(2) + log_ndtr(bound) if alpha != 0 else 0.0
        parts[k, 1], parts[k, 2] = mu + shift, variance * alpha / sigma / stretch
        parts[k, 3], parts[k, 4] = math.sqrt(variance) / stretch, bound
        top = max(top, parts[k, 0])
    mass = 0.0
    for k in range(len(parts)):
        parts[k, 0] = math.exp(parts[k, 0] - top)
        mass += parts[k, 0]
    for k in range(len(parts)):
        parts[k, 0] /= mass
    return top + math.log(mass) + 0.5 * estimate * estimate / noise


@compiled
def _coefficient_moments(m: Layout, form: Array, value: Array, sd: Array, d_sd: Array) -> tuple[float, Array]:
    """The log density and the second moments of `theta`. Puts the ridges' part in `d_sd`, the gradient in log SDs."""
    size, logp = len(form), -np.inf
    a, z, moments = np.empty((size, size)), np.empty((size, size)), np.zeros((size, size))
    prior, parts = np.empty((2, size)), np.empty((len(m.effect_prior), 5))
    normal = size - 1 - (len(parts) > 0)
    for option in range(len(m.option_mean)):
        found = _integrate_coefficients(m, form, value, sd, option, a, prior) + _integrate_effect(m, a, parts)
        logp = np.logaddexp(logp, found) if option else found
        z[-1, -1] = 1.0
        if len(parts):
            first = second = 0.0
            for k in range(len(parts)):
                mills = mills_ratio(parts[k, 4]) if parts[k, 2] != 0 else 0.0
                mean, variance = parts[k, 1] + parts[k, 2] * mills, parts[k, 3] ** 2
                variance += parts[k, 2] ** 2 * (1 - mills * (mills + parts[k, 4])) if parts[k, 2] != 0 else 0.0
                first, second = first + parts[k, 0] * mean, second + parts[k, 0] * (variance + mean * mean)
            z[-2, -1], z[-1, -2], z[-2, -2] = first, first, second
        _restore(a, normal, z)
        share = math.exp(found - logp)
        for i in range(len(d_sd)):
            d_sd[i] *= 1 - share
        for i in range(size):
            if i < normal:
                d_sd[m.coefficient[i, 1]] += share * (z[i, i] - 1)
            for j in range(size):
                mean = prior[0, j] + prior[1, j] * z[-1, j]
                moment = prior[0, i] * mean + prior[1, i] * (prior[0, j] * z[i, -1] + prior[1, j] * z[i, j])
                moments[i, j] += share * (moment - moments[i, j])
    return logp, moments


@compiled
def _site_moments(m: Layout, sites: Array, loading: Array, moments: Array) -> tuple[Array, Array]:
    """Each site's second moments of `theta`, and the gradient in `loading`."""
    size, q = len(moments), len(loading)
    result, z = np.empty((m.sites, size, size)), np.empty((q + size, q + size))
    d_loading, rows = np.zeros((q, q)), np.empty((q, q + size))
    for i in range(size):
        for j in range(size):
            z[q + i, q + j] = moments[i, j]
    for site in range(m.sites):
        a = sites[site]
        _restore(a, q, z)
        for i in range(size):
            for j in range(size):
                result[site, i, j] = moments[i, j]
        for i in range(q):
            at = q + m.site_column[i]
            for j in range(q + size):
                rows[i, j] = 0.0
                for k in range(i + 1):
                    rows[i, j] += loading[i, k] * z[k, j]
            for j in range(size):
                result[site, at - q, j] += rows[i, q + j]
                result[site, j, at - q] += rows[i, q + j]
            for k in range(q):
                for j in range(q, q + size):
                    d_loading[i, k] -= a[min(at, j), max(at, j)] * z[k, j]
                for other in range(q):
                    to = q + m.site_column[other]
                    result[site, at - q, to - q] += rows[i, k] * loading[other, k]
                    d_loading[i, k] -= a[min(at, to), max(at, to)] * loading[other, k]
    return result, d_loading


@entry_point
def log_density(x: Array, m: Layout, grad: Array) -> float:
    """The log posterior at an unconstrained point, up to a constant. Fills `grad`."""
    logp, value, slope, sd, chol = _constrain(x, m, grad)
    groups, form, nodes, sites, loading = _integrate_groups(m, sd, chol)
    d_sd, size = np.zeros(len(sd)), len(form)
    coefficients, moments = _coefficient_moments(m, form, value, sd, d_sd)
    local, d_loading = _site_moments(m, sites, loading, moments)
    for c in range(len(m.cell)):
        squares = 0.0
        for i in range(size):
            for j in range(size):
                squares += m.cross[c, i, j] * local[m.cell[c, 0], i, j]
        d_sd[m.cell[c, 1]] += squares / sd[m.cell[c, 1]] ** 2 - m.cell_count[c]
    # A node's intercept, with its ancestors', is `mean @ theta` plus noise. The last row serves nodes with no parent.
    mean, joint = np.zeros((len(nodes) + 1, size)), np.zeros((len(nodes) + 1, size + 1))
    noise, pull = np.zeros(len(nodes) + 1), np.empty(size)
    for g in range(len(nodes) - 1, -1, -1):
        site, parent, count = m.node[g, 0], m.node[g, 1], nodes[g, size]
        variance = m.node_share[g] * sd[m.node[g, 2]] ** 2
        shrink, squares = 1 / (1 + variance * count), count * count * noise[parent]
        for i in range(size):
            pull[i] = nodes[g, i] + count * mean[parent, i]
        joint[g, size] = noise[g] = shrink * (shrink * noise[parent] + variance * m.node_copies[g])
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += local[site, i, j] * pull[j]
            squares += pull[i] * total
            mean[g, i] = mean[parent, i] - variance * shrink * pull[i]
            joint[g, i] = joint[parent, i] - 2 * variance * shrink * total
            joint[g, size] += 0.5 * mean[g, i] * joint[g, i]
        d_sd[m.node[g, 2]] += variance * shrink * (shrink * squares - m.node_copies[g] * count)
    for c in range(len(m.part)):
        squares = 0.0
        for i in range(size + 1):
            squares += m.part_sums[c, i] * joint[m.part[c, 0], i]
        d_sd[m.part[c, 1]] += squares / sd[m.part[c, 1]] ** 2
    for i in range(len(chol)):
        for k in range(i + 1):
            d_sd[m.site_sd[i]] += d_loading[i, k] * loading[i, k]
    for k in range(len(m.pair)):
        i, j, at = m.pair[k, 0], m.pair[k, 1], len(m.law) + k
        rest = 0.0
        for later in range(j + 1, i + 1):
            grad[at] -= math.tanh(x[at]) * d_loading[i, later] * loading[i, later]
            rest += loading[i, later] ** 2
        grad[at] += d_loading[i, j] * math.sqrt(rest) / math.cosh(x[at])
    for i in range(len(sd)):
        for j in range(m.factors.shape[1]):
            factor = m.factors[i, j]
            if factor >= 0 and factor < len(slope):
                grad[factor] += d_sd[i] * slope[factor] / value[factor]
    for i in range(size - 1):
        sampled = m.coefficient[i, 0]
        for j in range(size if sampled >= 0 else 0):
            grad[sampled] -= form[i, j] * moments[j, -1] * slope[sampled]
    return logp + groups + coefficients


@entry_point
def log_densities(points: Array, m: Layout, values: Array) -> None:
    """Fill `values` with `log_density` at each row of `points`. Without a gradient it is quicker to compile."""
    size = m.cross.shape[1]
    a = np.empty((size, size))
    prior = np.empty((2, size))
    parts = np.empty((len(m.effect_prior), 5))
    unused = np.empty(points.shape[1])
    for at in range(len(points)):
        priors, value, _, sd, chol = _constrain(points[at], m, unused)
        groups, form, _, _, _ = _integrate_groups(m, sd, chol)
        coefficients = -np.inf
        for option in range(len(m.option_mean)):
            found = _integrate_coefficients(m, form, value, sd, option, a, prior) + _integrate_effect(m, a, parts)
            coefficients = np.logaddexp(coefficients, found)
        values[at] = priors + groups + coefficients


@entry_point
def draw(points: Array, m: Layout, rng: Any, out: tuple[Array, Array, Array, Array, Array, Array]) -> None:
    """Draw all that was integrated out, exactly, at each sampled point.

    `out` takes the values, Cholesky factors, `theta`, site effects, node effects (unless it has no room for them),
    and the mean and SD of the effect's likelihood.
    """
    values, chols, thetas, site_effects, node_effects, likelihood = out
    size, q = m.cross.shape[1], len(m.site_column)
    a, prior, parts = np.empty((size, size)), np.empty((2, size)), np.empty((len(m.effect_prior), 5))
    z, local, total = np.empty(q + size), np.empty((m.sites, size)), np.zeros(len(m.node) + 1)
    unused = np.empty(points.shape[1])
    for d in range(len(points)):
        _, value, _, sd, chol = _constrain(points[d], m, unused)
        _, form, nodes, sites, loading = _integrate_groups(m, sd, chol)
        for k in range(len(value)):
            values[d, k] = value[k]
        chosen, mass = np.int64(0), -np.inf
        for option in range(len(m.option_mean) if len(m.option_mean) > 1 else 0):
            found = _integrate_coefficients(m, form, value, sd, option, a, prior) + _integrate_effect(m, a, parts)
            mass = np.logaddexp(mass, found)
            chosen = np.int64(option) if rng.random() < math.exp(found - mass) else chosen
        _integrate_coefficients(m, form, value, sd, chosen, a, prior)
        _integrate_effect(m, a, parts)
        z[size - 1] = 1.0
        if len(parts):
            likelihood[d, 0], likelihood[d, 1] = -a[-2, -1] / a[-2, -2], 1 / math.sqrt(a[-2, -2])
            k, left = 0, rng.random() - parts[0, 0]
            while left > 0 and k < len(parts) - 1:
                k += 1
                left -= parts[k, 0]
            z[size - 2] = parts[k, 1] + parts[k, 2] * normal_above(-parts[k, 4], rng)
            z[size - 2] += parts[k, 3] * rng.standard_normal()
        _draw_eliminated(a, size - 1 - (len(parts) > 0), z, rng)
        for j in range(size - 1, -1, -1):
            z[q + j] = thetas[d, j] = prior[0, j] + prior[1, j] * z[j]
        for site in range(m.sites):
            _draw_eliminated(sites[site], q, z, rng)
            for j in range(size):
                local[site, j] = thetas[d, j]
            for i in range(q):
                for k in range(q):
                    chols[d, i, k] = chol[i, k]
                    site_effects[d, site, i] += loading[i, k] * z[k]
                local[site, m.site_column[i]] += site_effects[d, site, i]
        for g in range(node_effects.shape[1] - 1, -1, -1):
            variance, above = sd[m.node[g, 2]] ** 2, total[m.node[g, 1]]
            variance /= 1 + variance * nodes[g, size]
            pull = nodes[g, size] * above
            for j in range(size):
                pull += nodes[g, j] * local[m.node[g, 0], j]
            node_effects[d, g] = math.sqrt(variance) * rng.standard_normal() - variance * pull
            total[g] = above + node_effects[d, g]


def _log_density_callback(size: Any, x: Any, gradient: Any, logp: Any, layout: Any) -> int:
    """`log_density` as nutpie calls it. A positive code makes it treat the step as divergent."""
    grad = numba.carray(gradient, size)
    logp[0] = log_density(numba.carray(x, size), load_layout(layout), grad)
    return 0 if np.isfinite(logp[0] + grad.sum()) else 3


def _record_callback(size: Any, _: Any, x: Any, out: Any, __: Any) -> int:
    """Have nutpie record each point as it is."""
    for k in range(size):
        out[k] = x[k]
    return 0


@functools.cache
def callbacks() -> tuple[Any, Any]:
    """The two C functions that nutpie calls. They are compiled when first needed, which most fits never do."""
    doubles = types.CPointer(types.float64)
    density = types.int64(types.uint64, doubles, doubles, doubles, types.voidptr)
    record = types.int64(types.uint64, types.uint64, doubles, doubles, types.voidptr)
    return (
        compiling.compiled(numba.cfunc, density, error_model="numpy")(_log_density_callback),
        compiling.compiled(numba.cfunc, record)(_record_callback),
    )


@compiling.compiled()
def store(layout: Layout, buffer: Array) -> None:
    """Write a layout where the callback can read it. The arrays must outlive the buffer's use."""
    store_layout(layout, buffer.ctypes.data)
