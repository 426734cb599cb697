"""Recognises the errors after which a worker process cannot be trusted with another job."""

import re
import traceback

# As Python, TensorFlow, JAX, PyTorch and NVIDIA's libraries each word it.
OUT_OF_MEMORY = re.compile(
    "MemoryError|ResourceExhaustedError|RESOURCE_EXHAUSTED|CUDA_ERROR_OUT_OF_MEMORY|CUDA error: out of memory"
    "|Dst tensor is not initialized|failed to allocate the scratch space"
    r"|(CUDNN|CUBLAS)_STATUS_\w*ALLOC(ATION)?_FAILED"
)
# After one of these, every later CUDA call in the process fails too.
BROKEN_CONTEXT = re.compile(
    "CUDA_ERROR_(ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS|INVALID_ADDRESS_SPACE|INVALID_PC|ASSERT"
    "|LAUNCH_FAILED|LAUNCH_TIMEOUT|HARDWARE_STACK_ERROR|ECC_UNCORRECTABLE|CONTEXT_IS_DESTROYED|UNKNOWN)"
    "|(CUDNN|CUBLAS)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED)|DNN library initialization failed"
    "|an illegal memory access was encountered|unspecified launch failure|device-side assert triggered"
)


def device_fault(error: BaseException) -> str:
    """Says whether an error means that memory ran out, or that the CUDA context broke.

    A worker that met either must be replaced, because it would fail every later job as well.

    Args:
        error: What a fit raised. Its causes are read too.

    Returns:
        The end of a sentence whose subject is the method, such as "ran out of memory; ...".
        It quotes nothing from the error, so it may be published. It is empty for any other error.
    """
    text = "".join(traceback.format_exception(error, limit=0))
    if OUT_OF_MEMORY.search(text):
        return "ran out of memory; free some, or train with a lower --jobs or batch_size"
    if BROKEN_CONTEXT.search(text):
        return "met a fault of the GPU or its driver; run `adpatch-bench doctor --thorough`"
    return ""
