# Run several methods and log them to MLflow, as `pareg compare` does.
imports:
  - $import pareg
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
dataset_dir: .
fixed: null
moving: null
landmarks: null
methods: null  # a list; by default all but the paper's own
settings: {}  # by method
options: {}  # further keywords of pareg.compare, such as spacing or device
output_dir: compared
overwrite: false

comparison:
  _target_: pareg.jobs.compare.compare
  _mode_: callable
  inputs: $parts.located(@dataset_dir, [@fixed, @moving])
  out: $str(@output_dir)
  landmarks: $@landmarks and parts.located(@dataset_dir, @landmarks)
  methods: "@methods"
  settings: "@settings"
  overwrite: "@overwrite"

initialize:
  - $guard.check()
run:
  - $guard.require(fixed=@fixed, moving=@moving)
  - $parts.summarise([@comparison(**@options)], "compare", @output_dir)
