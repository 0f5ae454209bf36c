# Align pairs of scans, as `pareg register` does. With paper.yaml on top, the method is `muvinn-paper`.
imports:
  - $import pareg.bundles.cases as cases
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
  - $from pareg.pipelines.pairs.scan import Vesselness
bundle_root: $guard.bundle_root("volume_registration")

# The cases: a datalist, or the files of one
datalist: null  # a JSON file whose `testing` rows have an id and the keys below; results go to output_dir/ID
dataset_dir: null  # where relative paths start; by default the datalist's folder, or the working one
fixed: null
moving: null
landmarks: null
fixed_mask: null  # such as the cup
moving_mask: null
depth_map: null
initial: null  # a start: an ITK transform, or a few matching points
also: null  # a list of further images or label maps on the moving scan

method: muvinn  # or elastix, demons
spatial_dims: 3  # of network_def; it counts once that is changed
output_dir: registered
overwrite: false
report: true
track: true
device: auto
seed: 0
settings: {}  # of the method
options: {}  # further keywords of pareg.register, such as spacing

loading:
  _target_: Compose
  transforms:
    - {_target_: pareg.transforms.LoadPaird, options: $parts.typed(@options)}
dataset:
  _target_: Dataset
  data: $cases.rows(@datalist, @dataset_dir, fixed=@fixed, moving=@moving, landmarks=@landmarks, fixed_mask=@fixed_mask, moving_mask=@moving_mask, depth_map=@depth_map, initial=@initial, also=@also)
  transform: $@loading

preprocessing:  # from intensity to vesselness, on the copies that the method sees; lengths are in working voxels
  _target_: Compose
  transforms:
    - _target_: pareg.transforms.FrangiVesselness
      sigmas: $Vesselness.sigmas
    - _target_: pareg.transforms.ModulateIntensity
      floor: $Vesselness.floor

# Each `_target_` below gives the method's own part, as its settings make it. Add arguments, or name another class.
stock:
  _target_: pareg.bundles.methods.PairParts
  method: "@method"
  settings: "@settings"
  spatial_dims: "@spatial_dims"
  seed: "@seed"
start:  # PoseSearch. The affine start is pareg.pipelines.pairs.start.AffineStart
  _target_: $@stock.maker("start")
network_def:  # Siren
  _target_: $@stock.maker("network_def")
loss:  # RobustPatchNCCLoss
  _target_: $@stock.maker("loss")
optimizer:  # GaussNewton. A network that is no Siren needs pareg.pipelines.pairs.adam.Adam
  _target_: $@stock.maker("optimizer")
schedule:  # CoarseToFine. A list of pareg.pipelines.pairs.patch_fit.Level serves too
  _target_: $@stock.maker("schedule")
rescue:  # Rescue: a wider search, then edges in place of vessels, if few vessels match
  _target_: $@stock.maker("rescue")
refinement:  # LocalRefinement: a search and a local field, where the network leaves a misfit; null leaves it out
  _target_: $@stock.maker("refinement")
inferer:  # the Ignite trainer that fits the network to each pair
  _target_: pareg.training.FitTrainer
  handlers: []
solver:
  _target_: $@stock.method
  preprocessing: "@preprocessing"
  start: "@start"
  network_def: "@network_def"
  loss: "@loss"
  optimizer: "@optimizer"
  schedule: "@schedule"
  rescue: "@rescue"
  refinement: "@refinement"
  inferer: "@inferer"
estimator: $parts.estimator("pairs", method=@solver, options=@options, device=@device, seed=@seed)

postprocessing:  # sees `pred`, the registered image, `label`, the fixed one, and `result`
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
  - $cases.run(@evaluator, "fixed", "moving")
