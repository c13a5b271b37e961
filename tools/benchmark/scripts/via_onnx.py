"""via_onnx.py MODEL.keras OUT: Keras to PyTorch through tf2onnx and onnx2torch."""

import sys

import keras
import onnx2torch
import tensorflow as tf
import tf2onnx
import torch

model = keras.saving.load_model(sys.argv[1])
graph, _ = tf2onnx.convert.from_keras(model, [tf.TensorSpec(model.input_shape, name="input")], opset=13)
torch.save(onnx2torch.convert(graph), sys.argv[2])
