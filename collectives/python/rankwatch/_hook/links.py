"""All that the extension uses of Python and of PyTorch. It reads each name once."""

from __future__ import annotations

import os
from collections import OrderedDict

from torch import Tensor, strided
from torch import bool as boolean
from torch._C import DisableTorchFunction
from torch.nn import Parameter

from rankwatch._hook import calls, operators
from rankwatch._hook import steps as _steps
from rankwatch._hook.calls import abandon, find_place, hold, note_handling, plan_transfer, take_label, training
from rankwatch._hook.cuda import current_gpu, current_stream, is_capturing
from rankwatch._hook.digests import DIGEST_OFFSET, digest_by_operator
from rankwatch._hook.guard import capturing, forgive, graph_task, set_eval_frame
from rankwatch._hook.inputs import names_samples
from rankwatch._hook.key_repair import after_reduction, before_reduction, leave_loops, unfinished_loops
from rankwatch._hook.key_sources import MAX_KEYS
from rankwatch._hook.peek import MISSING, layout_of
from rankwatch._hook.recorder import Keys, address_of, define_keys
from rankwatch._hook.routes import plan_route
from rankwatch._hook.sites import site_in_backward
from rankwatch._hook.spots import is_users
from rankwatch._hook.stacks import autograd_threads, note_autograd_thread
from rankwatch._hook.store import REPAIRS
from rankwatch._hook.unawaited import async_calls, note_async_call, settle_async_calls
from rankwatch._hook.values import copy_to_ring, dense_copy, pinned_ring, report_non_finite
from rankwatch._labels import pending as labels

HOLD_EACH_CALL = os.environ.get("RANKWATCH_GATE") == "op"
NO_KEYS = define_keys(Keys())
DATA_TYPES = operators.data_types()
REDUCTIONS = operators.reductions()
HASHED_REDUCTIONS = operators.hashes_show_reductions()
BOXED_REDUCTIONS = operators.boxes_show_reductions()

steps = _steps.current
after_wait = steps.after_wait
name_bucket, sent_bucket = calls.name_bucket, calls.training.sent_bucket
numel = Tensor.numel
storage_of = getattr(Tensor, "untyped_storage", Tensor.storage)
