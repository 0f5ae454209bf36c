# Run several methods and log them to MLflow, as `pareg compare` does.
imports:
  - $import pareg.bundles.cases as cases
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

initialize:
  - $guard.check()
run:
  - $guard.require(fixed=@fixed, moving=@moving)
  - _target_: pareg.bundles.cases.compare
    inputs: ["@fixed", "@moving"]
    dataset_dir: "@dataset_dir"
    landmarks: "@landmarks"
    out: $str(@output_dir)
    methods: "@methods"
    settings: "@settings"
    options: "@options"
    overwrite: $parts.flag(@overwrite)
