# Correct the scan lines of a movie, as `pareg stabilize --lines-only` does.
imports:
  - $import torch
  - $import pareg
  - $from pareg.bundles import ROOT
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
bundle_root: $str(ROOT / "line_correction")
dataset_dir: .
stack: null
also: null  # a list of further stacks, such as sO2
lines: auto
model: $@bundle_root + "/models/model.pt"
method: unet-paper  # or spline, which needs no training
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
  _target_: pareg.bundles.parts.method
  kind: sequences
  name: "@method"
  settings: "@settings"
  parts_for: unet-paper
  line_preparation: "@preprocessing"
  line_network: $parts.with_weights(@network_def, @model, "lines")
  inferer: "@inferer"

dataset:
  _target_: Dataset
  data: $parts.cases(@dataset_dir, @output_dir, stack=@stack, also=@also)
evaluator:
  _target_: pareg.training.JobEvaluator
  job: $pareg.stabilize
  dataset: "@dataset"
  options: $dict(method=@solver, lines=@lines, lines_only=True, device=@device, seed=@seed, report=parts.flag(@report), track=parts.flag(@track), overwrite=parts.flag(@overwrite), **@options)

initialize:
  - $guard.check()
run:
  - $guard.require(stack=@stack)
  - $@evaluator.run()
  - $parts.summarise(@evaluator.results, "stabilize", @output_dir)
