"""Tensors that say `cuda` and compute on the host, under the rules that a card has."""

from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode

from tests.pretend_gpu import kernels
from tests.pretend_gpu.driver import CARD

aten = torch.ops.aten
DEVICE = torch.device("cuda", 0)
_COPIES = {aten._to_copy.default, aten.copy_.default}
_LOOKUPS = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
# Their answer, or its shape, has to reach the host.
_QUESTIONS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        CARD.allocate(host.untyped_storage())
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=DEVICE, **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    def __repr__(self):
        return f"cuda {self.host}"

    def __format__(self, form):
        return format(self.cpu(), form)

    def untyped_storage(self):
        return self.host.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()


def _set_data(tensor, other):
    """Moves a tensor to the other's device, too."""
    if tensor.is_cuda != other.is_cuda:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        moved = torch.nn.Parameter(other, tensor.requires_grad) if is_parameter else other.detach()
        torch.utils.swap_tensors(tensor, moved)
        return
    torch._C.TensorBase.data.__set__(tensor, other)
    if other.is_cuda:
        tensor.host = other.host


class _Factories(TorchDispatchMode):
    """Catches the operations that make a tensor on the device without taking one."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)(_mapped(function, each) for each in value)
    return function(value) if isinstance(value, torch.Tensor) else value


def _dispatch(operation, args, kwargs):
    given = []
    _mapped(given.append, (args, [*kwargs.values()]))
    ours = {id(tensor.host): tensor for tensor in given if isinstance(tensor, CudaTensor)}
    target = (kwargs.get("device") or (DEVICE if ours else torch.device("cpu"))).type
    if not ours and target != "cuda":
        return operation(*args, **kwargs)
    torch.cuda.init()
    _check(operation, args, kwargs, given, target)
    unwrapped = partial(_mapped, lambda tensor: getattr(tensor, "host", tensor))
    kwargs = {name: unwrapped(value) for name, value in kwargs.items() if name != "pin_memory"}
    if target == "cuda" and "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    with _drawing_on_the_card() if torch.Tag.nondeterministic_seeded in operation.tags else nullcontext():
        answer = kernels.KERNELS.get(operation, operation)(*unwrapped(args), **kwargs)
    if operation is aten.copy_.default:
        return args[0]
    if target != "cuda":
        return answer
    changed = ours if operation._schema.is_mutable else {}
    return _mapped(
        lambda host: _in_step(changed[id(host)]) if id(host) in changed else CudaTensor(host), answer
    )


def _in_step(tensor):
    """An operation in place may have changed the shape of the values."""
    if (tensor.shape, tensor.stride()) != (tensor.host.shape, tensor.host.stride()):
        with torch.utils._mode_utils.no_dispatch(), torch._C._PreserveDispatchKeyGuard():
            torch._C._set_meta_in_tls_dispatch_include(True)
            host = tensor.host
            tensor.set_(
                torch.Tensor.untyped_storage(tensor), host.storage_offset(), host.shape, host.stride()
            )
    return tensor


def _check(operation, args, kwargs, given, target):
    strangers = [tensor for tensor in given if not tensor.is_cuda]
    if operation in _COPIES:
        is_new = operation is aten._to_copy.default
        source, arrives = (args[0], target == "cuda") if is_new else (args[1], args[0].is_cuda)
        is_async = kwargs.get("non_blocking") or any(args[2:])
        if (
            source.is_cuda != arrives
            and source.numel()
            and not (arrives and is_async and hasattr(source, "pinned"))
        ):
            CARD.wait("a copy to or from the host")
        return
    if operation in _LOOKUPS and args[0].is_cuda:
        # Indices may come from the host, as may a single value to put, and are then copied over.
        if strangers or any(index is not None and index.dtype == torch.bool for index in args[1]):
            CARD.wait("indexing by a mask, or from the host")
        strangers = [values for values in args[2:3] if not values.is_cuda]
    elif _QUESTIONS.intersection(operation.tags) and not kwargs.get("output_size"):
        CARD.wait(operation)
    if len(strangers) < len(given) and any(tensor.dim() for tensor in strangers):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operation} has cuda and cpu."
        )


@contextmanager
def _drawing_on_the_card():
    """The card has random numbers of its own, which seeding the host's does not decide."""
    hosts = torch.get_rng_state()
    torch.set_rng_state(CARD.generator.get_state())
    try:
        yield
    finally:
        CARD.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(hosts)


def _pinned(tensor):
    copy = tensor.clone()
    copy.pinned = True
    return copy


def _sparse_on_the_host(make, *tensors_and_size, **options):
    """A sparse tensor can't be wrapped, so its parts are taken to the host, and the product's values back."""
    *tensors, size = tensors_and_size
    assert len({tensor.device for tensor in tensors}) == 1
    return make(*(getattr(tensor, "host", tensor) for tensor in tensors), size, **options)


def _sampled_product(multiply, pattern, left, right, **options):
    if not left.is_cuda:
        return multiply(pattern, left, right, **options)
    return SimpleNamespace(
        values=partial(CudaTensor, multiply(pattern, left.host, right.host, **options).values())
    )


def install():
    torch.Tensor.pin_memory = _pinned
    torch.Tensor.data = property(torch._C.TensorBase.data.__get__, _set_data)
    torch.sparse_csr_tensor = partial(_sparse_on_the_host, torch.sparse_csr_tensor)
    torch.sparse.sampled_addmm = partial(_sampled_product, torch.sparse.sampled_addmm)
    functional = torch.nn.functional
    functional.scaled_dot_product_attention = partial(
        kernels.scaled_dot_product_attention, functional.scaled_dot_product_attention
    )
    torch.backends.cuda.is_flash_attention_available = lambda: True
    # Optimizers and clipping then take all tensors in one operation, as they do plain ones.
    for module in (optimizer, _foreach_utils):
        module._foreach_supported_types.append(CudaTensor)
    # `torch.tensor(..., device="cuda")` then goes through the host, where `_Factories` sees it.
    torch._C._set_only_lift_cpu_tensors(True)
    # A parameter stays the same object when its module moves to the device.
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    _Factories().__enter__()
