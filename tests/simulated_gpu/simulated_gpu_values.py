"""Gives the simulated GPU right values: each CUDA operator waits for its stream, then runs its CPU kernel in place."""

import warnings

import torch
from torch._C._dynamo import eval_frame
from torch.utils._pytree import tree_flatten, tree_map

NATIVE = (
    "empty",
    "resize_",
    "set_",
    "view",
    "as_strided",
    "_reshape_alias",
    "unfold",
    "record_stream",
    "is_set_to",
    "_local_scalar_dense",
    "_efficientzerotensor",
    "_pin_memory",
    "is_pinned",
)
# torch.compile cannot see into a real GPU's kernels. The graphs that it made of these would vary with the addresses of
# their arguments. torch.compiler.disable would do as well, but it imports the compiler into every job.
NOT_COMPILED = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
library = torch.library.Library("aten", "IMPL")


def on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, torch.Tensor) or not value.is_cuda:
        return value
    storage = value.untyped_storage()
    if value.numel() == 0:
        return torch.empty(value.shape, dtype=value.dtype, device="cpu")
    memory = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    return torch.empty(0, dtype=value.dtype, device="cpu").set_(
        memory, value.storage_offset(), value.shape, value.stride()
    )


def kernel(operator):
    def run(*args, **kwargs):
        torch.cuda.current_stream().synchronize()
        given = [each for each in tree_flatten((args, kwargs))[0] if isinstance(each, torch.Tensor)]
        views = {id(each): on_host(each) for each in given}
        originals = {id(views[id(each)]): each for each in given}
        args, kwargs = tree_map(lambda each: views[id(each)] if id(each) in views else on_host(each), (args, kwargs))

        def back(result):
            if not isinstance(result, torch.Tensor):
                return result
            target = originals.get(id(result))
            if target is not None and target.shape == result.shape:
                return target
            target = torch.empty_like(result, device="cuda") if target is None else target.resize_(result.shape)
            on_host(target).copy_(result)
            return target

        return tree_map(back, operator(*args, **kwargs))

    eval_frame.set_code_exec_strategy(run.__code__, NOT_COMPILED)
    return run


has = torch._C._dispatch_has_kernel_for_dispatch_key
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, full = qualified.partition("::")
        name, _, overload = full.partition(".")
        native = name in NATIVE or name.startswith(("empty", "view_"))
        if namespace == "aten" and not native and (has(qualified, "CUDA") or (name == "copy_" and not overload)):
            library.impl(full, kernel(getattr(getattr(torch.ops.aten, name), overload or "default")), "CUDA")
