# On top of train.yaml: the frame network and two-stage training of Hong 2024 (Section 3.2.2).
model: null
line_model: null  # weights from line_correction; without them, lines are corrected as in `spline`
steps: 319  # per epoch: 6,380 in all
batch_size: 1
crop: null
learning_rate: 0.001
last_rate_share: 1

preprocessing:
  _target_: Compose
  transforms:
    - _target_: pareg.transforms.PercentileNormalize  # clips to the percentiles `lower` and `upper`
    - _target_: pareg.transforms.MedianFilter
network_def:
  _target_: pareg.networks.unet.AttentionUNet
inferer:
  _target_: pareg.pipelines.sequences.learned.DenseInferer
loss:
  _target_: pareg.training.RegistrationLoss
  similarity:
    _target_: pareg.core.similarity.ParzenMutualInformationLoss
  penalty:
    _target_: pareg.core.similarity.SecondDerivativePenalty
  weight: 10  # lambda
pairing: two-stage
start:  # the affine alignment that comes before the network
  _target_: pareg.pipelines.sequences.affine.AffineStart
movies::start: "@start"
line_method:
  _target_: pareg.pipelines.sequences.methods.unet_paper.Method
  line_model: $parts.typed(@line_model)
