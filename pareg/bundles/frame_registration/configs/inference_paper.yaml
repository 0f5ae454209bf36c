# On top of inference.yaml: the two-stage inference of Hong 2024, with weights trained on your movie.
method: unet-paper
model: null
line_model: null  # weights from line_correction, unless the model file has its own

preprocessing:
  _target_: Compose
  transforms:
    - _target_: pareg.transforms.PercentileNormalize  # clips to the percentiles `lower` and `upper`
    - _target_: pareg.transforms.MedianFilter
start:  # the affine alignment that comes before the network
  _target_: pareg.pipelines.sequences.affine.AffineStart
network_def:
  _target_: pareg.networks.unet.AttentionUNet
inferer:
  _target_: pareg.pipelines.sequences.learned.DenseInferer
solver::start: "@start"
solver::line_model: "@line_model"
