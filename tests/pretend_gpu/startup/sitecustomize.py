"""Python runs this as it starts. The pretend device appears when torch is imported, if it ever is."""

import ctypes
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader


class TorchLoader(SourceFileLoader):
    def exec_module(self, module):
        # torch asks for its back ends once, while it is imported.
        ctypes.CDLL(os.environ["PRETEND_GPU"])
        super().exec_module(module)
        from tests.pretend_gpu import driver, tensors

        driver.install()
        tensors.install()


class TorchFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = TorchLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, TorchFinder)
