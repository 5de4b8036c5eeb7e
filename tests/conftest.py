import os

import torch

# Triton reads this when it is first imported, which torch itself may do in any test.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
