# Align two scans, as `pareg register` does. With paper.yaml on top, the method is `muvinn-paper`.
imports:
  - $import torch
  - $import pareg
  - $from pareg.bundles import ROOT
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
  - $import pareg.pipelines.pairs.methods.muvinn as muvinn
  - $import pareg.pipelines.pairs.methods.muvinn_paper as muvinn_paper
bundle_root: $str(ROOT / "volume_registration")
dataset_dir: .
fixed: null
moving: null
landmarks: null
fixed_mask: null  # such as the cup
depth_map: null
spatial_dims: 3
method: muvinn  # or elastix, demons
output_dir: registered
overwrite: false
track: true
seed: 0
device: auto
report: true
settings: {}  # of the method, as far as the parts below do not replace them
options: {}  # further keywords of pareg.register, such as spacing

preprocessing:  # from intensity to vesselness; lengths are in working voxels
  _target_: Compose
  transforms:
    - _target_: pareg.transforms.FrangiVesselness
      sigmas: [1, 2]
    - _target_: pareg.transforms.ModulateIntensity
      floor: 0.5
network_def:
  _target_: pareg.networks.siren.Siren
  spatial_dims: "@spatial_dims"
  width: 512
  depth: 1
  omega: 24
  spectral: true
  seed: "@seed"
loss:
  _target_: pareg.core.similarity.RobustPatchNCCLoss
optimizer:  # for a network that is no Siren, use pareg.pipelines.pairs.adam.Adam
  _target_: pareg.pipelines.pairs.gauss_newton.GaussNewton
schedule:
  - _target_: pareg.pipelines.pairs.patch_fit.Level
    features: $muvinn.BlurredVessels(4)
    steps: 8
    patches: 500
    pitch: 4.0
    penalty: 2.0
  - _target_: pareg.pipelines.pairs.patch_fit.Level
    features: $muvinn.BlurredVessels(3)
    steps: 8
    patches: 1000
    pitch: 3.0
    penalty: 0.6
  - _target_: pareg.pipelines.pairs.patch_fit.Level
    features: $muvinn.BlurredVessels(2)
    steps: 8
    patches: 1500
    pitch: 2.0
    penalty: 0.2
  - _target_: pareg.pipelines.pairs.patch_fit.Level
    features: $muvinn.BlurredVessels(1)
    steps: 4
    patches: 2500
    pitch: 1.2
    penalty: 0.08
  - _target_: pareg.pipelines.pairs.patch_fit.Level
    features: $muvinn.working_intensity
    steps: 4
    patches: 3000
    pitch: 1.0
    penalty: 0.03
  - _target_: pareg.pipelines.pairs.patch_fit.Level
    features: $muvinn.finest_intensity
    steps: 4
    patches: 6000
    pitch: 0.5
    penalty: 0.01
    side: 7
inferer:  # the Ignite trainer that fits the network to each pair
  _target_: pareg.training.FitTrainer
  handlers:
    - {_target_: ignite.handlers.ProgressBar, disable: null}
solver:
  _target_: pareg.bundles.parts.method
  kind: pairs
  name: "@method"
  settings: "@settings"
  parts_for: muvinn
  preparation:
    _target_: pareg.transforms.base.OnVolume
    transform: "@preprocessing"
  network: "@network_def"
  loss: "@loss"
  optimizer: "@optimizer"
  schedule: "@schedule"
  trainer: "@inferer"

dataset:
  _target_: Dataset
  data: $parts.cases(@dataset_dir, @output_dir, fixed=@fixed, moving=@moving, landmarks=@landmarks, fixed_mask=@fixed_mask, depth_map=@depth_map)
evaluator:
  _target_: pareg.training.JobEvaluator
  job: $pareg.register
  dataset: "@dataset"
  options: $dict(method=@solver, device=@device, seed=@seed, report=parts.flag(@report), track=parts.flag(@track), overwrite=parts.flag(@overwrite), **@options)

initialize:
  - $guard.check()
run:
  - $guard.require(fixed=@fixed, moving=@moving)
  - $@evaluator.run()
  - $parts.summarise(@evaluator.results, "register", @output_dir)
