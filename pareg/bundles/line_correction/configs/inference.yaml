# Correct the scan lines of a movie, as `pareg stabilize --lines-only` does.
imports:
  - $import pareg.bundles.cases as cases
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
bundle_root: $guard.bundle_root("line_correction")

# The cases: a datalist, or the files of one
datalist: null  # a JSON file whose `testing` rows have an id and the keys below; results go to output_dir/ID
dataset_dir: null  # where relative paths start; by default the datalist's folder, or the working one
stack: null
landmarks: null  # frame,fixed_x,fixed_y,moving_x,moving_y in pixels; without them, all figures but TRE
also: null  # a list of further stacks, such as sO2 or label maps

method: unet-paper  # or spline, which needs no training
model: auto  # weights; auto is this bundle's models/model.pt
lines: auto
output_dir: registered
overwrite: false
report: true
track: true
device: auto
seed: 0
settings: {}  # of the method
options: {}  # further keywords of pareg.stabilize, such as spacing

loading:
  _target_: Compose
  transforms:
    - {_target_: pareg.transforms.LoadMovied, options: $parts.typed(@options)}
dataset:
  _target_: Dataset
  data: $cases.rows(@datalist, @dataset_dir, stack=@stack, landmarks=@landmarks, also=@also)
  transform: $@loading

preprocessing:  # what the network sees of a frame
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
solver:
  _target_: pareg.bundles.methods.movie_method
  role: lines
  method: "@method"
  settings: "@settings"
  model: "@model"
  bundle_root: "@bundle_root"
  preprocessing: "@preprocessing"
  network_def: "@network_def"
  inferer: "@inferer"
estimator: $parts.estimator("movies", method=@solver, options=@options, lines=@lines, lines_only=True, device=@device, seed=@seed)

postprocessing:  # sees `result`; pareg.transforms.LoadFramesd adds the corrected movie as `pred`
  _target_: Compose
  transforms: []
saving:
  _target_: pareg.transforms.SaveResultd
  output_dir: "@output_dir"
  report: $parts.flag(@report)
  track: $parts.flag(@track)
  overwrite: $parts.flag(@overwrite)
key_metric:
  tre: {_target_: pareg.training.Score, name: tre}
additional_metrics:
  psnr: {_target_: pareg.training.Score, name: psnr}
  ncc: {_target_: pareg.training.Score, name: ncc}
  ssim: {_target_: pareg.training.Score, name: ssim}
  dsc: {_target_: pareg.training.Score, name: dsc}
  line_psnr: {_target_: pareg.training.Score, name: line_psnr}
  line_ssim: {_target_: pareg.training.Score, name: line_ssim}
handlers:
  - {_target_: MetricsSaver, _disabled_: $not parts.typed(@datalist), save_dir: $str(@output_dir), metric_details: "*"}
evaluator:
  _target_: pareg.training.CaseEvaluator
  dataset: "@dataset"
  estimator: "@estimator"
  postprocessing: "@postprocessing"
  saving: "@saving"
  key_val_metric: "@key_metric"
  additional_metrics: "@additional_metrics"
  val_handlers: "@handlers"

initialize:
  - $guard.check()
run:
  - $cases.run(@evaluator, "stack")
