import os
import sys

from tests.pretend_gpu import environment

if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | environment())
