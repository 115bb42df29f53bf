"""Whether a forked process can still use CUDA. torch answers both questions only under private names."""


def torch_has_cuda() -> bool:
    """Whether this build could start CUDA at all. Under MIG, even to ask for a device would start it."""
    import torch

    return torch.cuda._is_compiled()


def cuda_started_before_the_fork() -> bool:
    import torch

    return bool(torch.cuda._is_in_bad_fork())
