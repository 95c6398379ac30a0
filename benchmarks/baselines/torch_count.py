"""A minimal PyTorch counting script: python torch_count.py MODEL_DIRECTORY DTYPE IMAGE..."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file
from torch_networks import TorchNetwork

model_directory, dtype_name, *image_paths = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
config = SimpleNamespace(**json.loads(Path(model_directory, "model.json").read_text())["network"])
network = TorchNetwork(config, load_file(Path(model_directory, "weights.safetensors")))
network.to(device, getattr(torch, dtype_name), memory_format=torch.channels_last)


def decode_image(path: str) -> torch.Tensor:
    return torch.from_numpy(np.array(Image.open(path).convert("RGB")))[None]


with torch.inference_mode(), ThreadPoolExecutor(1 if device == "cpu" else 8) as pool:
    for path, images in zip(image_paths, pool.map(decode_image, image_paths), strict=True):
        print(f"{network(images.to(device)).sum().item():9.1f}  {path}")
