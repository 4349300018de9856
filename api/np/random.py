"""Random arrays."""

from glueball.nd.core.seed import seed as seed
from glueball.nd.exports import export_all as _export_all
from glueball.nd.ops.random.continuous import (
    beta as beta,
    chisquare as chisquare,
    exponential as exponential,
    f as f,
    gamma as gamma,
    gumbel as gumbel,
    laplace as laplace,
    logistic as logistic,
    lognormal as lognormal,
    normal as normal,
    pareto as pareto,
    power as power,
    rand as rand,
    randn as randn,
    random as random,
    random_sample as random_sample,
    rayleigh as rayleigh,
    standard_normal as standard_normal,
    standard_t as standard_t,
    uniform as uniform,
    weibull as weibull,
)
from glueball.nd.ops.random.discrete import (
    binomial as binomial,
    choice as choice,
    geometric as geometric,
    multinomial as multinomial,
    negative_binomial as negative_binomial,
    permutation as permutation,
    poisson as poisson,
    randint as randint,
    shuffle as shuffle,
)
from glueball.nd.ops.random.multivariate import dirichlet as dirichlet, multivariate_normal as multivariate_normal

_export_all(globals())
