# Train the line network of Hong 2024 (Section 3.2.1) on unlabelled movies.
imports:
  - $import torch
  - $import pareg
  - $from pareg.bundles import ROOT
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
bundle_root: $str(ROOT / "line_correction")
dataset_dir: .
stacks: null  # a movie, or a list of movies
lines: auto
layout: {}  # axes, interleaved... where the files do not say
output_dir: line-training
overwrite: false
track: true
seed: 0
device: auto
amp: true  # on CUDA
model: null  # weights to start from
epochs: 20
steps: 319  # per epoch: 6,380 in all
batch_size: 1
crop: null
learning_rate: 0.001
last_rate_share: 1

preprocessing:
  _target_: Compose
  transforms:
    - _target_: pareg.transforms.PercentileNormalize
      lower: 1
      upper: 99
    - _target_: pareg.transforms.MedianFilter
      radius: 1
      by_direction: true  # a plain median would swap the offsets of forward and return lines
network_def:
  _target_: pareg.networks.unet.AttentionUNet
  channels: [16, 32, 32, 32, 32, 32]
  outputs: 1
inferer:
  _target_: pareg.pipelines.sequences.learned.DenseInferer
loss:
  _target_: pareg.training.RegistrationLoss
  similarity:
    _target_: torch.nn.MSELoss  # or pareg.core.similarity.SSIMLoss
  penalty:
    _target_: pareg.core.similarity.SecondDerivativePenalty
  weight: 0.01  # lambda
movies:
  _target_: pareg.training.PreparedMovies
  stacks: $parts.located(@dataset_dir, @stacks or [])
  preprocessing: "@preprocessing"
  pairing: lines
  lines: "@lines"
  layout: "@layout"
  device: "@device"
  seed: "@seed"

place:
  _target_: pareg.core.runtime.choose_device
  name: "@device"
parameters: $guard.parameters()
network: $parts.with_weights(@network_def, @model, "lines").to(@place)
optimizer:
  _target_: torch.optim.Adam
  params: $@network.parameters()
  lr: "@learning_rate"
scheduler:
  _target_: torch.optim.lr_scheduler.CosineAnnealingLR
  optimizer: "@optimizer"
  T_max: "@epochs"
  eta_min: $@learning_rate * @last_rate_share
checkpoints:
  _target_: pareg.training.Checkpoints
  folder: "@output_dir"
  network: "@network"
  state: {optimizer: "@optimizer", scheduler: "@scheduler"}
  evaluator: "@validate::evaluator"
  settings: "@parameters"
  seed: "@seed"
  overwrite: "@overwrite"

train:
  dataset:
    _target_: pareg.training.FramePairs
    movies: "@movies"
    length: $@steps * @batch_size
    crop: "@crop"
  inferer:
    _target_: pareg.training.Warping
    inferer: "@inferer"
  handlers:
    - _target_: ValidationHandler
      validator: "@validate::evaluator"
      interval: $1  # the checkpoints need a loss for every epoch
    - _target_: LrScheduleHandler
      lr_scheduler: "@scheduler"
      print_lr: false
    - _target_: pareg.training.Progress
    - _target_: pareg.training.MlflowLogger
      _disabled_: $not @track
      folder: "@output_dir"
      name: line training
      parameters: "@parameters"
      evaluator: "@validate::evaluator"
  trainer:
    _target_: SupervisedTrainer
    device: "@place"
    max_epochs: "@epochs"
    train_data_loader: $torch.utils.data.DataLoader(@train::dataset, @batch_size)
    network: "@network"
    optimizer: "@optimizer"
    loss_function: "@loss"
    inferer: "@train::inferer"
    train_handlers: $@train::handlers + [@train::dataset, @checkpoints]
    amp: $@amp and @place.type == "cuda"
    decollate: false

validate:
  dataset:
    _target_: pareg.training.FramePairs
    movies: "@movies"
  key_metric:
    val_loss:
      _target_: ignite.metrics.Loss
      loss_fn: "@loss"
      output_transform: "$lambda output: (output['pred'], output['label'])"
  evaluator:
    _target_: SupervisedEvaluator
    device: "@place"
    val_data_loader: $torch.utils.data.DataLoader(@validate::dataset)
    network: "@network"
    inferer: $@train::inferer
    key_val_metric: "@validate::key_metric"
    metric_cmp_fn: "$lambda new, best: new < best"
    decollate: false

initialize:
  - $guard.check()
  - $torch.manual_seed(@seed)
run:
  - $guard.require("stacks")
  - $@train::trainer.run()
