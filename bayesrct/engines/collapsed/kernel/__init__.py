"""The collapsed log density, its gradient and the exact conditional draws, compiled once for every
model.

A row's residual is `-w @ theta`, where `w` holds its columns and then minus its outcome, and
`theta` its total coefficients and then 1. Every varying effect adds to one of those coefficients,
so the log likelihood is minus half a quadratic form in `theta`, whose matrix is made of the rows'
cross-products. At a point of the sampler:

1. `parameters` finds the SDs and correlations, and their log prior.
2. `integrals` goes up: it integrates out each nested intercept ("node"), each site, and then the
   coefficients.
3. `gradient` goes down for the second moments of `theta`, from which Fisher's identity gives the
   gradient.
4. Or `draws` goes down, and draws each of those variables given the ones above it.

Keep to plain loops: array expressions take many times as long to compile.
"""

from bayesrct.engines.collapsed.kernel.density import log_densities, log_density
from bayesrct.engines.collapsed.kernel.draws import draw

__all__ = ["draw", "log_densities", "log_density"]
