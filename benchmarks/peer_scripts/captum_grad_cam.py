"""What a user would write in place of the default map: captum_grad_cam.py REPOSITORY PHOTO OUTPUT."""

import sys
from pathlib import Path

from captum.attr import LayerGradCam
from PIL import Image
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

repository, photo, destination = sys.argv[1:]
model = AutoModelForImageClassification.from_pretrained(repository, local_files_only=True)
processor = ConvNextImageProcessorPil.from_pretrained(repository, local_files_only=True)
pixels = processor(Image.open(photo).convert("RGB"), return_tensors="pt").pixel_values
method = LayerGradCam(lambda given: model(given).logits.amax(1), model.resnet.encoder.stages[-1])
Path(destination).write_text(str(method.attribute(pixels, relu_attributions=True).ravel().tolist()))
