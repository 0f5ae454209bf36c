# Correct the lines and the motion of a movie, as `pareg stabilize` does.
imports:
  - $import torch
  - $import pareg
  - $from pareg.bundles import ROOT
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
bundle_root: $str(ROOT / "frame_registration")
dataset_dir: .
stack: null
also: null  # a list of further stacks, such as sO2
lines: auto
model: $@bundle_root + "/models/model.pt"
method: unet  # or spline, dis, sift, demons, elastix
output_dir: registered
overwrite: false
track: true
seed: 0
device: auto
report: true
settings: {}  # of the method
options: {}  # further keywords of pareg.stabilize, such as spacing

preprocessing:
  _target_: Compose
  transforms:
    - _target_: pareg.transforms.CleanFrame
network_def:
  _target_: pareg.networks.unet.AttentionUNet
  channels: [16, 32, 32, 48]
  fast: true
inferer:
  _target_: pareg.pipelines.sequences.learned.SplineInferer
solver:
  _target_: pareg.bundles.parts.method
  kind: sequences
  name: "@method"
  settings: "@settings"
  parts_for: unet
  preparation: "@preprocessing"
  network: $parts.with_weights(@network_def, @model, "frames")
  inferer: "@inferer"

dataset:
  _target_: Dataset
  data: $parts.cases(@dataset_dir, @output_dir, stack=@stack, also=@also)
evaluator:
  _target_: pareg.training.JobEvaluator
  job: $pareg.stabilize
  dataset: "@dataset"
  options: $dict(method=@solver, lines=@lines, device=@device, seed=@seed, report=parts.flag(@report), track=parts.flag(@track), overwrite=parts.flag(@overwrite), **@options)

initialize:
  - $guard.check()
run:
  - $guard.require(stack=@stack)
  - $@evaluator.run()
  - $parts.summarise(@evaluator.results, "stabilize", @output_dir)
