"""This machine's GPUs as the driver's NVML lists them: without starting CUDA, and whatever
CUDA_VISIBLE_DEVICES says."""

from contextlib import suppress


def cards_in_use() -> dict[str, bool]:
    """By UUID, whether each card runs a process. Empty without NVML or a driver."""
    try:
        import pynvml
    except ImportError:
        return {}
    cards = {}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # a card that has failed, or that is not ours to see
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                cards[uuid := pynvml.nvmlDeviceGetUUID(card)] = True
                cards[uuid] = bool(pynvml.nvmlDeviceGetComputeRunningProcesses(card))
        pynvml.nvmlShutdown()
    return cards
