import pytest
import tessera
import torch

torch.set_num_threads(1)  # the tensors are tiny
HAS_GPU = torch.cuda.is_available() and tessera.cuda_available()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"))])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def gpu():
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return "cuda"
