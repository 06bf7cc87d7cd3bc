"""CuPy's sparse matrices. The product only asks where one is, and for its copy on the host."""

from types import ModuleType

from scipy import sparse

from tests.standin.arrays import asarray


class csr_matrix:
    def __init__(self, host):
        self._columns = host.indices, host.indptr
        self.data, self.shape, self.dtype = asarray(host.data), host.shape, host.dtype

    def get(self):
        return sparse.csr_matrix((self.data.get(), *self._columns), self.shape)


module = ModuleType("cupyx.scipy.sparse")
module.issparse = lambda x: isinstance(x, csr_matrix)
