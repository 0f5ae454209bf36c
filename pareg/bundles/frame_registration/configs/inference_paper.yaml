# On top of inference.yaml: the two-stage inference of Hong 2024, with weights trained on your movie.
method: unet-paper
model: null
line_model: null  # weights from line_correction, unless the model file has its own
settings: {model: "@model", line_model: "@line_model"}

preprocessing:
  _target_: Compose
  transforms:
    - _target_: pareg.transforms.PercentileNormalize  # clips to the percentiles `lower` and `upper`
    - _target_: pareg.transforms.MedianFilter
network_def:
  _target_: pareg.networks.unet.AttentionUNet
  channels: [16, 32, 32, 32]
inferer:
  _target_: pareg.pipelines.sequences.learned.DenseInferer
solver::parts_for: unet-paper
run::0: $guard.require(stack=@stack, model=@model)
