"""A GPU that computes nothing, and counts what decides a real one's speed and memory.

CPU tensors stay real, and CUDA tensors are fake. torch still chooses casts and attention kernels as it would
for the card. This leans on torch's private interfaces, and shows no time, no fusion and no CUDA graph.
"""

import weakref
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from traceback import extract_stack

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_NO_LAUNCH = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "_unsafe_view",
    "lift_fresh",
}
_READS_A_PART = {"embedding", "gather", "index", "index_select"}
_WRITES_A_PART = {"index_copy_", "scatter_"}


@dataclass
class Counts:
    operations: Counter = field(default_factory=Counter)
    """Roughly, launches."""
    bytes: int = 0
    """Read and written."""
    syncs: Counter = field(default_factory=Counter)
    """By the line that made the host wait."""
    peak: int = 0


class Card(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._fake = FakeTensorMode()
        self._fake.may_turn_const = lambda _: False  # it would compute with single numbers, on the GPU
        self.capacity = torch.cuda.get_device_properties().total_memory
        self._sizes, self._taken = {}, 0
        self.counts = Counts()

    def take_counts(self):
        counts, self.counts = self.counts, Counts(peak=self._taken)
        return counts

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if any(hasattr(kind, "to_local") for kind in types):
            return NotImplemented  # a sharded tensor comes back with its own part
        options = {name: value for name, value in (options or {}).items() if name != "pin_memory"}
        inputs = [each for each in tree_leaves((arguments, options)) if isinstance(each, FakeTensor)]
        target = options.get("device")
        if operation is torch.ops.prim.device.default:
            return arguments[0].fake_device if inputs else operation(*arguments)
        if not inputs and (target is None or target.type != "cuda"):
            return operation(*arguments, **options)
        if (read := self._read_back(operation, arguments, options)) is not None:
            return read
        with self._fake:
            arguments, options = tree_map_only(torch.Tensor, self._as_fake, (arguments, options))
            results = operation(*arguments, **options)
        outputs = [each for each in tree_leaves(results) if isinstance(each, FakeTensor) and each.is_cuda]
        for output in outputs:
            self.allocate(output.untyped_storage())
        self._count(operation, inputs, outputs)
        return results

    def _read_back(self, operation, arguments, options):
        """Every value on the card reads as 1."""
        if operation in (aten._local_scalar_dense.default, aten.equal.default):
            read, waits = True if arguments[0].dtype == torch.bool else 1, True
        elif operation is aten._to_copy.default and options.get("device") == torch.device("cpu"):
            read = torch.ones(arguments[0].shape, dtype=options.get("dtype") or arguments[0].dtype)
            waits = not options.get("non_blocking")
        elif operation is aten.copy_.default and not isinstance(arguments[0], FakeTensor):
            read, waits = arguments[0].fill_(1), not (arguments[2:] and arguments[2])
        else:
            read, is_upload = (
                None,
                operation is aten._to_copy.default and not isinstance(arguments[0], FakeTensor),
            )
            waits = is_upload and not options.get("non_blocking")
        if waits:
            line = next(line for line in reversed(extract_stack()[:-2]) if "/torch/" not in line.filename)
            self.counts.syncs[f"{Path(line.filename).name}:{line.lineno}"] += 1
        return read

    def _as_fake(self, tensor):
        if isinstance(tensor, FakeTensor):
            return tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")

    def allocate(self, storage):
        """Also for one that was resized."""
        key = storage._cdata
        added = storage.nbytes() - self._sizes.get(key, 0)
        if self._taken + added > self.capacity:
            raise torch.OutOfMemoryError("The pretend GPU is full.")
        if key not in self._sizes:
            weakref.finalize(storage, self._free, key)
        self._sizes[key] = storage.nbytes()
        self._taken += added
        self.counts.peak = max(self.counts.peak, self._taken)

    def _free(self, key):
        self._taken -= self._sizes.pop(key)

    def _count(self, operation, inputs, outputs):
        name = operation.overloadpacket.__name__
        if operation.is_view or name in _NO_LAUNCH:
            return
        self.counts.operations[name] += 1
        if name in _READS_A_PART:
            inputs = outputs
        elif name in _WRITES_A_PART:
            inputs = outputs = inputs[-1:]
        self.counts.bytes += sum(
            min(each.nbytes, each.untyped_storage().nbytes()) for each in inputs + outputs
        )
