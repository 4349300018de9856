"""The GPU's own lowerings. Every operator that the CPU leaves to NumPy needs one here, under its name.

docs/gpu.md says how to add one.
"""

from glueball.backends.cuda import checks, scatter
from glueball.backends.cuda.libraries import blas, convolution, fft
from glueball.backends.cuda.nn import attention, embedding, quantized, softmax
from glueball.backends.cuda.ops import binning, linalg, random, scalar_functions, scans, sorting
from glueball.backends.cuda.reduction import rounded
from glueball.backends.interface import Lowering
from glueball.backends.lowering import convolution as shared_convolution
from glueball.backends.lowering import indexing, masked_recurrence, matmul, reduction

OVERRIDES: dict[str | Lowering, Lowering] = {
    reduction.rounded: rounded,
    matmul.contract: blas.contract,
    shared_convolution.forward: convolution.forward,
    shared_convolution.input_gradient: convolution.input_gradient,
    shared_convolution.weight_gradient: convolution.weight_gradient,
    indexing.moving_kernel: scatter.moving_kernel,
    matmul.matmul: quantized.matmul_by_halves,
    "quantized_linear": quantized.linear,
    "quantized_rows": quantized.rows,
    "attention": attention.forward,
    "attention_gradient": attention.backward,
    "checked": checks.checked,
    "bag_bounds": embedding.bag_bounds,
    "label_mask": softmax.label_mask,
    "defined_unless": linalg.defined_unless,
    "fft": fft.transform,
    "bessel_i": scalar_functions.bessel,
    "frexp": scalar_functions.frexp,
    "packbits": scalar_functions.repack_bits,
    "sinc": scalar_functions.sinc,
    "unpackbits": scalar_functions.repack_bits,
    "convolve": scans.convolve,
    "cumprod": scans.cumprod,
    "cumsum": scans.cumsum,
    "linear_recurrence": scans.recurrence,
    "recurrence": checks.recurrence,
    "recurrence_gradient": masked_recurrence.backward,
    "argpartition": sorting.argsort,
    "argsort": sorting.argsort,
    "isin": sorting.isin,
    "lexsort": sorting.lexsort,
    "partition": sorting.sort,
    "ranks": sorting.ranks,
    "searchsorted": sorting.searchsorted,
    "sort": sorting.sort,
    "count_between": binning.count_between,
    "digitize": binning.digitize,
    "even_edges": binning.even_edges,
    "find_bins": binning.find_bins,
    "interp": binning.interp,
    "locate_weighted": binning.locate_weighted,
    "tally": binning.tally,
    "cholesky": linalg.cholesky,
    "cofactors": linalg.cofactors,
    "covariance_root": linalg.covariance_root,
    "det": linalg.det,
    "eig": linalg.eig,
    "eigh": linalg.eigh,
    "eigvals": linalg.eig,
    "eigvalsh": linalg.eigh,
    "inv": linalg.solve,
    "lstsq": linalg.lstsq,
    "norm": linalg.euclidean,
    "pinv": linalg.pinv,
    "qr": linalg.qr,
    "qr_raw": linalg.qr,
    "qr_triangle": linalg.qr,
    "slogdet": linalg.slogdet,
    "solve": linalg.solve,
    "svd": linalg.svd,
    "svdvals": linalg.svdvals,
    "sylvester": linalg.sylvester,
    "choice": random.choice,
    "draw": random.draw,
    "multinomial": random.multinomial,
    "random.beta/chisquare/f/gamma/standard_t": random.draw,
    "random.dirichlet": random.dirichlet,
    "require": random.require,
}
