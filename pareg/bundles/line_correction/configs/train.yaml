# Train the line network of Hong 2024 (Section 3.2.1) on unlabelled movies.
imports:
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
bundle_root: $guard.bundle_root("line_correction")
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
    - _target_: pareg.transforms.PercentileNormalize  # clips to the percentiles `lower` and `upper`
    - _target_: pareg.transforms.MedianFilter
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
  _target_: pareg.bundles.parts.prepared_movies
  stacks: "@stacks"
  dataset_dir: "@dataset_dir"
  preprocessing: "@preprocessing"
  pairing: lines
  lines: "@lines"
  layout: "@layout"
  device: "@device"
  seed: "@seed"
network: $parts.with_weights(@network_def, @model, "lines", @bundle_root).to(parts.device(@device))
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: $float(@learning_rate)}
scheduler:
  _target_: torch.optim.lr_scheduler.CosineAnnealingLR
  optimizer: "@optimizer"
  T_max: "@train::trainer::max_epochs"
  eta_min: $@optimizer.defaults["lr"] * float(@last_rate_share)

train:
  dataset: {_target_: pareg.training.FramePairs, movies: "@movies", split: training, length: $@steps * @batch_size, crop: $parts.typed(@crop)}
  inferer: {_target_: pareg.training.Warping, inferer: "@inferer"}
  handlers:
    - {_target_: ignite.handlers.ProgressBar, disable: null}  # on a terminal
    - {_target_: pareg.training.MlflowLogger, _disabled_: $not parts.flag(@track), folder: "@output_dir", name: line training}
  trainer:  # MONAI's SupervisedTrainer, with what both training configs share: validation, schedule and checkpoints
    _target_: pareg.training.RegistrationTrainer
    device: $parts.device(@device)
    max_epochs: "@epochs"
    dataset: "@train::dataset"
    batch_size: "@batch_size"
    network: "@network"
    inferer: "@train::inferer"
    loss_function: "@loss"
    optimizer: "@optimizer"
    scheduler: "@scheduler"
    validator: "@validate::evaluator"
    train_handlers: "@train::handlers"
    folder: "@output_dir"
    overwrite: $parts.flag(@overwrite)
    amp: $parts.flag(@amp)
validate:
  dataset: {_target_: pareg.training.FramePairs, movies: "@movies", split: validation}
  handlers:
    - {_target_: StatsHandler, iteration_log: false}
  evaluator:
    _target_: pareg.training.RegistrationValidator
    device: $parts.device(@device)
    dataset: "@validate::dataset"
    network: "@network"
    inferer: $@train::inferer
    loss_function: "@loss"
    val_handlers: "@validate::handlers"

initialize: [$guard.check(), $torch.manual_seed(@seed)]
run: [$guard.require(stacks=@stacks), "$guard.run(@train::trainer)"]
