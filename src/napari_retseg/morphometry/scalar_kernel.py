"""The decorator for this package's numba kernels.

The first ``measure`` after installation waits for them to compile. So each is a loop over scalars
that fills its arguments, and numba's allocator and reference counts are left out.
"""

from napari_retseg.core.jit import compile_kernel

compile_scalar_kernel = compile_kernel(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
