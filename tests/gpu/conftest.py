import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))

if not torch.cuda.is_available():
    pytest.exit("these tests need an NVIDIA GPU, and a PyTorch that was built for it", 2)
