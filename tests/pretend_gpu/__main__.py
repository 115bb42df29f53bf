import os
import shutil
import sys

from tests.pretend_gpu import environment, fits_this_torch

if __name__ == "__main__":
    if not fits_this_torch():
        print(
            "Skipped: the pretend GPU needs Linux and a CPU build of torch. On a card, run `make check-gpu`."
        )
    elif not shutil.which(os.environ.get("CXX", "g++")):
        sys.exit("The pretend GPU needs a C++ compiler. Install g++, or name one in CXX.")
    else:
        os.execvpe(sys.argv[1], sys.argv[1:], os.environ | environment())
