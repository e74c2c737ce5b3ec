"""What both engines share: the device's memory, and waiting for it."""

import torch

from fedreg.engine import Backend
from fedreg.engine.executors.stacks import Stack
from fedreg.protocol import Tree
from fedreg_torch.executors.stacks import DeviceStack

UNKNOWN_MEMORY = 2 << 30


class OnOneDevice:
    """The part of an engine that knows the back end's device."""

    has_stacks = True
    backend: Backend

    def wait(self, arrays: Tree) -> None:
        if self.backend.xp.device.type == "cuda":
            torch.cuda.synchronize()

    def memory(self) -> int:
        if self.backend.xp.device.type != "cuda":
            return UNKNOWN_MEMORY
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return int(torch.cuda.mem_get_info()[0] + cached)

    def device_stack(self, spec: Tree, rows: int) -> Stack:
        return DeviceStack(self.backend, spec, rows)
