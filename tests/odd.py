"""A user's method that misbehaves on request, and notes each step that each process takes."""

import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from pet.methods.bitfit import BitFit


@dataclass
class Odd(BitFit):
    does: str

    def attach(self, model):
        if self.does == "stumble" and model.network.device.type != "meta":
            raise RuntimeError("too early")

    def before_step(self, model, phase, step):
        import torch

        rank, file = int(os.environ.get("RANK", 0)), Path(os.environ["ODD_NOTES"])
        note = {"step": step, "pid": os.getpid(), "rank": rank, "threads": torch.get_num_threads()}
        note |= {"cores": sorted(os.sched_getaffinity(0)), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
        with file.open("a") as notes:
            notes.write(json.dumps(note | {"does": self.does}) + "\n")
        if self.does in ("raise", f"raise_in_rank_{rank}"):
            raise RuntimeError("out of luck")
        if self.does in ("die", f"die_in_rank_{rank}"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.does == "litter":
            torch.litter = torch.ones(2**26)
            torch.set_float32_matmul_precision("medium")
        if self.does == f"hunger_in_rank_{rank}" and step == 2 and not hasattr(self, "_fed"):
            self._fed = True
            raise MemoryError
        deadline = time.monotonic() + 120
        while self.does.startswith("wait") and step == 3 and time.monotonic() < deadline:
            from pet.system.signals import requested

            if requested() or file.with_name("go").exists():
                break
            time.sleep(0.02)
